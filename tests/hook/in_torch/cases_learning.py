"""Datasets that are learned from the loader's own samples, and that the script cannot tell."""

import gc
import gzip
import os
import random
import sys
import traceback
import weakref
from pathlib import Path
from unittest import mock

import h5py
import numpy
import torch
from epochfs_hook import resolvers
from epochfs_hook.learn import archive, datasets
from epochfs_hook.sight import witness
from rows import IMAGES, ROWS, Own, epoch, lazily, planned, second_epoch, write_hdf5, write_npy
from torch.utils.data import BatchSampler, ConcatDataset, DataLoader, RandomSampler, Subset
from torchvision.datasets import DatasetFolder
from world import loader_of, without_hook

SIZE = 60


def _files(directory, suffix=".x", size=SIZE):
    directory.mkdir(exist_ok=True, parents=True)
    rng = random.Random(0)
    paths = [f"{directory}/{rng.getrandbits(40):x}{suffix}" for _ in range(size)]
    for path in paths:
        Path(path).write_bytes(b"sample")
    return paths


def _read(*paths):
    for path in paths:
        Path(path).read_bytes()
    return [str(path) for path in paths]


def _listed(paths, kind=Own):
    return kind(len(paths), lambda d, i: _read(d.paths[i]), paths=paths)


def _epoch(mount, dataset, **options):
    """The paths that it read, in order."""
    mount.plans.clear()
    batches = loader_of(dataset, 10, shuffle=True, **options)
    return [path for batch in batches for sample in batch for path in sample]


def _named(mount):
    return {path for plan in mount.plans for path in plan.paths}


def _expect_learned(mount, dataset, unplanned=3, **options):
    read = _epoch(mount, dataset, **options)
    assert set(read[unplanned:]) <= _named(mount) <= set(read)
    assert all(plan.closed for plan in mount.plans)
    read = _epoch(mount, dataset, **options)
    assert [plan.paths for plan in mount.plans] == [read]


def files_are_planned_from_the_third_sample_on(world):
    mount = world.mount()
    images, _ = _files(mount.path / "images"), _files(mount.path / "masks", ".y")
    (mount.path / "settings").write_text("every sample opens this")

    def pair(dataset, index):
        _read(mount.path / "settings")
        image = dataset.paths[index]
        return _read(image, image.replace("images", "masks").replace(".x", ".y"))

    def wrap(inner):
        return Own(len(inner), lambda d, i: d.inner[i], inner=inner)

    _expect_learned(mount, _listed(images), 2)
    _expect_learned(mount, Own(SIZE, pair, paths=images), 4)
    _expect_learned(mount, Subset(Subset(_listed(images), range(5, 55)), range(40)), 2)
    _expect_learned(mount, wrap(wrap(Subset(_listed(images), range(9, 50)))))
    folder = DatasetFolder(mount.path, _read, (".x", ".y"))
    _expect_learned(mount, Own(len(folder), lambda d, i: d.folder[i][0], folder=folder))
    os.chdir(mount.path)
    _epoch(mount, _listed([os.path.relpath(path) for path in images]))
    assert len(_named(mount)) >= SIZE - 3


def random_nestings_of_learned_known_and_local_parts(world):
    mount = world.mount()
    places = mount.path / "a", mount.path / "b", world.directory / "local"
    lists = [_files(place, size=30) for place in places]
    _files(mount.path / "folder/c", size=20)

    def nest(rng, depth):
        if depth == 0:
            return _listed(rng.choice(lists))
        inner = nest(rng, depth - 1)
        if rng.randrange(2):
            return ConcatDataset([inner, nest(rng, rng.randrange(depth))])
        return Subset(inner, rng.sample(range(-len(inner), 0), len(inner) - 3))

    class Folder(DatasetFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)[0]

    for seed in range(12):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        dataset = nest(rng, rng.randint(1, 3)) + Folder(mount.path / "folder", _read, (".x",))
        _epoch(mount, dataset)
        read = [path for path in _epoch(mount, dataset) if "/local/" not in path]
        assert [plan.paths for plan in mount.plans] == [read], seed


def workers_pass_the_lesson_on(world):
    mount = world.mount()
    paths = _files(mount.path, size=200)
    for persistent in (False, True):
        mount.plans.clear()
        dataset = _listed(paths)
        loader = loader_of(dataset, 10, shuffle=True, num_workers=2, persistent_workers=persistent)
        first = [sample[0] for batch in loader for sample in batch]
        assert set(first[50:]) <= _named(mount)
        mount.plans.clear()
        second = [sample[0] for batch in loader for sample in batch]
        assert [plan.paths for plan in mount.plans] == [second]


