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

from epochfs_hook import descriptors

Address = Tuple[str, descriptors.Identity]  # with a path that leads there

_LENGTH = struct.Struct("=I")
_MAX_BYTES = 256 << 20


class Board:
    def __init__(self, descriptor: int) -> None:
        self._identity = descriptors.identity_of(descriptor)
        self.address = f"/proc/{os.getpid()}/fd/{descriptor}", self._identity
        self._descriptor = descriptor
        self._position = 0
        # Not at exit, when the last messages are still to be read.
        closing: Any = weakref.finalize(self, descriptors.close, descriptor, self._identity)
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
            if descriptors.size_of(*address) is not None:
                board = cls(os.open(address[0], os.O_RDWR | os.O_APPEND))
                return board if board.address[1] == address[1] else None
        return None

    def post(self, message: Any) -> bool:
        """False if the board is full or gone."""
        size = descriptors.size_of(self._descriptor, self._identity)
        if size is None or size > _MAX_BYTES:
            return False
        text = pickle.dumps(message)
        os.write(self._descriptor, _LENGTH.pack(len(text)) + text)
        return True

    def news(self) -> list[Any]:
        """The messages since the last call, this process's own among them."""
        size = descriptors.size_of(self._descriptor, self._identity) or 0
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
