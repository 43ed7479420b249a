"""A language model's loop in the manner of nanoGPT: no loader, and random windows of one file."""

from __future__ import annotations

import numpy
import torch

from bench.compat.pipelines.epoch import BATCH, Epoch, run

CONTEXT_TOKENS = 1024
# The loop has no epochs. It draws as many windows as the file would hold of the workload's JPEGs.
FILE_BYTES_A_WINDOW = 39_000


def train(epoch: Epoch) -> None:
    path = epoch.root / "large.bin"
    for _ in range(max(1, path.stat().st_size // FILE_BYTES_A_WINDOW // BATCH)):
        # Mapped afresh at each step, which is how such loops keep their resident memory down.
        tokens = numpy.memmap(path, dtype=numpy.uint16, mode="r")
        starts = torch.randint(len(tokens) - CONTEXT_TOKENS, (BATCH,)).tolist()
        windows = [tokens[start : start + CONTEXT_TOKENS + 1] for start in starts]
        batch = torch.from_numpy(numpy.stack(windows).astype(numpy.int64))
        epoch.step(batch[:, :-1], batch[:, 1:])


if __name__ == "__main__":
    run(train, "numpy")
