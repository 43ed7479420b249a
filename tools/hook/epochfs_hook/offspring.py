"""Starts the hook without a launcher, also in spawned processes and those of a fork server.

Such a process begins by unpickling its Process object, which holds a copy of its parent's
configuration. An entry in that reaches even a fork server that is running already, and leaves the
environment of other programs alone.
"""

from __future__ import annotations

import multiprocessing
import sys
from typing import Any, Callable

from . import imports


class _Starter:
    def __reduce__(self) -> tuple[Callable[[], object], tuple[()]]:
        # The child gets sys.path as it is now, and would die of a module that it cannot find.
        finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
        importable = any(finder.find_spec("epochfs_hook", None) for finder in finders)
        return (_start if importable else tuple), ()


def _start() -> _Starter:
    imports.wait_for_torch()
    return _Starter()


def follow_here_and_below() -> None:
    process: Any = multiprocessing.current_process()
    process._config["epochfs"] = _start()
