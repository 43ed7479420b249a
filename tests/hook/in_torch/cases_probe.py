"""When datasets are probed, and that the script can tell nothing of it."""

import errno
import gc
import io
import multiprocessing
import os
import random
import signal
import socket
import threading
import time
import weakref
from contextlib import suppress
from unittest import mock

import h5py
import numpy
import torch
from epochfs_hook import confine, probe
from rows import IMAGES, ROWS, Own, epoch, expect_rows, lazily, planned, write_hdf5, write_npy
from torch.utils.data import ConcatDataset, TensorDataset
from world import loader_of


def _images(mount):
    return h5py.File(write_hdf5(mount.path / "a.h5"))["images"]


def _forks():
    return mock.patch("os.fork", wraps=os.fork)


def _expect_epoch(mount, dataset):
    samples = epoch(dataset)
    assert planned(mount) == [image for (image,) in samples]


def known_datasets_and_no_mount_need_no_probe(world):
    with _forks() as fork:
        epoch(Own(4, lambda _, i: i))
        mount = world.mount()
        list(loader_of(world.folder(mount.path, 9)))
        epoch(TensorDataset(torch.zeros(4)))
    assert fork.call_count == 0


def one_probe_serves_all_parts_and_epochs(world):
    mount = world.mount()
    path = write_hdf5(mount.path / "a.h5")
    dataset = ConcatDataset([Own(ROWS, lazily, path=path, file=None) for _ in range(3)])
    with _forks() as fork:
        for _ in range(3):
            _expect_epoch(mount, dataset)
    assert fork.call_count == 1
    reference = weakref.ref(dataset.datasets[0])
    del dataset
    gc.collect()
    assert reference() is None


def parts_beyond_the_budget_wait_for_the_next_epoch(world):
    mount = world.mount()
    images = _images(mount)
    dataset = ConcatDataset([Own(5, lambda _, i: images[i]) for _ in range(2)])
    with mock.patch.object(probe, "BUDGET_SECONDS", 0):
        epoch(dataset)
        assert len(planned(mount)) == 5
        world.expect_message("probed yet")
        _expect_epoch(mount, dataset)


def changes_between_epochs_are_followed(world):
    mount = world.mount()
    images = _images(mount)
    dataset = Own(20, lambda d, i: images[d.order[i] + d.start], order=list(range(20)), start=0)
    dataset.epoch = 0
    with _forks() as fork:
        for dataset.epoch in range(5):
            _expect_epoch(mount, dataset)
            random.Random(0).shuffle(dataset.order)
        assert fork.call_count == 2  # the second showed that `epoch` does not matter
        dataset.start = 11
        _expect_epoch(mount, dataset)
        dataset.size = 12
        _expect_epoch(mount, dataset)


def the_script_is_left_as_it_was(world):
    def read(dataset, index):
        calls.append(index)
        random.random(), numpy.random.rand(), torch.rand(())
        return lazily(dataset, index)

    def state():
        with open(f"/proc/self/task/{os.getpid()}/children") as children:
            return (
                random.getstate(),
                numpy.random.get_state()[1].tobytes(),
                numpy.random.get_state()[2],
                sorted(os.listdir("/proc/self/fd")),
                children.read(),
                signal.pthread_sigmask(signal.SIG_BLOCK, []),
                dict(os.environ),
                dict(vars(dataset)),
                (h5py.Dataset.__getitem__, numpy.memmap.__getitem__, torch.Tensor.__getitem__),
            )

    mount, calls = world.mount(), []
    dataset = Own(ROWS, read, path=write_hdf5(mount.path / "a.h5"), file=None)
    gc.collect()
    before = state()
    iterator = iter(loader_of(dataset))
    assert len(mount.plans[0].paths) == ROWS
    assert state() == before and not calls
    del iterator


def the_probe_reads_no_rows(world):
    mount = world.mount()
    with h5py.File(mount.path / "a.h5", "w") as file:
        images = file.create_dataset("images", data=IMAGES, compression="gzip")
        images.id.write_direct_chunk((0, 0, 0, 0), b"cannot be inflated")
    mapped = numpy.load(write_npy(mount.path / "a.npy"), mmap_mode="r")
    os.truncate(mount.path / "a.npy", 0)  # touching it now is SIGBUS
    images = h5py.File(mount.path / "a.h5")["images"]
    iter(loader_of(Own(ROWS, lambda _, i: (images[i], mapped[i].sum(), mapped[i, 0, 0, 0]))))
    assert {os.path.basename(path) for path in mount.plans[0].paths} == {"a.h5", "a.npy"}
    world.expect_message("--flat-hdf5")


def side_effects_do_not_leave_the_probe(world):
    mount = world.mount()
    images = _images(mount)
    scratch = world.directory / "scratch"
    scratch.mkdir()
    (scratch / "old").write_text("0123456789")
    ours, theirs = socket.socketpair()
    with ours, theirs, open(scratch / "log", "w") as log, io.FileIO(scratch / "old") as source:
        effects = [
            lambda: print("epochfs: this line would fail the run", flush=True, file=log),
            lambda: os.write(2, b"epochfs: so would this\n"),
            lambda: source.read(3),
            lambda: theirs.send(b"x"),
            lambda: torch.save(torch.zeros(1), str(scratch / "cache.pt")),
            lambda: numpy.save(scratch / "cache.npy", 0),
            lambda: h5py.File(scratch / "cache.h5", "w"),
            lambda: (scratch / "old").write_text(""),
            lambda: (scratch / "old").rename(scratch / "new"),
            lambda: (scratch / "old").unlink(),
            lambda: (scratch / "directory").mkdir(),
            lambda: os.system(f"touch {scratch}/touched"),
        ]

        def read(_, index):
            for effect in effects:
                with suppress(Exception):
                    effect()
            return images[index]

        iter(loader_of(Own(ROWS, read)))
        assert len(mount.plans[0].paths) == ROWS
        assert source.tell() == 0
        theirs.send(b"first")
        assert ours.recv(99) == b"first"
    assert {p.name: p.read_text() for p in scratch.iterdir()} == {"old": "0123456789", "log": ""}


