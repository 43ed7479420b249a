"""`DIRECTORY SEED`: writes HDF5 files of random shapes, chunks, types and filters.

For a Python that has every filter.
"""

import random
import sys
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np

DATASETS = 40
NUMBERS = ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
COMPRESSORS = {
    "none": {},
    "gzip": {"compression": "gzip"},
    "lzf": {"compression": "lzf"},
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(),
    "blosc": hdf5plugin.Blosc(),
    "bitshuffle": hdf5plugin.Bitshuffle(),
}


def random_type(rng, depth=0):
    choice = rng.random()
    if choice < 0.1:
        return np.dtype(rng.choice(["S1", "S7", "V5", "?"]))
    if choice < 0.75 or depth == 2:
        return np.dtype(rng.choice("<>") + rng.choice(NUMBERS))
    formats, offsets, end = [], [], 0
    for _ in range(rng.randint(1, 3)):
        member = random_type(rng, depth + 1)
        formats.append(np.dtype((member, (2, 3))) if rng.random() < 0.3 else member)
        offsets.append(end + rng.choice([0, 0, 3]))
        end = offsets[-1] + formats[-1].itemsize
    names = [f"field {i}" for i in range(len(formats))]
    size = end + rng.choice([0, 5])
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def random_values(rng, shape, dtype):
    """Bytes of 0 and 1 are a valid value of every type, and compress."""
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(rng.getrandbits(32)).integers(0, 2, size, np.uint8)
    return data.view(dtype).reshape(shape)


def add_array(rng, file, name):
    shape = [rng.randint(1, 12) for _ in range(rng.randint(1, 4))]
    dtype, options = random_type(rng), {}
    if rng.random() < 0.85:
        compressor = rng.choice(list(COMPRESSORS))
        options = {
            **COMPRESSORS[compressor],
            "chunks": tuple(rng.randint(1 + size // 4, size) for size in shape),
            "maxshape": tuple(rng.choice([size, size, size + 7, None]) for size in shape),
            "shuffle": rng.random() < 0.4,
            "fletcher32": compressor != "bitshuffle" and rng.random() < 0.3,
        }
    if dtype.kind in "iuf" and rng.random() < 0.5:
        options["fillvalue"] = 7
    dataset = file.create_dataset(name, shape, dtype, **options)
    written = tuple(slice(rng.randrange(size) if rng.random() < 0.2 else 0, None) for size in shape)
    dataset[written] = random_values(rng, shape, dtype)[written]


def add_labelled(rng, group, options):
    """Rows of variable length, and their labels, behind one compressor."""
    rows = group.create_dataset("rows", (50,), h5py.vlen_dtype("u1"), chunks=(32,), **options)
    for row in rng.sample(range(50), 45):
        rows[row] = random_values(rng, [rng.choice([2, 30, 5000])], np.dtype("u1"))
    group.create_dataset("labels", data=np.arange(50) % 3, chunks=(32,), **options)


def main(directory, seed):
    rng = random.Random(seed)
    for libver, user_block in (("earliest", 0), (("v110", "v110"), 0), (("v108", "v110"), 1024)):
        path = directory / f"{rng.getrandbits(32)}.h5"
        with h5py.File(path, "w", libver=libver, userblock_size=user_block) as file:
            for number in range(DATASETS):
                add_array(rng, file, f"array-{number}")
            for name in ("gzip", "lzf") if user_block else ():
                add_labelled(rng, file.create_group(name), COMPRESSORS[name])
    with h5py.File(directory / "labels.h5", "w") as file:
        for name, options in COMPRESSORS.items():
            group = file.create_group(name)
            group["images"] = np.zeros((600, 1, 1), "u1")
            group.create_dataset("labels", data=np.arange(600) % 3, chunks=(500,), **options)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
