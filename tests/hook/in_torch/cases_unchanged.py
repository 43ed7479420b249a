"""Scripts that could tell that they are being watched, and must not."""

import copy
import functools
import operator
import os
import pickle
import signal
from unittest import mock

import numpy
import torch
from epochfs_hook.order import child
from lookalikes import Drawing, Live
from rows import ROWS, Own, write_npy
from torch.utils.data import DataLoader, IterableDataset, Subset
from world import loader_of, waiting_for_children


def _files(mount):
    paths = [mount.path / f"{number}.bin" for number in range(12)]
    for path in paths:
        path.write_text(path.name)
    return paths


def _read(dataset, index):
    return dataset.paths[index].read_text()


class _Binding:
    """A decorator that gets its object from __get__ rather than as an argument."""

    def __get__(self, dataset, kind=None):
        self.dataset = dataset
        return self

    def __call__(self, index):
        return _read(self.dataset, index)


def any_sort_of_getitem_is_watched_and_works_as_before(world):
    def counting(dataset, index):
        return _read(dataset, index), dataset.__getitem__.cache_info().misses

    def replacing(dataset, index):
        type(dataset).__getitem__ = lambda dataset, index: _read(dataset, index).upper()
        return _read(dataset, index)

    def comparing(dataset, index):
        return _read(dataset, index), type(dataset).__getitem__ is comparing

    mount = world.mount()
    paths = _files(mount)
    for make in (
        _Binding,
        lambda: functools.lru_cache(counting),
        lambda: functools.partialmethod(_read),
        lambda: replacing,
        lambda: comparing,
    ):

        def script(make=make):
            dataset = type("Odd", (Own,), {"__getitem__": make()})(12, None, paths=paths)
            return list(loader_of(dataset, 4))

        world.compare(script)
        assert str(paths[-1]) in mount.finished()


def a_function_kept_from_a_watched_sample_pickles_as_itself(world):
    def keep(dataset, index):
        dataset.kept.append(torch.from_numpy)
        return _read(dataset, index)

    dataset = Own(12, keep, paths=_files(world.mount()), kept=[])
    list(loader_of(dataset))
    assert dataset.kept[0] is not torch.from_numpy
    assert pickle.loads(pickle.dumps(dataset.kept)) == [torch.from_numpy] * 12


def what_is_made_of_a_mapped_array_has_its_own_data(world):
    def reshaped(dataset):
        dataset.array.shape = (ROWS, 2, -1)
        return dataset.array[1]

    path = write_npy(world.mount().path / "a.npy", numpy.arange(ROWS * 6).reshape(ROWS, 6))
    for make in (
        lambda dataset: numpy.zeros_like(dataset.array)[1],
        lambda dataset: numpy.full_like(dataset.array, 2).sum(0),
        lambda dataset: operator.iadd(copy.copy(dataset.array), 1)[1],
        lambda dataset: numpy.array(dataset.array, "f4", subok=True).T,
        lambda dataset: numpy.ma.masked_equal(dataset.array, 3).filled(0),
        lambda dataset: pickle.loads(pickle.dumps(numpy.ones_like(dataset.array))),
        lambda dataset: dataset.array,
        reshaped,
    ):

        def script(make=make):
            array = numpy.asarray(numpy.load(path, mmap_mode="c"))
            dataset = Own(2, lambda dataset, _: make(dataset), array=array)
            samples = [(type(each), each.tolist()) for each in DataLoader(dataset, None)]
            return samples, dataset.array.shape

        world.compare(script)


def no_patch_outlasts_the_sample_of_an_iterable(world):
    class Failing(IterableDataset):
        def __iter__(self):
            for index in range(12):
                yield _read(self, index) / 0

    class Skipping(IterableDataset):
        def __iter__(self):
            for index in range(12):
                if not _read(self, index):
                    yield index

    class Stepping(IterableDataset):
        def __iter__(self):
            self.indices = iter(range(12))
            return self

        def __next__(self):
            return _read(self, next(self.indices))

    paths, real = _files(world.mount()), torch.from_numpy
    for kind in (Failing, Skipping, Stepping):
        dataset = kind()
        dataset.paths = paths[:1] * 12
        try:
            next(iter(loader_of(dataset)), None)
        except TypeError:
            assert kind is Failing
        assert torch.from_numpy is real, kind
        world.messages()


def an_iter_that_takes_no_self_works_as_before(world):
    world.mount()
    for method in (staticmethod(lambda: iter([1])), classmethod(lambda _: iter([1])), [1].__iter__):
        dataset = type("Odd", (IterableDataset,), {"__iter__": method})()
        assert list(loader_of(dataset)) == [[1]]


def a_file_that_gets_the_number_of_a_closed_pipe_is_left_alone(world):
    folder = world.folder(world.mount().path, 60)
    (world.directory / "own").write_text("the script's")
    pipes, pipe = [], os.pipe
    with mock.patch("os.pipe", lambda: pipes.append(pipe()) or pipes[-1]):
        iterator = iter(loader_of(folder, 4, sampler=Live(60)))
        next(iterator)
    ((number, _),) = pipes
    with open(world.directory / "own") as file:
        os.dup2(file.fileno(), number)
    for _ in range(200):
        next(iterator)
    del iterator
    with open(number) as file:
        assert file.read() == "the script's"


def no_child_is_left_for_the_script_to_wait_for(world):
    folder = world.folder(world.mount().path, 60)
    pids, fork = [], child._fork
    patience = mock.patch.object(child, "_REAPING_SECONDS", 30)  # the machine may be busy
    with patience, mock.patch.object(child, "_fork", lambda: pids.append(fork()) or pids[-1]):
        next(iter(loader_of(Drawing(folder, Live(60)), 4)))
    assert pids and not any(os.path.exists(f"/proc/{pid}") for pid in pids)


def a_child_asks_for_no_sample_of_a_plain_class_in_a_subset(world):
    class Peeking:
        def __iter__(self):
            return (index for index in [*range(12)] * 20 if dataset[index])

    dataset = Own(12, _read, paths=_files(world.mount()))
    with waiting_for_children():
        list(loader_of(Subset(dataset, range(12)), 4, sampler=Peeking()))
    world.expect_message("order of Peeking", "reads samples")


def an_object_as_signal_handler_reaches_the_script(world):
    class Alarm:
        def __call__(self, number, frame):
            raise TimeoutError

    mount = world.mount()
    loader = loader_of(world.folder(mount.path, 9))
    mount.before_request = lambda op: signal.raise_signal(signal.SIGUSR1)
    previous = signal.signal(signal.SIGUSR1, Alarm())
    try:
        next(iter(loader))
    except TimeoutError:
        mount.before_request = lambda op: None
    else:
        raise AssertionError("it was swallowed")
    finally:
        signal.signal(signal.SIGUSR1, previous)
