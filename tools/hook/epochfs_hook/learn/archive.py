"""Keeps what each index of a dataset read in a mount's cache directory, for later runs.

A file is gzip over JSON: {"version": 1, "reads": [[index, [[mount, path, offset, length]...]]...]}.
One that is stale gives a wrong plan until the first samples show that; a damaged one is ignored.
"""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import json
import os
import stat
import tempfile
import zlib
from pathlib import PurePath
from typing import Any

from epochfs_hook.mount import control
from epochfs_hook.mount.mounts import Mounts
from epochfs_hook.mount.plans import Entry
from epochfs_hook.objects.members import members
from epochfs_hook.report import Unfollowable

from .lessons import Notebook, key_of

MAX_INDICES = 1 << 18
_VERSION = 1
_MAX_TEXT_BYTES = 64 << 20
_MAX_DIRECTORY_BYTES = 64 << 20


class Archive:
    def __init__(self, dataset: Any, size: int, mounts: Mounts) -> None:
        self._points = mounts.points
        settings = members(dataset).items()
        words = sorted(f"{k}={v}" for k, v in settings if isinstance(v, (str, PurePath)))
        identity = ascii([type(dataset).__qualname__, size, words])
        self._name = hashlib.sha256(identity.encode()).hexdigest()[:32]
        self._directory = _directory(mounts)
        self._saved = 0, 0  # era, indices

    def load(self, notebook: Notebook) -> None:
        if notebook.lesson.era == 0:
            stored = self._read()
            self._saved = 0, len(stored)
            notebook.memories = {**stored, **notebook.memories}

    def is_due(self, notebook: Notebook) -> bool:
        """So that a run which is killed leaves something, at a cost in proportion."""
        return len(notebook.memories) >= 2 * self._saved[1] + 1024

    def save(self, notebook: Notebook) -> None:
        state = notebook.lesson.era, len(notebook.memories)
        if self._directory is None or state == self._saved:
            return
        self._saved = state
        # Another rank may have added its share.
        memories = {**(self._read() if state[0] == 0 else {}), **notebook.memories}
        text = json.dumps({"version": _VERSION, "reads": list(memories.items())[-MAX_INDICES:]})
        if len(text) > _MAX_TEXT_BYTES:
            return
        with contextlib.suppress(OSError):  # what is left half written goes as the oldest does
            descriptor, temporary = tempfile.mkstemp(dir=self._directory)
            with open(descriptor, "wb") as file:
                file.write(gzip.compress(text.encode(), 1))
            os.replace(temporary, f"{self._directory}/{self._name}")
        with contextlib.suppress(OSError):
            _trim(self._directory)

    def _read(self) -> dict[Any, tuple[Entry, ...]]:
        if self._directory is None:
            return {}
        try:
            with gzip.open(f"{self._directory}/{self._name}") as file:
                stored = json.loads(file.read(_MAX_TEXT_BYTES + 1))
            if stored["version"] != _VERSION:
                return {}
            return {_key(index): self._entries(entries) for index, entries in stored["reads"]}
        except (OSError, EOFError, zlib.error, ValueError, TypeError, LookupError):
            return {}

    def _entries(self, stored: list[Any]) -> tuple[Entry, ...]:
        entries = tuple((mount, str(path), int(at), int(size)) for mount, path, at, size in stored)
        if not all(
            e[0] in self._points and 0 <= min(e[2:]) <= max(e[2:]) < 1 << 63 for e in entries
        ):
            raise ValueError
        return entries


def _key(stored: Any) -> Any:
    return tuple(map(_key, stored)) if isinstance(stored, list) else key_of(stored)


def _directory(mounts: Mounts) -> str | None:
    """In the first cache directory that this process can see, and that only its user can."""
    for point in mounts.points:
        with contextlib.suppress(Unfollowable, OSError):
            cache = control.request(point, control.STATS).get("cache_dir")
            if cache:
                path = f"{cache}/epochfs-reads-v{_VERSION}-u{os.geteuid()}"
                with contextlib.suppress(FileExistsError):
                    os.mkdir(path, 0o700)
                status = os.lstat(path)
                is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
                if stat.S_ISDIR(status.st_mode) and is_private:
                    return path
    return None


def _trim(directory: str) -> None:
    with os.scandir(directory) as entries:
        files = [(entry.stat(), entry.path) for entry in entries]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_blocks * 512
        if total > _MAX_DIRECTORY_BYTES:
            os.unlink(path)
