"""Datasets whose items are rows of HDF5 datasets and of mapped arrays."""

import os
import random
from types import SimpleNamespace

import h5py
import numpy
import torch
from rows import (
    BLOCK_BYTES,
    IMAGES,
    LABELS,
    ROWS,
    SIEVE_BYTES,
    Own,
    as_bytes,
    epoch,
    expect_rows,
    lazily,
    planned,
    write_hdf5,
    write_npy,
)
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    Subset,
    TensorDataset,
    get_worker_info,
    random_split,
)
from world import seeded


def _with_each_time(dataset, index):
    with h5py.File(dataset.path, "r") as file:
        return file["images"][index], file["labels"][index]


def _directly(dataset, index):
    image = numpy.empty(IMAGES.shape[1:], "u1")
    dataset.file["images"].read_direct(image, numpy.s_[index])
    return image


def _after_a_look(dataset, index):
    if dataset.images is None:
        file = h5py.File(dataset.path)
        dataset.images, dataset.labels = file["images"], file["labels"][:]
        dataset.shape = dataset.images[0].shape
    return dataset.images[index].reshape(dataset.shape) + dataset.labels[:1].astype("u1")


def ways_to_hold_an_hdf5_file(world):
    mount = world.mount()
    path = write_hdf5(mount.path / "a b\n.h5", userblock_size=1024)
    (world.directory / "link").symlink_to(path)
    with h5py.File(world.directory / "outer.h5", "w") as outer:
        outer["images"] = h5py.ExternalLink(str(path), "images")
    os.chdir(mount.path)
    file = h5py.File(path.name)
    os.chdir(world.directory)
    for make in [
        lambda: file["images"],
        lambda: Own(ROWS, lambda d, i: d.file["images"][i], file=file),
        lambda: Own(ROWS, lambda d, i: d.images[i, ...], images=file["images"]),
        lambda: Own(ROWS, lambda d, i: d.images[i : i + 1, :, :], images=file["images"]),
        lambda: Own(ROWS, lambda d, i: d.images.astype("u1")[[i]], images=file["images"]),
        lambda: Own(ROWS, lambda d, i: torch.from_numpy(file["images"][i - ROWS])),
        lambda: Own(ROWS, _directly, file=file),
        lambda: Own(ROWS, _after_a_look, path=path, images=None),
        lambda: Own(ROWS, lazily, path="link", file=None),
        lambda: Own(ROWS, lazily, path="outer.h5", file=None),
        lambda: Own(ROWS, _with_each_time, path=path),
    ]:
        expect_rows(world, mount, make)


def workers_open_the_file_themselves(world):
    def open_in_worker(_):
        dataset = get_worker_info().dataset
        dataset.images = h5py.File(path)["images"]

    mount = world.mount()
    path = write_hdf5(mount.path / "a.h5")
    dataset = Own(ROWS, lazily, path=path, file=None)
    expect_rows(world, mount, lambda: dataset, num_workers=2)
    assert dataset.file is None
    own = Own(ROWS, lambda d, i: d.images[i])
    expect_rows(world, mount, lambda: own, num_workers=1, worker_init_fn=open_in_worker)


def _map_lazily(dataset, index):
    if dataset.array is None:
        dataset.array = dataset.open()
    return dataset.array[index]


def ways_to_hold_a_mapped_array(world):
    mount = world.mount("odd \n name")
    path = write_npy(mount.path / "a.npy")
    (mount.path / "raw").write_bytes(bytes(5000) + IMAGES.tobytes())
    records = numpy.zeros(ROWS, [("label", "i8"), ("image", "u1", IMAGES.shape[1:])])
    records["image"] = IMAGES
    write_npy(mount.path / "records.npy", records)

    def load(name="a.npy"):
        return numpy.load(mount.path / name, mmap_mode="c")

    for opener in [
        load,
        lambda: numpy.memmap(mount.path / "raw", "u1", "r", 5000, IMAGES.shape),
        lambda: load()[3:33][::-1, 1:],
        lambda: load("records.npy")["image"],
        lambda: numpy.asarray(load()),
        lambda: torch.from_numpy(load())[5:],
    ]:
        array = opener()
        expect_rows(world, mount, lambda a=array: Own(len(a), lambda d, i: d.a[i], a=a))
        expect_rows(
            world, mount, lambda a=array, o=opener: Own(len(a), _map_lazily, array=None, open=o)
        )
    expect_rows(world, mount, load)
    expect_rows(world, mount, lambda: Own(ROWS, lambda d, i: numpy.load(path, mmap_mode="r")[i]))


def tensor_datasets_over_mapped_arrays(world):
    mount = world.mount()
    paths = [write_npy(mount.path / "x.npy"), write_npy(mount.path / "y.npy", LABELS)]
    tensors = [torch.from_numpy(numpy.load(path, mmap_mode="c")) for path in paths]
    assert expect_rows(world, mount, lambda: TensorDataset(*tensors)) == [LABELS.tobytes()]
    expect_rows(world, mount, lambda: TensorDataset(tensors[0][7:, 1]), num_workers=1)


