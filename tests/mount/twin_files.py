"""Writes HDF5 files that reach the corners of chunk indexes and of object headers."""

import ctypes
import random

import h5py
import numpy as np
from h5py import h5d, h5f, h5p, h5s, h5t

DONT_FILTER_PARTIAL_CHUNKS = 2


def counted(*shape, dtype="i4"):
    return np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)


def create_with(file, name, data, settings, maxshape=None):
    space = h5s.create_simple(data.shape, maxshape)
    dataset = h5d.create(file.id, name.encode(), h5t.py_create(data.dtype), space, settings)
    dataset.write(h5s.ALL, h5s.ALL, data)


def chunk_settings(*chunks):
    settings = h5p.create(h5p.DATASET_CREATE)
    settings.set_chunk(chunks)
    return settings


def write_field_cases(file):
    for name, maxshape in {"wide": (8, 8), "second": (3, None), "both": (None, None)}.items():
        file.create_dataset(name, data=counted(3, 3), chunks=(2, 2), maxshape=maxshape)
    file.create_dataset("middle", data=counted(3, 4, 5), chunks=(2, 1, 2), maxshape=(7, None, 9))
    settings = chunk_settings(4)
    settings.set_shuffle()
    set_options = ctypes.CDLL(h5p.__file__).H5Pset_chunk_opts
    assert set_options(ctypes.c_int64(settings.id), DONT_FILTER_PARTIAL_CHUNKS) == 0
    create_with(file, "raw edge", counted(10), settings)
    settings = chunk_settings(2, 2)
    settings.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    create_with(file, "implicit", counted(3, 3), settings, (5, 7))
    settings = chunk_settings(4)
    settings.set_fill_value(np.array(7, "i4"))
    settings.set_fill_time(h5d.FILL_TIME_NEVER)
    h5d.create(file.id, b"never filled", h5t.STD_I32LE, h5s.create_simple((10,)), settings)
    file["never filled"][:4] = 1
    file.create_dataset("unwritten", (5, 3), "f4", chunks=(2, 2), fillvalue=2.5)
    file.create_dataset("empty", (0, 3), "f4", maxshape=(None, 3))
    file.create_dataset("scaled", data=counted(50, 7), scaleoffset=0, compression="lzf")


def write_deep_indexes(file, rng):
    """Trees of three levels, and arrays with pages or groups of blocks."""
    for name, maxshape in {"fixed": (100, 50), "grows": (100, None), "tree": (None, None)}.items():
        options = {"chunks": (1, 1), "maxshape": maxshape, "shuffle": rng.random() < 0.5}
        file.create_dataset(name, data=counted(100, 50, dtype="i2"), **options)


def write_resized(file, rng, name):
    """Chunks come and go in any order, which splits and merges the nodes of a tree."""
    dataset = file.create_dataset(name, (1, 1), "i2", chunks=(1, 2), maxshape=(None, None))
    for _ in range(8):
        dataset.resize((rng.randint(1, 40), rng.randint(1, 40)))
        box = tuple(slice(*sorted(rng.sample(range(size + 1), 2))) for size in dataset.shape)
        dataset[box] = rng.randrange(1000)
        file.flush()


def write_structure(file):
    group = file.create_group("ordered", track_order=True)
    for name in "zebra", "apple", "mango":
        dataset = group.create_dataset(name, data=counted(6, 4), chunks=(4, 3), track_order=True)
        for number in range(3 if name == "zebra" else 20, 0, -1):
            dataset.attrs[f"key {number}"] = counted(number * 30, dtype=">u2")
    file["same"], file["soft"] = dataset, h5py.SoftLink("/ordered/apple")
    group["up"] = file["/"]
    scale = file.create_dataset("scale", data=counted(6), compression="gzip")
    scale.make_scale("rows")
    dataset.dims[0].attach_scale(scale)
    file.create_dataset(
        "references", data=[scale.ref, group.ref], dtype=h5py.ref_dtype, chunks=(1,)
    )
    file.attrs["region"] = dataset.regionref[1:3, 2:]
    file["type"] = np.dtype([("number", "u4"), ("text", h5py.string_dtype())])
    records = file.create_dataset("records", (5,), file["type"], chunks=(2,), compression="gzip")
    records[3] = (4, "four")
    texts = file.create_dataset("texts", (9,), h5py.string_dtype(), chunks=(2,), fillvalue="none")
    texts[:3] = ["a", "", "long " * 2000]


def create_with_narrow_addresses(path):
    settings = h5p.create(h5p.FILE_CREATE)
    settings.set_sizes(4, 4)
    return h5py.File(h5f.create(bytes(path), fcpl=settings))


def write_corners(directory, seed):
    rng = random.Random(seed)
    for libver, user_block in ("earliest", 512), ("latest", 2048):
        path = directory / f"{libver}.h5"
        with h5py.File(path, "w", libver=libver, userblock_size=user_block) as file:
            write_field_cases(file)
            write_deep_indexes(file, rng)
            write_structure(file)
            for number in range(6):
                write_resized(file, rng, f"resized {number}")
    with create_with_narrow_addresses(directory / "narrow.h5") as file:
        write_field_cases(file)
    with h5py.File(directory / "prefixed.h5", "w") as file:
        write_field_cases(file)
    path = directory / "prefixed.h5"
    path.write_bytes(b"put before it afterwards".ljust(1024) + path.read_bytes())


def write_virtual(file, name, *sources, rows=4):
    """Each source, a file and a dataset, gives `rows` rows of three. One more row is unmapped."""
    layout = h5py.VirtualLayout((rows * len(sources) + 1, 3), "i4")
    for number, source in enumerate(sources):
        part = h5py.VirtualSource(*source, shape=(rows, 3))
        layout[number * rows : (number + 1) * rows] = part[:rows]
    file.create_virtual_dataset(name, layout, fillvalue=-1)


def write_numbered_virtual(file, name, *patterns):
    """Blocks of four rows, by turns from each pattern's files, for as long as there are any."""
    settings = h5p.create(h5p.DATASET_CREATE)
    space = h5s.create_simple((0, 3), (h5s.UNLIMITED, 3))
    for number, pattern in enumerate(patterns):
        stride = (4 * len(patterns), 1)
        space.select_hyperslab((4 * number, 0), (h5s.UNLIMITED, 1), stride, (4, 3))
        settings.set_virtual(space, pattern.encode(), b"data", h5s.create_simple((4, 3)))
    h5d.create(file.id, name.encode(), h5t.STD_I32LE, space, settings)