def a_cache_in_shared_memory_gets_no_zeros(world):
    images = _images(world.mount())
    for cached in torch.zeros(ROWS).share_memory_(), multiprocessing.RawArray("b", ROWS):

        def read(_, index, cached=cached):
            cached[index] = 1
            return images[index]

        iter(loader_of(Own(ROWS, read)))
        assert not any(cached)
    world.expect_message("wrote to shared memory")


def no_probe_runs_unconfined(world):
    _images(world.mount())
    with mock.patch.object(confine, "_SYSTEM_CALLS", {}):
        iter(loader_of(Own(9, lambda _, i: (world.directory / "ran").touch())))
    world.expect_message("can be probed only on")
    assert not (world.directory / "ran").exists()


def zeros_that_cannot_be_decoded_are_no_obstacle(world):
    mount = world.mount()
    images = _images(mount)

    def read(_, index):
        image = images[index]
        assert image.any()
        return image

    expect_rows(world, mount, lambda: Own(ROWS, read))


def retrying_datasets_are_not_misread(world):
    mount = world.mount()
    images = _images(mount)

    def whatever_happens(_, index):
        while True:
            with suppress(BaseException):
                return images[index]
            index = 0

    def skip_blanks(dataset, index):
        image = images[index]
        return image if image.any() else dataset[(index + 1) % ROWS]

    _expect_epoch(mount, Own(ROWS, whatever_happens))
    epoch(Own(ROWS, skip_blanks))
    assert len(mount.plans) == 1
    world.expect_message("made over 128 reads")


def a_failed_fork_spares_the_other_parts_and_is_tried_again(world):
    mount = world.mount()
    images = _images(mount)
    dataset = world.folder(mount.path / "folder", 3) + Own(5, lambda _, i: images[i])
    with mock.patch("os.fork", side_effect=OSError(errno.ENOMEM, "no memory")):
        list(loader_of(dataset))
    world.expect_message("no memory")
    list(loader_of(dataset))
    assert [len(plan.paths) for plan in mount.plans] == [3, 8]


def a_lock_held_by_another_thread_costs_one_deadline(world):
    images = _images(world.mount())
    lock = threading.Lock()
    dataset = Own(ROWS, lambda _, i: lock.acquire() and images[i])
    with lock, mock.patch.object(probe, "DEADLINE_SECONDS", 0.05), _forks() as fork:
        iter(loader_of(dataset))
        iter(loader_of(dataset))
    assert fork.call_count == 1
    world.expect_message("dataset Own took over")


def a_thread_inside_h5py_is_waited_for(world):
    mount = world.mount()
    images = _images(mount)
    inside, leave = threading.Event(), threading.Event()

    def hold():
        with h5py._objects.phil:
            inside.set()
            leave.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    inside.wait()
    with mock.patch("time.sleep", side_effect=lambda s, sleep=time.sleep: (leave.set(), sleep(s))):
        try:
            _expect_epoch(mount, Own(ROWS, lambda _, i: images[i]))
        finally:
            leave.set()
            thread.join()


def what_cannot_be_learned_is_named(world):
    mount = world.mount()
    images = _images(mount)
    mapped = numpy.load(write_npy(mount.path / "a.npy"), mmap_mode="r")
    fortran = write_npy(mount.path / "f.npy", numpy.asfortranarray(IMAGES))
    with h5py.File(mount.path / "odd.h5", "w") as file:
        file["text"] = ["a", "bc", "def"]
        layout = h5py.VirtualLayout(IMAGES.shape, "u1")
        layout[:] = h5py.VirtualSource(images)
        file.create_virtual_dataset("virtual", layout)
    odd = h5py.File(mount.path / "odd.h5")
    labels = images.file["labels"]
    for name, read, words in [
        ("Random", lambda _, i: images[random.randrange(ROWS)], "do not follow from its index"),
        ("Indirect", lambda _, i: images[labels[i] // 7], "do not follow from its index"),
        ("Shards", lambda _, i: (images, mapped)[i // 20][i], "do not follow from its index"),
        ("Whole", lambda _, i: images[()][i], "does not index its arrays by row"),
        ("Columns", lambda _, i: mapped[:, 0, i], "does not index its arrays by row"),
        ("Fortran", lambda _, i: numpy.load(fortran, mmap_mode="r")[i], "small parts of long rows"),
        ("Text", lambda _, i: odd["text"].asstr()[i % 3], "rows vary in length"),
        ("Virtual", lambda _, i: odd["virtual"][i], "lies in other files"),
        ("Failing", lambda _, i: 1 / 0, "raised ZeroDivisionError"),
        ("Leaving", lambda _, i: os._exit(0), "crashed"),
        ("Other", lambda _, i: i, "are not known"),
    ]:
        dataset = type(name, (Own,), {})(ROWS, read)
        iter(loader_of(dataset))
        iter(loader_of(dataset))
        world.expect_message(f"dataset {name}", words)


def silence_about_arrays_that_are_elsewhere(world):
    mount = world.mount()
    epoch(Own(ROWS, lazily, path=write_hdf5(world.directory / "a.h5"), file=None))
    epoch(numpy.load(write_npy(world.directory / "a.npy"), mmap_mode="r"))
    assert mount.requests == 0