def calls_for_a_whole_batch_are_shared_out(world):
    class Batched(Own):
        def __getitems__(self, indices):
            return [_read(self.paths[index]) for index in indices]

    class OneByOne(Own):
        def __getitems__(self, indices):
            return [self[index] for index in indices]

    mount = world.mount()
    paths = _files(mount.path)
    _expect_learned(mount, _listed(paths, Batched))
    _expect_learned(mount, _listed(paths, OneByOne))
    for dataset, sampler in [
        (_listed(paths), RandomSampler(paths)),
        (
            Own(SIZE, lambda d, batch: _read(*(d.paths[i] for i in batch)), paths=paths),
            BatchSampler(RandomSampler(paths), 10, False),
        ),
    ]:
        mount.plans.clear()
        read = [path for item in DataLoader(dataset, None, sampler=sampler) for path in item]
        assert set(read[3:]) <= _named(mount)
    images = h5py.File(write_hdf5(mount.path / "a.h5"))["images"]
    rows = Own(ROWS, lambda _, batch: images[sorted(batch)])
    mount.plans.clear()
    list(DataLoader(rows, None, sampler=BatchSampler(RandomSampler(rows), 8, False)))
    assert len({extent for plan in mount.plans for extent in plan.ranges}) == ROWS


def a_subclass_is_believed_and_then_checked(world):
    class WithMasks(DatasetFolder):
        def __getitem__(self, index):
            image = self.samples[index][0]
            return _read(image, image.replace(".x", ".y"))

    class Reordered(DatasetFolder):
        def __getitem__(self, index):
            return _read(self.others[index])

    mount = world.mount()
    _files(mount.path / "c"), _files(mount.path / "c", ".y")
    _expect_learned(mount, WithMasks(mount.path, None, (".x",)), 4)
    dataset = Reordered(mount.path, None, (".x",))
    dataset.others = [path for path, _ in reversed(dataset.samples)]
    _expect_learned(mount, dataset)

    class Doubled(DatasetFolder):
        def __len__(self):
            return 2 * len(self.samples)

        def __getitem__(self, index):
            return _read(self.samples[index % len(self.samples)][0])

    dataset = Doubled(mount.path, None, (".x",))
    _epoch(mount, dataset)
    _expect_learned(mount, dataset, 0)


def extras_that_follow_no_rule_are_left_out(world):
    mount = world.mount()
    paths = _files(mount.path)
    dataset = Own(SIZE, lambda d, i: _read(d.paths[i], *random.sample(paths, 3))[:1], paths=paths)
    random.seed(0)
    _expect_learned(mount, dataset, 6)


def a_dataset_that_changes_is_learned_again(world):
    mount = world.mount()
    small, large = _files(mount.path / "small"), _files(mount.path / "large", ".z")
    dataset = Own(SIZE, lambda d, i: _read(d.sets[d.name][i]), name="a", sets={"a": small})
    _expect_learned(mount, dataset)
    dataset.name, dataset.sets["b"] = "b", large
    read = _epoch(mount, dataset)
    assert set(read[4:]) <= _named(mount)
    dataset.size = 25
    _expect_learned(mount, dataset)
    images = h5py.File(write_hdf5(mount.path / "a.h5"))["images"]
    rows = Own(20, lambda d, i: images[d.order[i] + d.start], order=list(range(20)), start=0)
    for rows.start in (0, 0, 11):
        random.Random(0).shuffle(rows.order)
        samples = second_epoch(mount, rows)
        assert planned(mount) == [image for (image,) in samples]


def a_row_is_followed_before_it_is_read(world):
    def read(_, index):
        images.file["labels"][index]
        image = images[index]
        named.append(sum(size > 4096 for _, size in mount.plans[-1].ranges))
        return image

    mount, named = world.mount(), []
    images = h5py.File(write_hdf5(mount.path / "a.h5"))["images"]
    epoch(Own(ROWS, read))
    assert named[0] == 8


