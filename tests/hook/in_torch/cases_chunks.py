"""Rows of chunked datasets in plain HDF5 files."""

import itertools
import math
import random
from unittest import mock

import h5py
import numpy
from epochfs_hook.sight import chunk_index
from rows import Own, epoch, planned, second_epoch
from torch.utils.data import Subset


def _dataset(mount, name, shape, chunks, file_options=None, **options):
    values = numpy.random.default_rng(0).integers(1 << 30, size=shape)
    with h5py.File(mount.path / name, "w", **(file_options or {})) as file:
        file.create_dataset("a/b", data=values, chunks=chunks, **options)
    return h5py.File(mount.path / name)["a/b"]


def _expect_chunks(mount, dataset, rows):
    """Reading rows of different bands in turn names the stored bytes of those bands alone."""
    epoch(Subset(dataset, rows), shuffle=False)
    height, *widths = dataset.chunks
    across = [range(0, size, width) for size, width in zip(dataset.shape[1:], widths)]
    named = b"".join(planned(mount))
    for row in rows:
        corners = itertools.product([row // height * height], *across)
        chunks = [dataset.id.read_direct_chunk(corner)[1] for corner in corners]
        size = sum(map(len, chunks))
        assert all(chunk in named[:size] for chunk in chunks), row
        named = named[size:]
    assert not named


def random_chunked_datasets(world):
    mount = world.mount()
    for seed in range(16):
        rng = random.Random(seed)
        shape = (rng.randint(20, 60), *(rng.randint(1, 7) for _ in range(rng.randrange(3))))
        chunks = tuple(rng.randint(min(2, size), min(size, 6)) for size in shape)
        dataset = _dataset(
            mount,
            f"{seed}.h5",
            shape,
            chunks,
            {"libver": ("earliest", "latest")[seed % 2], "userblock_size": seed % 3 * 512},
            compression=rng.choice([None, "gzip", "lzf"]),
            maxshape=rng.choice([None, (None, *shape[1:]), (None,) * len(shape)]),
        )
        try:
            _expect_chunks(mount, dataset, rng.sample(range(0, shape[0], chunks[0]), 3))
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
    world.expect_message("--flat-hdf5", "once for all workers")


def a_deep_index_is_read_without_the_library(world):
    mount = world.mount()
    dataset = _dataset(mount, "a.h5", (9000, 2), (1, 2))
    with mock.patch.object(chunk_index, "_ask_library", side_effect=AssertionError):
        _expect_chunks(mount, dataset, [8999, 0, 4097, 63])
    with mock.patch.object(chunk_index, "MAX_CHUNKS", 8999):
        epoch(Subset(dataset.file["a/b"], [0]))
    world.expect_message("/a/b cannot be listed quickly")


def one_chunk_or_none(world):
    mount = world.mount()
    for version in ("earliest", "latest"):
        _expect_chunks(mount, _dataset(mount, version, (9, 4), (9, 4), {"libver": version}), [5])
    with h5py.File(mount.path / "unwritten", "w", userblock_size=512) as file:
        file.create_dataset("chunked", (20, 9), "u1", chunks=(2, 9))
        file.create_dataset("contiguous", (20, 9), "u1")
    mount.plans.clear()
    for dataset in h5py.File(mount.path / "unwritten").values():
        epoch(dataset)
    assert not mount.plans


def queries_that_are_wrong_or_slow_are_not_made(world):
    mount = world.mount()
    latest = {"libver": "latest"}
    epoch(_dataset(mount, "wrong.h5", (2, 3), (1, 1), latest, maxshape=(2, None)))
    assert not mount.plans
    many = _dataset(mount, "many.h5", (chunk_index.MAX_QUADRATIC_CHUNKS + 1,), (1,), latest)
    if hasattr(many.id, "chunk_iter"):
        _expect_chunks(mount, many, [1000, 3])
    else:
        epoch(Subset(many, [0]))
        assert not mount.plans
    world.expect_message("cannot be listed quickly", "--flat-hdf5")


def chunks_are_not_named_again_soon(world):
    mount = world.mount()
    samples = 2500
    for width, times in (512, math.ceil(samples / 1024)), (8, 1):
        dataset = _dataset(mount, f"{width}.h5", (20, width), (10, width))
        second_epoch(mount, Own(samples, lambda d, i: d.array[i % 20], array=dataset))
        ranges = mount.plans[-1].ranges
        assert len(set(ranges)) == 2 and len(ranges) == 2 * times
