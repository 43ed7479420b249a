"""samplers_script.py ROOT: reads each folder below ROOT through the kind of loader that it names.

After the first batches of each kind it prints the name and waits for a line, and after the last it
prints a digest of what was read and of the generators.
"""

import hashlib
import itertools
import os
import random
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy
import torch
from lookalikes import Drawing, EndlessLoader, Grouped, Live, Ragged, Shuffled, Sliced, own_share
from torch.utils.data import DataLoader, IterableDataset
from torchvision.datasets import DatasetFolder


def custom(dataset):
    sampler = Ragged(Shuffled(len(dataset), numpy.random.permutation))
    return DataLoader(dataset, batch_sampler=Sliced(sampler, 2), collate_fn=list)


def endless(dataset):
    return EndlessLoader(dataset, 16, shuffle=True, num_workers=2, collate_fn=list)


def iterable(dataset):
    stream = Grouped(Drawing(dataset, Live(len(dataset))), 16)
    return itertools.islice(DataLoader(stream, None, num_workers=2), 20)


class OwnPaths(IterableDataset):
    """Its files have to be learned, in each worker."""

    def __init__(self, dataset):
        self.paths = [path for path, _ in dataset.samples]
        self.sampler = Live(len(self.paths))

    def __iter__(self):
        for index in own_share(self.sampler):
            with open(self.paths[index]) as file:
                yield file.read()


def learned(dataset):
    return itertools.islice(DataLoader(OwnPaths(dataset), 16, num_workers=2), 20)


def main(root):
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)
    for kind in (custom, endless, iterable, learned):
        digest = hashlib.sha256()
        dataset = DatasetFolder(root / kind.__name__, lambda path: Path(path).read_text(), (".x",))
        for step, batch in enumerate(kind(dataset)):
            digest.update(repr(batch).encode())
            if step == 5:
                print(kind.__name__, flush=True)
                os.read(0, 1)
        digest.update(repr((random.random(), numpy.random.rand(), torch.rand(4))).encode())
        print(digest.hexdigest(), flush=True)
        os.read(0, 1)


if __name__ == "__main__":
    with ExitStack() as stack:
        if "epochfs_hook" in sys.modules:
            from world import waiting_for_children

            stack.enter_context(waiting_for_children())
        main(Path(sys.argv[1]))
