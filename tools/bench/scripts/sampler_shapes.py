"""One epoch of a stock ImageFolder under each kind of sampler.

Those named after a library are look-alikes: they drive the DataLoader as it does.
"""

from __future__ import annotations

import itertools
import os
import random
from typing import Any, Iterator

import numpy as np
import torch
from common import Batches, Sample, augment, shuffled
from jpeg_epoch import BATCH, WORKERS
from torch.utils import data
from torchvision import datasets

TRAINING_STEPS_A_VALIDATION_STEP = 7


def folder(root: str) -> Any:
    return datasets.ImageFolder(os.path.join(root, "classes"), augment)


def one_epoch(endless: Batches, dataset: Any) -> Batches:
    return itertools.islice(endless, len(dataset) // BATCH)


class ClassBalanced(data.Sampler):
    """Takes the classes in turn, each in an order from the global generators."""

    def __init__(self, labels: list[int]) -> None:
        self.labels = np.array(labels)

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[int]:
        members = [np.flatnonzero(self.labels == label) for label in np.unique(self.labels)]
        for turn in itertools.zip_longest(*map(np.random.permutation, members)):
            indices = [int(index) for index in turn if index is not None]
            yield from random.sample(indices, len(indices))


def custom(root: str) -> Any:
    images = folder(root)
    sampler = ClassBalanced(images.targets)
    return data.DataLoader(images, batch_size=BATCH, sampler=sampler, num_workers=WORKERS)


class Repeated:
    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield from self.sampler


class KeptIteratorLoader(data.DataLoader):
    """Makes one iterator, over an endless batch sampler, and serves every epoch from it."""

    def __init__(self, dataset: Any, **options: Any) -> None:
        super().__init__(dataset, batch_size=BATCH, num_workers=WORKERS, **options)
        self.steps = len(self.batch_sampler)
        object.__setattr__(self, "batch_sampler", Repeated(self.batch_sampler))
        self.iterator = super().__iter__()

    def __iter__(self) -> Iterator[Any]:
        for _ in range(self.steps):
            yield next(self.iterator)


def timm_like(root: str) -> Any:
    return KeptIteratorLoader(folder(root), shuffle=True, drop_last=True, persistent_workers=True)


def seed_worker(_: int) -> None:
    np.random.seed(torch.initial_seed() % 2**32)


def ultralytics_like(root: str) -> Any:
    generator = torch.Generator().manual_seed(torch.initial_seed() + 1)
    return KeptIteratorLoader(
        folder(root), shuffle=True, generator=generator, worker_init_fn=seed_worker
    )


def endless_shuffle(size: int, seed: int) -> Iterator[int]:
    generator = torch.Generator().manual_seed(seed)
    while True:
        yield from torch.randperm(size, generator=generator).tolist()


class LiveGenerator(data.Sampler):
    def __init__(self, size: int, rank: int = 0, world_size: int = 1) -> None:
        self.size = size
        self.indices = self._indices_of(rank, world_size, torch.initial_seed())

    def _indices_of(self, rank: int, world_size: int, seed: int) -> Iterator[int]:
        yield from itertools.islice(endless_shuffle(self.size, seed), rank, None, world_size)

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        yield from self.indices


def mmengine_like(root: str) -> Batches:
    images = folder(root)
    sampler = LiveGenerator(len(images))
    loader = data.DataLoader(
        images, batch_size=BATCH, sampler=sampler, num_workers=WORKERS, persistent_workers=True
    )
    return one_epoch(loader, images)


class TrainingSampler(data.Sampler):
    def __init__(self, size: int) -> None:
        self._size = size
        self._seed = torch.initial_seed()

    def __iter__(self) -> Iterator[int]:
        yield from endless_shuffle(self._size, self._seed)


class ToIterableDataset(data.IterableDataset):
    """Each worker runs the whole sampler and keeps its own share of the indices."""

    def __init__(self, dataset: Any, sampler: Any) -> None:
        self.dataset = dataset
        self.sampler = sampler

    def __iter__(self) -> Iterator[Any]:
        worker = data.get_worker_info()
        for index in itertools.islice(self.sampler, worker.id, None, worker.num_workers):
            yield self.dataset[index]


def detectron2_like(root: str) -> Batches:
    images = folder(root)
    stream = ToIterableDataset(images, TrainingSampler(len(images)))
    return one_epoch(data.DataLoader(stream, batch_size=BATCH, num_workers=WORKERS), images)


def lightning_like(root: str) -> Any:
    """Builds the user's loader again around a DistributedSampler."""
    given = shuffled(folder(root))
    sampler = data.DistributedSampler(given.dataset, 1, 0, seed=torch.initial_seed())
    rebuilt = type(given)(
        given.dataset,
        batch_size=given.batch_size,
        sampler=sampler,
        num_workers=given.num_workers,
        collate_fn=given.collate_fn,
    )
    sampler.set_epoch(3)
    return rebuilt


class SlicedBatches(data.BatchSampler):
    """Every `step`-th batch of another batch sampler, from `start` on."""

    def __init__(self, batch_sampler: Any, start: int, step: int) -> None:
        self.batch_sampler = batch_sampler
        self.start = start
        self.step = step

    def __iter__(self) -> Iterator[Any]:
        for number, batch in enumerate(self.batch_sampler):
            if number >= self.start and (number - self.start) % self.step == 0:
                yield batch


class OneAheadLoader(data.DataLoader):
    """Holds a batch back, to know which is the last."""

    def __iter__(self) -> Iterator[Any]:
        batches = super().__iter__()
        held = next(batches)
        for batch in batches:
            yield held
            held = batch
        yield held


def accelerate_like(root: str) -> Any:
    """Builds the user's loader again around one process's share of its batches."""
    given = shuffled(folder(root))
    given.sampler.generator = torch.Generator().manual_seed(torch.initial_seed())
    share = SlicedBatches(given.batch_sampler, start=0, step=1)
    return OneAheadLoader(given.dataset, batch_sampler=share, num_workers=given.num_workers)


def resumed(root: str) -> Any:
    """Leaves out the first fifth of the epoch's batches, as after a checkpoint."""
    given = shuffled(folder(root))
    rest = SlicedBatches(given.batch_sampler, start=len(given) // 5, step=1)
    return data.DataLoader(given.dataset, batch_sampler=rest, num_workers=WORKERS)


def with_validation(root: str) -> Iterator[Sample]:
    images = folder(root)
    held_out = len(images) // (TRAINING_STEPS_A_VALIDATION_STEP + 1)
    training, validation = data.random_split(images, [len(images) - held_out, held_out])
    checks = iter(data.DataLoader(validation, batch_size=BATCH, num_workers=WORKERS))
    for step, batch in enumerate(shuffled(training), 1):
        yield batch
        if step % TRAINING_STEPS_A_VALIDATION_STEP == 0:
            yield from itertools.islice(checks, 1)
    yield from checks
