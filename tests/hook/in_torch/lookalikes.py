"""Samplers, loaders and iterable datasets of the shapes that training libraries have."""

import itertools
import random

import numpy
import torch
from torch.utils.data import DataLoader, IterableDataset, Sampler, get_worker_info


class Shuffled(Sampler):
    """Has no length. `shuffle(size)` gives a pass over the indices."""

    def __init__(self, size, shuffle):
        self.size, self.shuffle = size, shuffle

    def __iter__(self):
        yield from self.shuffle(self.size)


def _own_torch():
    generator = torch.Generator().manual_seed(1)
    return lambda n: torch.randperm(n, generator=generator).share_memory_()


def _own_python():
    generator = random.Random(1)
    return lambda n: generator.sample(range(n), n)


# Each makes a `shuffle`.
SHUFFLES = {
    "torch": lambda: lambda n: torch.randperm(n).tolist(),
    "numpy": lambda: numpy.random.permutation,
    "python": lambda: lambda n: random.sample(range(n), n),
    "own torch": _own_torch,
    "own numpy": lambda: numpy.random.default_rng(1).permutation,
    "own python": _own_python,
    "python at each draw": lambda: lambda n: (random.randrange(n) for _ in range(n)),
    "numpy at each draw": lambda: lambda n: (numpy.random.randint(n) for _ in range(n)),
}


class Ragged:
    """Batches of varying size, all in one list that it reuses if told to."""

    def __init__(self, sampler, reuse=False):
        self.sampler, self.reuse = sampler, reuse

    def __iter__(self):
        indices, batch = iter(self.sampler), []
        for size in itertools.cycle((7, 30, 1, 18)):
            batch[:] = itertools.islice(indices, size)
            if not batch:
                return
            yield batch if self.reuse else tuple(batch)


class Repeat:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


class EndlessLoader(DataLoader):
    """Makes its iterator once, as the loaders of timm and Ultralytics do."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.batches = len(self.batch_sampler)
        vars(self)["batch_sampler"] = Repeat(self.batch_sampler)
        self.iterator = super().__iter__()

    def __iter__(self):
        return itertools.islice(self.iterator, self.batches)


class Live(Sampler):
    """Endless, and holds a running generator, so it cannot be copied. As in mmengine."""

    def __init__(self, size, start=0):
        rng = random.Random(size)
        passes = (rng.sample(range(size), size) for _ in itertools.count())
        self.indices = itertools.islice(itertools.chain.from_iterable(passes), start, None)

    def __iter__(self):
        yield from self.indices


class Sliced:
    """Skips batches, or keeps one rank's, as Accelerate's wrappers do."""

    def __init__(self, batches, start, step=1):
        self.batches, self.start, self.step = batches, start, step

    def __iter__(self):
        return itertools.islice(self.batches, self.start, None, self.step)


class Restarting:
    """Its own iterator, which starts over at each __iter__, as Lightning's wrapper does."""

    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        self.iterator = iter(list(self.batches))
        return self

    def __next__(self):
        return next(self.iterator)


class Resumable(Restarting):
    """Has a state, as the iterators of torchdata's samplers do."""

    def state_dict(self):
        return {"left": self.iterator.__length_hint__()}


def own_share(indices):
    worker = get_worker_info()
    if worker is None:
        return indices
    return itertools.islice(indices, worker.id, None, worker.num_workers)


class Drawing(IterableDataset):
    """Runs a sampler in each worker, as in detectron2."""

    def __init__(self, dataset, sampler):
        self.dataset, self.sampler = dataset, sampler

    def __iter__(self):
        for index in own_share(self.sampler):
            yield self.dataset[index]


class Grouped(IterableDataset):
    """Makes batches of like samples."""

    def __init__(self, dataset, size):
        self.dataset, self.size = dataset, size

    def __iter__(self):
        groups = {}
        for sample in self.dataset:
            group = groups.setdefault(sample[1] % 2, [])
            group.append(sample)
            if len(group) == self.size:
                yield groups.pop(sample[1] % 2)