def several_arrays_a_sample(world):
    mount = world.mount()
    file = h5py.File(write_hdf5(mount.path / "a.h5"))
    masks = numpy.load(write_npy(mount.path / "masks.npy", ~IMAGES), mmap_mode="r")
    local = numpy.load(write_npy(world.directory / "local.npy", LABELS), mmap_mode="r")

    def read(_, i):
        return file["images"][i], file["images"][i + 1], masks[i], file["labels"][i], local[i]

    assert expect_rows(world, mount, lambda: Own(ROWS - 1, read)) == [LABELS.tobytes()]


def ways_from_an_index_to_a_row(world):
    mount = world.mount()
    images = h5py.File(write_hdf5(mount.path / "a.h5"))["images"]
    order = random.Random(0).sample(range(ROWS), 30)
    on_disk = numpy.load(write_npy(world.directory / "order.npy", order), mmap_mode="r")
    for size, row, attributes in [
        (30, lambda d, i: i + d.start, {"start": 9}),
        (13, lambda d, i: 3 * i + 1, {}),
        (10, lambda d, i: slice(4 * i, 4 * i + 4), {}),
        (3 * ROWS, lambda d, i: i % ROWS, {}),
        (3 * ROWS, lambda d, i: i // 3, {}),
        (1, lambda d, i: 5, {}),
        (3, lambda d, i: d.order[i], {"order": order[:3]}),
        (30, lambda d, i: d.order[i], {"labels": order[::-1], "order": order}),
        (30, lambda d, i: d.order[i] - ROWS, {"order": numpy.array(order)}),
        (30, lambda d, i: d.order[i].item(), {"order": torch.tensor(order)}),
        (30, lambda d, i: d.order[i], {"order": on_disk}),
        (20, lambda d, i: d.order[d.start + i], {"order": order, "start": 6}),
        (60, lambda d, i: d.order[i % 30], {"order": order}),
        (30, lambda d, i: d.items[i][1], {"items": [("cat", row) for row in order]}),
        (30, lambda d, i: d.items[i]["row"], {"items": [{"row": row} for row in order]}),
        (30, lambda d, i: d.c.splits["a"][i], {"c": SimpleNamespace(splits={"a": order})}),
    ]:
        dataset = Own(size, lambda d, i, row=row: images[row(d, i)], **attributes)
        expect_rows(world, mount, lambda dataset=dataset: dataset)


def rows_under_subsets_and_concatenations(world):
    mount = world.mount()
    path = write_hdf5(mount.path / "a.h5")
    mapped = numpy.load(write_npy(mount.path / "b.npy", ~IMAGES), mmap_mode="r")

    def make():
        lazy = Own(ROWS, lazily, path=path, file=None)
        split = random_split(lazy, [30, 10], seeded(1))[0]
        wrapped = Own(30, lambda d, i: d.subset[i], subset=split)
        return Subset(split + Subset(mapped, [-1, 3, 3]) + wrapped, torch.arange(2, 60))

    expect_rows(world, mount, make, num_workers=2)


def small_rows_are_named_by_the_block_once_a_plan(world):
    mount = world.mount()
    values = numpy.random.default_rng(1).integers(256, size=(3000, 300), dtype="u1")
    mapped = numpy.load(write_npy(mount.path / "a.npy", values), mmap_mode="r")
    sampler = DistributedSampler(mapped, 1, 0)
    for late_change in (False, True):
        iterator = iter(DataLoader(mapped, 50, sampler=sampler, collate_fn=as_bytes))
        sampler.set_epoch(sampler.epoch + late_change)
        list(iterator)
        ends = [mapped.offset + 300 * row + edge for row in sampler for edge in (0, 299)]
        needed = list(dict.fromkeys(end // BLOCK_BYTES for end in ends))
        ranges = mount.plans[-1].ranges
        assert [offset // BLOCK_BYTES for offset, _ in ranges] == needed
        assert (
            b"".join(entry for _, entry in sorted(zip(ranges, planned(mount)))) == values.tobytes()
        )
    assert len(mount.plans) == 3


def short_hdf5_rows_bring_their_sieve_buffer(world):
    mount = world.mount()
    with h5py.File(mount.path / "a.h5", "w") as file:
        file["medium"], file["small"] = IMAGES[:, 0], IMAGES.reshape(-1, 151)
    file = h5py.File(mount.path / "a.h5")
    epoch(file["medium"], shuffle=False)
    assert planned(mount) == [IMAGES[row:, 0].tobytes()[:SIEVE_BYTES] for row in range(ROWS)]
    epoch(Subset(file["small"], [5000]))
    assert IMAGES.tobytes()[5000 * 151 :][:SIEVE_BYTES] in b"".join(planned(mount))


def two_entries_a_sample_halve_the_lead(world):
    mount = world.mount()
    mount.lead = 3000
    images = h5py.File(write_hdf5(mount.path / "a.h5"))["images"]
    dataset = Own(9000, lambda _, i: (images[i % ROWS], images[(i + 1) % ROWS]))
    epoch(Subset(dataset, [8999, 17, 4020, 333]))
    mount.plans.clear()
    iterator = iter(DataLoader(dataset, 8))
    assert len(mount.plans[0].paths) == 3000
    del iterator