def rows_of_many_files(world):
    mount = world.mount()
    for shard in range(8):
        rows = IMAGES[5 * shard : 5 * shard + 5]
        write_npy(mount.path / f"{shard}.npy", rows)
        for name, padding in ("same", 1), ("odd", 3000 * (shard + 1)), ("chunked", 1):
            with h5py.File(mount.path / f"{name}{shard}.h5", "w") as file:
                file["padding"] = numpy.zeros(padding)
                chunks = (1, *rows.shape[1:]) if name == "chunked" else None
                file.create_dataset("images", data=rows, chunks=chunks)

    def from_hdf5(dataset, index):
        with h5py.File(f"{mount.path}/{dataset.name}{index // 5}.h5") as file:
            return file["images"][index % 5]

    def load(shard):
        return numpy.load(mount.path / f"{shard}.npy", mmap_mode="r")

    torch.manual_seed(0)
    for dataset in [
        Own(ROWS, lambda _, i: load(i // 5)[i % 5]),
        Own(ROWS, lambda d, i: d.shards[i // 5][i % 5], shards=list(map(load, range(8)))),
        *(Own(ROWS, from_hdf5, name=name) for name in ("same", "odd", "chunked")),
    ]:
        epoch(dataset)
        samples = second_epoch(mount, dataset)
        assert [e for e in planned(mount) if len(e) > 4096] == [image for (image,) in samples]


def a_sequential_order_shows_the_second_file_in_time(world):
    mount = world.mount()
    paths = [write_npy(mount.path / f"{shard}.npy", IMAGES[:20]) for shard in range(6)]
    shards = [numpy.load(path, mmap_mode="r") for path in paths]
    epoch(Own(120, lambda d, i: d.shards[i // 20][i % 20], shards=shards), shuffle=False)
    named = {each for plan in mount.plans for each in zip(plan.paths, plan.ranges)}
    assert sum(path == str(paths[1]) and size > 4096 for path, (_, size) in named) >= 19


def _hidden_order(paths):
    order = random.Random(1).sample(paths, len(paths))
    return Own(len(paths), lambda _, i: _read(order[i])), order


def what_follows_no_rule_is_remembered(world):
    mount = world.mount()
    mount.cache_dir = str(world.directory)
    paths = _files(mount.path)
    for options in ({}, {"num_workers": 2}):
        for kept in world.directory.glob("epochfs-reads-*/*"):
            kept.unlink()
        dataset, order = _hidden_order(paths)
        _epoch(mount, dataset, **options)
        assert len(_named(mount)) <= SIZE // 2
        read = _epoch(mount, dataset, **options)
        assert [plan.paths for plan in mount.plans] == [read]
    world.expect_message("files that dataset Own reads do not follow", "register_resolver")

    (kept,) = world.directory.glob("epochfs-reads-v1-*/*")
    good = kept.read_bytes()
    texts = [b'{"version": 2, "reads": []}', b'{"version": 1, "reads": [[0, [[1, 2]]]]}', b"[]"]
    for stored in [good, good[:-9], b"", *map(gzip.compress, texts)]:
        del dataset  # which saves what it has
        gc.collect()
        kept.write_bytes(stored)
        dataset, order = _hidden_order(paths)
        read = _epoch(mount, dataset)
        assert set(read[8:]) <= _named(mount) if stored == good else not _named(mount)

    order.reverse()  # the memories are stale now
    for _ in range(3):
        read = _epoch(mount, dataset)
    assert [plan.paths for plan in mount.plans] == [read]


def memories_on_disk_are_bounded_and_private(world):
    def run(name):
        dataset = _hidden_order(paths)[0]
        dataset.name = name
        _epoch(mount, dataset)

    mount = world.mount()
    mount.cache_dir = str(world.directory)
    paths = _files(mount.path, size=20)
    run("first")
    (directory,) = world.directory.glob("epochfs-reads-*")
    (first,) = directory.iterdir()
    os.utime(first, (0, 0))
    with mock.patch.object(archive, "_MAX_DIRECTORY_BYTES", first.stat().st_blocks * 512):
        run("second")
    (second,) = directory.iterdir()
    assert second != first
    directory.chmod(0o755)
    run("third")
    assert list(directory.iterdir()) == [second]
    world.expect_message("do not follow from its index")


def random_reads_are_given_up(world):
    mount = world.mount()
    paths = _files(mount.path)
    random.seed(0)
    dataset = Own(SIZE, lambda *_: _read(random.choice(paths)))
    for _ in range(4):
        _epoch(mount, dataset)
    assert not mount.plans
    world.expect_message("do not follow from its index")


def what_cannot_be_followed_is_named(world):
    mount = world.mount()
    images = h5py.File(write_hdf5(mount.path / "a.h5"))["images"]
    mapped = numpy.load(write_npy(mount.path / "a.npy"), mmap_mode="r")
    fortran = write_npy(mount.path / "f.npy", numpy.asfortranarray(IMAGES))
    with h5py.File(mount.path / "odd.h5", "w") as file:
        file["text"] = ["a", "bc", "def"]
        layout = h5py.VirtualLayout(IMAGES.shape, "u1")
        layout[:] = h5py.VirtualSource(images)
        file.create_virtual_dataset("virtual", layout)
    odd = h5py.File(mount.path / "odd.h5")
    for name, read, words in [
        ("Random", lambda _, i: images[random.randrange(ROWS)], "do not follow from its index"),
        ("Whole", lambda _, i: images[()][i], "does not index its arrays by row"),
        ("Columns", lambda _, i: mapped[:, 0, i], "does not index its arrays by row"),
        ("Fortran", lambda _, i: numpy.load(fortran, mmap_mode="r")[i], "small parts of long rows"),
        ("Text", lambda _, i: odd["text"].asstr()[i % 3], "rows vary in length"),
        ("Virtual", lambda _, i: odd["virtual"][i], "lies in other files"),
    ]:
        second_epoch(mount, type(name, (Own,), {})(ROWS, read))
        world.expect_message(f"dataset {name}", words)


def a_resolver_comes_first_and_a_failing_adapter_is_dropped(world):
    mount = world.mount()
    paths = _files(mount.path / "c")
    folder = DatasetFolder(mount.path, str, (".x",))
    resolvers.register(folder, lambda _, index: (paths[index], 1, 2))
    list(loader_of(Subset(folder, [4, 2])))
    assert (mount.plans[0].paths, mount.plans[0].ranges) == ([paths[4], paths[2]], [(1, 2)] * 2)

    dataset = _listed(paths, type("Adapted", (Own,), {}))
    with mock.patch.object(datasets, "known_paths", lambda _: lambda indices: 1 / 0):
        _epoch(mount, dataset)
        world.expect_message("ZeroDivisionError")
        _expect_learned(mount, dataset)


def few_samples_are_watched(world):
    mount = world.mount()
    start = witness.Witness.start
    for directory in mount.path, world.directory / "local":
        dataset = _listed(_files(directory) * 20)
        with mock.patch.object(witness.Witness, "start", autospec=True, side_effect=start) as spy:
            _epoch(mount, dataset)
        assert 3 <= spy.call_count <= 14
    assert not mount.plans


def the_script_is_left_as_it_was(world):
    def read(dataset, index):
        calls.append(index)
        assert type(dataset.plain[index]) is type(dataset.plain + 1) is numpy.ndarray
        return lazily(dataset, index), dataset.tensor[index], random.random()

    def state():
        owners = Own, h5py.Dataset, numpy.memmap, torch.Tensor
        return [dict(vars(owner)) for owner in owners], torch.from_numpy, id(dataset.plain)

    def script():
        random.seed(0)
        calls.clear()
        return epoch(dataset), list(calls), numpy.random.get_state()[2]

    mount, calls = world.mount(), []
    plain = numpy.asarray(numpy.load(write_npy(mount.path / "a.npy"), mmap_mode="c"))
    path = write_hdf5(mount.path / "a.h5")
    dataset = Own(ROWS, read, path=path, file=None, plain=plain, tensor=torch.from_numpy(plain))
    gc.collect()
    before, descriptors = state(), len(os.listdir("/proc/self/fd"))
    world.compare(script)
    assert mount.plans and state() == before
    reference = weakref.ref(dataset)
    dataset = None
    assert reference() is None
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def errors_of_watched_samples_keep_their_tracebacks(world):
    def frames():
        try:
            epoch(Own(ROWS, lambda _, i: images[ROWS + i]))
        except (IndexError, ValueError) as error:
            return [tuple(frame) for frame in traceback.extract_tb(error.__traceback__)]
        raise AssertionError("nothing was raised")

    images = h5py.File(write_hdf5(world.mount().path / "a.h5"))["images"]
    real = h5py.Dataset.__getitem__
    with without_hook():
        expected = frames()
    assert sys.version_info >= (3, 11) and frames() == expected
    assert h5py.Dataset.__getitem__ is real


def a_fault_while_learning_leaves_the_script_alone(world):
    mount = world.mount()
    paths = _files(mount.path)
    for name in ("example", "_opens", "start"):
        with mock.patch.object(witness.Witness, name, side_effect=MemoryError(name)):
            assert sorted(_epoch(mount, _listed(paths))) == sorted(paths)
        world.expect_message("MemoryError")
    _expect_learned(mount, _listed(paths))
