"""Samples that are parts of array files."""

from __future__ import annotations

import bisect
import glob
import itertools
import os
from typing import Any, Iterator

import numpy as np
import torch
from common import Sample
from jpeg_epoch import BATCH, CROP
from torch.utils.data import Dataset

WINDOW_ROWS = 114
CONTEXT_TOKENS = 1024
# As many windows as the JPEG workload has samples, for a file of 256 MiB.
TOKENS_A_WINDOW = (128 << 20) // 8000


def corner(pixels: Any) -> Any:
    return torch.from_numpy(np.array(pixels))[:CROP, :CROP].permute(2, 0, 1) / 255


class NpyRows(Dataset):
    """Each worker opens a file when it first needs it."""

    def __init__(self, root: str) -> None:
        self.files = sorted(glob.glob(os.path.join(root, "shards", "*")))
        self.ends = list(itertools.accumulate(len(self.open(path)) for path in self.files))
        self.arrays: dict[int, Any] = {}

    def open(self, path: str) -> Any:
        return np.load(path, mmap_mode="r")

    def __len__(self) -> int:
        return self.ends[-1]

    def __getitem__(self, index: int) -> Sample:
        shard = bisect.bisect_right(self.ends, index)
        if shard not in self.arrays:
            self.arrays[shard] = self.open(self.files[shard])
        return corner(self.arrays[shard][index - (self.ends[shard - 1] if shard else 0)]), shard


class Hdf5Rows(NpyRows):
    def open(self, path: str) -> Any:
        import h5py

        return h5py.File(path, "r")["images"]


class NpyWindows(Dataset):
    """Windows of long recordings, by a table of file and first row."""

    def __init__(self, root: str) -> None:
        self.windows = [
            (path, start)
            for path in sorted(glob.glob(os.path.join(root, "shards", "*")))
            for start in range(0, len(np.load(path, mmap_mode="r")), WINDOW_ROWS)
        ]

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: int) -> Sample:
        path, start = self.windows[index]
        return corner(np.load(path, mmap_mode="r")[start : start + WINDOW_ROWS]), start


def token_windows(root: str) -> Iterator[Sample]:
    """As in nanoGPT: no DataLoader, and the file is mapped afresh for each batch."""
    path = os.path.join(root, "large.bin")
    for _ in range(os.path.getsize(path) // 2 // TOKENS_A_WINDOW // BATCH):
        tokens = np.memmap(path, dtype=np.uint16, mode="r")
        starts = torch.randint(len(tokens) - CONTEXT_TOKENS, (BATCH,))
        windows = [tokens[start : start + CONTEXT_TOKENS + 1] for start in starts.tolist()]
        batch = torch.from_numpy(np.stack(windows).astype(np.int64))
        yield batch[:, :-1], batch[:, 1:]
