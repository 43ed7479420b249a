"""An IterableDataset's own loop is followed. tests/mount/test_run_samplers.py has workers."""

import gc
import itertools
import pickle
import random
import sys
import traceback
from unittest import mock

from epochfs_hook.learn.datasets import Files
from epochfs_hook.order import child, streams
from lookalikes import Drawing, Grouped, Live
from torch.utils.data import ChainDataset, IterableDataset
from world import load, loader_of, paths_of, waiting_for_children


class Delegating(Drawing):
    def __iter__(self):
        yield from super().__iter__()


class Expression(Drawing):
    def __iter__(self):
        return (self.dataset[index] for index in self.sampler)


class EveryThird(Drawing):
    def __iter__(self):
        for number, index in enumerate(self.sampler):
            if number % 3 == 1:
                yield self.dataset[index]


class Stepping(Drawing):
    def __iter__(self):
        indices = iter(self.sampler)
        for _ in range(10**6):
            index = next(indices)
            yield self.dataset[index]


class Holding(Drawing):
    def __iter__(self):
        self.indices = iter(self.sampler)
        while True:
            yield self.dataset[next(self.indices)]


class OwnIterator(Drawing):
    def __iter__(self):
        self.indices = iter(self.sampler)
        return self

    def __next__(self):
        return self.dataset[next(self.indices)]


class OverPaths(Drawing):
    def __iter__(self):
        samples = self.dataset.samples[:60] * 20
        random.Random(0).shuffle(samples)
        for path, label in samples:
            yield load(path), label


SHAPES = (Drawing, Delegating, Expression, EveryThird, Stepping, Holding, OwnIterator, OverPaths)


def _take(dataset, count=500):
    return list(itertools.islice(loader_of(dataset, 20), count // 20))


def each_shape_of_loop_is_planned_from_its_first_samples(world):
    mount = world.mount()
    folder = world.folder(mount.path, 300)
    for shape in SHAPES:
        gc.collect()  # a dataset and the tap that it holds are a cycle
        with waiting_for_children():
            read = paths_of(world.compare(lambda shape=shape: _take(shape(folder, Live(300)))))
        (plan,) = mount.plans
        start = 2 if shape in (EveryThird, Holding) else 1
        assert plan.paths[: 500 - start] == read[start:], shape
        assert 200 <= len(plan.paths) - 500 <= 257 and sys.gettrace() is None, shape


def wrappers_and_chains_are_seen_through(world):
    mount = world.mount()
    folder = world.folder(mount.path, 300)
    parts = [Drawing(folder, range(150)), Drawing(folder, range(150, 300))]
    with waiting_for_children():
        world.compare(lambda: list(loader_of(Grouped(ChainDataset(parts), 8), None)))
    paths = [path for path, _ in folder.samples]
    assert mount.finished() == paths[1:150] + paths[151:]
    assert all(plan.closed for plan in mount.plans)


def each_pass_of_an_endless_loop_is_foretold(world):
    class Passes(Drawing):
        def __iter__(self):
            while True:
                for index in random.sample(range(1100), 1100):
                    yield self.dataset[index]

    mount = world.mount()
    with waiting_for_children():
        read = paths_of(_take(Passes(world.folder(mount.path, 1100), None), 2200))
    assert mount.finished() == read[1:1100] + read[1101:]


def each_index_is_watched_before_its_sample_runs(world):
    events = []

    class Watching(Files):
        on_a_mount = True
        watch = events.append

    class Logged:
        def __getitem__(self, index):
            events.append(f"read {index}")

    world.mount()
    for shape in (Drawing, Expression, EveryThird, Stepping, OwnIterator):
        events.clear()
        with mock.patch.object(streams, "files_of", lambda *_: Watching()):
            _take(shape(Logged(), range(1000, 2000)), 20)
        seen = [event for event in events if event is not None]
        assert len(seen) == 40 and [f"read {n}" for n in seen[::2]] == seen[1::2], (shape, seen)


def a_loop_over_samples_is_not_run_ahead(world):
    class Loading(Drawing):
        def loaded(self):
            for path, _ in self.dataset.samples:
                with open(path):
                    yield path, 0

        def __iter__(self):
            for path, label in self.loaded():
                yield load(path), label

    mount = world.mount()
    with waiting_for_children():
        world.compare(lambda: _take(Loading(world.folder(mount.path, 60), None), 60))
    world.expect_message("order of Loading", "reads samples")
    assert not mount.plans


def other_iterables_run_as_before(world):
    class Plain(IterableDataset):
        def __iter__(self):
            return iter(range(40))

    class Lines(IterableDataset):
        def __iter__(self):
            for line in ["a", "b"] * 20:
                yield line.upper()

    class Local(IterableDataset):
        def __iter__(self):
            for index in range(40):
                yield self.dataset[index][1]

    mount = world.mount()
    with mock.patch.object(child, "_fork") as fork:
        for kind in (Plain, Lines, Local):
            dataset = kind()
            dataset.dataset = world.folder(world.directory / "local", 40)
            assert [*itertools.chain(*_take(dataset, 40))] == [*kind.__iter__.__wrapped__(dataset)]
    assert not mount.plans and not fork.called and sys.gettrace() is None


def a_sample_that_raises_leaves_no_trace(world):
    def frames():
        try:
            _take(Drawing(folder, range(9)))
        except ZeroDivisionError as error:
            return [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        raise AssertionError("nothing was raised")

    folder = world.folder(world.mount().path, 9, loader=lambda _: 1 / 0)
    assert not [name for name in frames() if "epochfs_hook" in name]
    assert sys.gettrace() is None


def a_dataset_with_a_tapped_iterator_still_pickles(world):
    dataset = OwnIterator(world.folder(world.mount().path, 60), range(60))
    _take(dataset, 20)
    assert list(pickle.loads(pickle.dumps(dataset)).indices) == list(range(20, 60))
