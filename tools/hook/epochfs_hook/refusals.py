"""Tells `epochfs run` that the script has tried to write on a read-only mount.

The kernel refuses such a call without asking the daemon, so only the script's process can know.
Python's own calls are seen as audit events, whether or not the script swallows the error. Those of
C libraries and shell tools are seen in the text of the exception that ends the script.

Every Python program under `run` loads this file, so it imports next to nothing itself.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

# For each event, which of its arguments are the path and the descriptor that it is relative to.
_EVENTS = {
    "open": (0, None),
    "os.chmod": (0, 2),
    "os.mkdir": (0, 2),
    "os.remove": (0, 1),
    "os.rename": (1, 3),
    "os.rmdir": (0, 1),
    "os.symlink": (1, 2),
    "os.utime": (0, 3),
}
_PHRASE = "Read-only file system"
_QUOTED = "[\"'\u2018]([^\"'\u2018\u2019]+)[\"'\u2019]"
_devices: set[int] = set()  # of the read-only mounts; emptied once `run` has been told
_mailbox: list[str] = []  # a link in /proc to the file that `run` reads, and that file's name


def watch(setting: str) -> None:
    """`setting` is what tools/cli/refusals.c puts in the environment."""
    if _mailbox:
        return
    link, name, *devices = setting.split()
    _mailbox.extend((link, name))
    _devices.update(map(int, devices))
    sys.addaudithook(_hear)
    atexit.register(_look_at_last_exception)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _devices:
        return
    try:
        if event == "open" and not arguments[2] & os.O_ACCMODE:
            return
        path_at, directory_at = _EVENTS[event]
        path = os.fsdecode(arguments[path_at])
        if directory_at is not None and arguments[directory_at] >= 0:
            path = os.path.join(f"/proc/self/fd/{arguments[directory_at]}", path)
        if "__pycache__" not in path and not (event == "os.mkdir" and os.path.lexists(path)):
            _tell_if_on_a_mount(path, follows_links=event in ("open", "os.chmod", "os.utime"))
    except (OSError, LookupError, TypeError, ValueError):  # the call itself will say what is wrong
        pass


def _tell_if_on_a_mount(path: str, follows_links: bool = True) -> None:
    if follows_links and os.path.islink(path):
        path = os.path.realpath(path)
    directory, name = os.path.split(path.rstrip("/"))
    if os.stat(directory or ".").st_dev not in _devices:
        return
    _devices.clear()
    link, expected = _mailbox
    # If `run` has ended, or is in another namespace, its number may be that of another process.
    if expected in os.readlink(link):
        with open(link, "ab") as file:
            file.write(os.fsencode(os.path.join(os.path.realpath(directory), name)) + b"\0")


def _look_at_last_exception() -> None:
    error = getattr(sys, "last_value", None)
    if error is None:
        return
    import contextlib

    for each in _chain(error):
        with contextlib.suppress(Exception):  # an exception's __str__ is the script's own code
            for path in _refused_paths(each):
                _tell_if_on_a_mount(path)


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The exception, and those that it wraps or groups."""
    seen = set()
    waiting: list[object] = [error]
    while waiting:
        each = waiting.pop()
        if isinstance(each, BaseException) and id(each) not in seen:
            seen.add(id(each))
            yield each
            members = getattr(each, "exceptions", ())
            waiting += [each.__cause__, each.__context__, *each.args]
            waiting += members if isinstance(members, tuple) else ()


def _refused_paths(error: BaseException) -> Iterator[str]:
    """The last path of each line that has the error's name: where two are given, the target."""
    import re

    yield from _saved_by_torch(error)
    for text in (str(error), getattr(error, "stderr", None), getattr(error, "output", None)):
        for line in os.fsdecode(text).splitlines() if isinstance(text, (str, bytes)) else ():
            if _PHRASE in line:
                quoted = [word for word in re.findall(_QUOTED, line) if word != _PHRASE]
                yield from (quoted or re.findall(r"[^\s:]*/[^\s:]*", line))[-1:]


def _saved_by_torch(error: BaseException) -> Iterator[str]:
    """torch.save() opens its file in C++, and its message leaves out the path or the cause."""
    import traceback

    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    names = frames[-1].f_locals if frames else {}
    if type(names.get("self")).__name__ == "_open_zipfile_writer_file":
        yield os.fsdecode(names["name"])
