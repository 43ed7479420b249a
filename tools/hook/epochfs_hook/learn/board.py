"""A log in memory that a loader's main process and its workers all append to and read.

It has no name in any directory, so nothing is left behind. A forked worker inherits it, and a
spawned one opens it through the main process's descriptor.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import struct
import tempfile
import weakref
from typing import Any, Tuple

Address = Tuple[str, int, int]  # path, device, inode

_LENGTH = struct.Struct("=I")
_MAX_BYTES = 256 << 20


class Board:
    def __init__(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        self.address = f"/proc/{os.getpid()}/fd/{descriptor}", status.st_dev, status.st_ino
        self._descriptor = descriptor
        self._position = 0
        # Not at exit, when the last messages are still to be read.
        closing: Any = weakref.finalize(self, _close, descriptor, self.address)
        closing.atexit = False

    @classmethod
    def create(cls) -> Board:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("epochfs")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
        return cls(descriptor)

    @classmethod
    def join(cls, address: Address) -> Board | None:
        with contextlib.suppress(OSError):
            if _size(address[0], address) is not None:
                board = cls(os.open(address[0], os.O_RDWR | os.O_APPEND))
                return board if board.address[1:] == address[1:] else None
        return None

    def post(self, message: Any) -> bool:
        """False if the board is full or gone."""
        size = _size(self._descriptor, self.address)
        if size is None or size > _MAX_BYTES:
            return False
        text = pickle.dumps(message)
        os.write(self._descriptor, _LENGTH.pack(len(text)) + text)
        return True

    def news(self) -> list[Any]:
        """The messages since the last call, this process's own among them."""
        size = _size(self._descriptor, self.address) or 0
        if size <= self._position:
            return []
        start, at, messages = self._position, 0, []
        text = os.pread(self._descriptor, size - start, start)
        while at + _LENGTH.size <= len(text):
            end = at + _LENGTH.size + _LENGTH.unpack_from(text, at)[0]
            if end > len(text):  # it is still being written
                break
            self._position = start + end
            messages.append(pickle.loads(text[at + _LENGTH.size : end]))
            at = end
        return messages


def _size(file: int | str, address: Address) -> int | None:
    """None if the script has closed the descriptor, whose number may now be a file of its own."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_size if (status.st_dev, status.st_ino) == address[1:] else None


def _close(descriptor: int, address: Address) -> None:
    if _size(descriptor, address) is not None:
        os.close(descriptor)
