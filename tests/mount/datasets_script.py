"""datasets_script.py CALLS KIND=DIRECTORY...: shuffled epochs over datasets of a script's own.

For each it prints a digest of the samples, and how often __getitem__ ran in any process, which it
counts in the file CALLS. It says no word to any mount.
"""

import ctypes
import hashlib
import json
import os
import random
import sys

import h5py
import numpy
import torch
import torchvision
from torch.utils.data import DataLoader, Dataset, random_split

SAMPLES = 240
SHARD_ROWS = 20


def name_of(number):
    return hashlib.sha256(b"%d" % number).hexdigest()[:12]


def contents(path):
    with open(path, "rb") as file:
        return file.read()


class Paths(Dataset):
    def __init__(self, root):
        self.root, self.calls = root, sys.argv[1]
        self.names = [name_of(number) for number in range(SAMPLES)]

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        with open(self.calls, "ab") as calls:
            calls.write(b".")
        return hashlib.sha256(self.read(index)).hexdigest(), random.random()

    def image(self, index):
        return f"{self.root}/images/{self.names[index]}.png"

    def read(self, index):
        return contents(self.image(index))


class Pairs(Paths):
    def read(self, index):
        return super().read(index) + contents(f"{self.root}/masks/{self.names[index]}.bin")


class Torchvision(Paths):
    def read(self, index):
        return torchvision.io.read_file(self.image(index)).numpy().tobytes()


class OpenCV(Paths):
    def read(self, index):
        import cv2

        return cv2.imread(self.image(index)).tobytes()


class Libc(Paths):
    def read(self, index):
        with open(
            ctypes.CDLL(None).open(os.fsencode(self.image(index)), os.O_RDONLY), "rb"
        ) as file:
            return file.read()


class Ruleless(Paths):
    def image(self, index):
        return f"{self.root}/images/{name_of(pow(7, index + 1, SAMPLES + 1) - 1)}.png"


class Shards(Paths):
    def read(self, index):
        shard, row = divmod(index, SHARD_ROWS)
        return numpy.load(f"{self.root}/shards/{shard}.npy", mmap_mode="r")[row].tobytes()


class Hdf5Shards(Paths):
    def read(self, index):
        with h5py.File(f"{self.root}/shards/{index // SHARD_ROWS}.h5") as file:
            return file["rows"][index % SHARD_ROWS].tobytes()


class Wrapper(Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


def epochs(kind, root):
    options = {"batch_size": 16, "shuffle": True, "num_workers": 2}
    dataset = KINDS.get(kind, Paths)(root)
    if kind == "alone":
        options["num_workers"] = 0
    elif kind in ("spawn", "forkserver"):
        options.update(num_workers=1, multiprocessing_context=kind, persistent_workers=True)
    elif kind == "wrapped":
        dataset = Wrapper(random_split(Wrapper(dataset), [SAMPLES, 0])[0])
    loader = DataLoader(dataset, **options)
    return [(names, draws.tolist()) for names, draws in loader]


KINDS = {
    kind.__name__.lower(): kind
    for kind in (Pairs, Torchvision, OpenCV, Libc, Ruleless, Shards, Hdf5Shards)
}


def main(calls, arguments):
    torch.manual_seed(0)
    random.seed(0)
    outcomes = []
    for kind, root in (argument.split("=", 1) for argument in arguments):
        with open(calls, "wb"):
            digest = hashlib.sha256(repr(epochs(kind, root)).encode()).hexdigest()
        outcomes.append([kind, digest, os.path.getsize(calls)])
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
