"""Finds the epochfs mount that a path leads to."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

MOUNTINFO = "/proc/self/mountinfo"
_FILESYSTEM_TYPE = b"fuse.epochfs"
_OCTAL_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")
_MAX_DIRECTORIES = 65536
_MAX_LINKS = 8


class _Directory(NamedTuple):
    real: str  # absolute, without links or dots
    mount: str | None
    prefix: str  # its path within that mount: empty, or ending in a slash


class Mounts:
    """The mounts as they are now. True if any of them is an epochfs mount."""

    def __init__(self) -> None:
        self._is_ours = _read_mountinfo()
        self.points = sorted(point for point, ours in self._is_ours.items() if ours)
        self._directories: dict[str, _Directory] = {}

    def __bool__(self) -> bool:
        return bool(self.points)

    def locate(self, path: str) -> tuple[str, str] | None:
        """The mount point and the path within it, or None for a file elsewhere.

        Links are followed in directories only, so a file in a known one costs no system call.
        """
        cut = path.rfind("/") + 1
        _, mount, prefix = self._directory(path[:cut])
        return None if mount is None else (mount, prefix + path[cut:])

    def locate_link(self, path: str) -> tuple[str, str] | None:
        """As locate(), but a file elsewhere may be a link to a mount. That costs a system call."""
        for _ in range(_MAX_LINKS):
            place = self.locate(path)
            if place is not None or not os.path.islink(path):
                return place
            path = os.path.join(os.path.dirname(path), os.readlink(path))
        return None

    def _directory(self, path: str) -> _Directory:
        directory = self._directories.get(path)
        if directory is None:
            directory = self._place(self._resolve(path))
            if len(self._directories) >= _MAX_DIRECTORIES:
                self._directories.clear()
            self._directories[path] = directory
        return directory

    def _resolve(self, path: str) -> str:
        if not path:
            return os.getcwd()
        parent_path, name = os.path.split(path.rstrip("/"))
        if not name:
            return "/"
        parent = self._directory(parent_path)
        real = os.path.normpath(os.path.join(parent.real, name))
        # A mount's own links stay inside it, and it follows them in plans.
        if parent.mount is not None and name == "..":
            return os.path.dirname(os.path.realpath(parent.real))
        if parent.mount is None and os.path.islink(real):
            return os.path.realpath(real)
        return real

    def _place(self, real: str) -> _Directory:
        point = real
        while point != "/" and point not in self._is_ours:
            point = os.path.dirname(point)
        if not self._is_ours.get(point):
            return _Directory(real, None, "")
        return _Directory(real, point, (real[len(point) :] + "/").lstrip("/"))


def _read_mountinfo() -> dict[str, bool]:
    """Maps each mount point to whether the mount on top there is epochfs."""
    try:
        with open(MOUNTINFO, "rb") as file:
            table = file.read()
    except (FileNotFoundError, PermissionError):
        return {}
    if _FILESYSTEM_TYPE not in table:
        return {}
    is_ours = {}
    for line in table.rstrip(b"\n").split(b"\n"):
        fields = line.split(b" ")
        point = _OCTAL_ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), fields[4])
        # The type follows a lone dash, which ends a varying number of optional fields.
        is_ours[os.fsdecode(point)] = fields[fields.index(b"-", 6) + 1] == _FILESYSTEM_TYPE
    return is_ours
