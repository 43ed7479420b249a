"""Starts the hook in every Python that `epochfs run` launches, then yields to the real site setup.

Any interpreter may load this file, so it keeps to syntax that Python 2 accepts.
"""

import os
import sys


class _EmptyDirectory:
    """A finder for an entry of sys.path that finds nothing there."""

    def find_spec(self, name, target=None):
        # type: (str, object) -> None
        return None

    find_module = find_spec


def _start_hook():
    # type: () -> None
    if sys.hexversion < 0x03080000:
        return
    try:
        from epochfs_hook import imports

        imports.wait_for_torch()
        setting = os.environ.get("EPOCHFS_REFUSALS")
        if setting:
            from epochfs_hook import refusals

            refusals.watch(setting)
    except Exception as error:
        sys.stderr.write("epochfs: the hook did not start: " + repr(error) + "\n")


def _import_shadowed_module():
    # type: () -> None
    """Repeats the import with this directory hidden, so that it ends as it would without us.

    If there is no other sitecustomize, that is an ImportError, which site.py expects.
    """
    here = os.path.dirname(__file__)
    finders = sys.path_importer_cache
    finders[here] = _EmptyDirectory()
    # Python 2 empties a module as soon as nothing refers to it.
    _this_module = sys.modules.pop(__name__, None)
    try:
        __import__("sitecustomize")
    finally:
        finders.pop(here, None)


_start_hook()
_import_shadowed_module()
