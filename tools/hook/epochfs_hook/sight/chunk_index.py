"""Lists the stored chunks of an HDF5 dataset.

libhdf5 before 1.10.10 can only do that in quadratic time, and every version visits the nodes of an
index one after another, each a round trip on a cold mount. So the index that nearly all files
have, the version 1 B-tree, is read here, a level at a time. The others are left to the library.
"""

from __future__ import annotations

import array
import contextlib
import io
import os
import struct
import sys
import time
from concurrent import futures
from typing import Any, Tuple

from epochfs_hook.report import Unfollowable

from .layouts import Chunked

_Chunk = Tuple[int, int, int]  # first row, offset, length

MAX_CHUNKS = 1 << 18
MAX_QUADRATIC_CHUNKS = 1024  # about 10 ms
_SECONDS = 3.0
_PARALLEL_READS = 32
_NODE = struct.Struct("<5sBH16x")  # signature and type, level, entries, siblings
_CHUNK_NODE = b"TREE\x01"


def with_chunks(layout: Chunked) -> Chunked:
    """Raises Unfollowable if they cannot be listed quickly."""
    with _Interruptible(layout.path) as file, sys.modules["h5py"].File(file, "r") as hdf5:
        dataset = hdf5[layout.name]
        root = file.first_read(lambda: dataset.id.read_direct_chunk((0,) * dataset.ndim))
        if root is None:  # a single chunk would have been read, so nothing is stored
            chunks: list[_Chunk] | None = []
        elif hdf5.id.get_create_plist().get_sizes()[0] == 8 and file.has(_CHUNK_NODE, root):
            chunks = _walk_tree(file.fileno(), root, hdf5.userblock_size, dataset.ndim)
        else:
            chunks = _ask_library(dataset, hdf5.userblock_size)
    if chunks is None:
        raise Unfollowable(
            f"the chunks of {layout.name} cannot be listed quickly (mount with --flat-hdf5)"
        )
    table = sorted((row // layout.band_rows, offset, length) for row, offset, length in chunks)
    bands, offsets, lengths = (array.array("Q", [row[n] for row in table]) for n in range(3))
    return layout._replace(bands=bands, offsets=offsets, lengths=lengths)


class _Interruptible(io.FileIO):
    """The library does not say where an index is, but it shows that by reading there."""

    _watching = False
    _position: int | None = None

    def first_read(self, action: Any) -> int | None:
        self._watching = True
        with contextlib.suppress(Exception):
            action()
        self._watching = False
        return self._position

    def has(self, text: bytes, offset: int) -> bool:
        return os.pread(self.fileno(), len(text), offset) == text

    def readinto(self, buffer: Any) -> Any:
        if not self._watching:
            return super().readinto(buffer)
        if self._position is None:
            self._position = self.tell()
        raise InterruptedError


def _walk_tree(descriptor: int, root: int, base: int, rank: int) -> list[_Chunk] | None:
    # Stored length, filter mask, coordinates and a spare one, then the child's address.
    entry = struct.Struct(f"<I4xQ{8 * rank}xQ")

    def read_node(offset: int) -> tuple[int, list[_Chunk]]:
        signature, level, count = _NODE.unpack(os.pread(descriptor, _NODE.size, offset))
        body = os.pread(descriptor, count * entry.size, offset + _NODE.size)
        entries = entry.iter_unpack(body if signature == _CHUNK_NODE else b"")
        return level, [(row, base + address, length) for length, row, address in entries]

    deadline = time.monotonic() + _SECONDS
    level, children = read_node(root)
    pool = futures.ThreadPoolExecutor(_PARALLEL_READS)
    try:
        for _ in range(level):
            nodes, children = [offset for _, offset, _ in children], []
            for _, more in pool.map(read_node, nodes, timeout=deadline - time.monotonic()):
                children += more
                if len(children) > MAX_CHUNKS:
                    return None
    except futures.TimeoutError:
        return None
    finally:
        pool.shutdown(wait=False)
    return children


def _ask_library(dataset: Any, user_block_bytes: int) -> list[_Chunk] | None:
    # With one unlimited axis that is not the first, the library gives wrong coordinates.
    if dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None:
        return None
    found: list[Any] = []

    def note(chunk: Any) -> bool | None:
        found.append(chunk)
        return len(found) > MAX_CHUNKS or None  # anything but None ends the iteration

    if hasattr(dataset.id, "chunk_iter"):
        dataset.id.chunk_iter(note)
    elif hasattr(dataset.id, "get_num_chunks"):
        count = dataset.id.get_num_chunks()
        if count > MAX_QUADRATIC_CHUNKS:
            return None
        found = [dataset.id.get_chunk_info(number) for number in range(count)]
    else:
        return None
    if len(found) > MAX_CHUNKS:
        return None
    base = user_block_bytes if sys.modules["h5py"].version.hdf5_version_tuple < (1, 14, 4) else 0
    return [(chunk.chunk_offset[0], base + chunk.byte_offset, chunk.size) for chunk in found]
