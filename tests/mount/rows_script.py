"""rows_script.py KIND=PATH...: one shuffled epoch over each, in plain PyTorch, with no word to any
mount. Prints how many samples it saw and a digest of them."""

import hashlib
import json
import sys

import h5py
import numpy
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets, transforms


class Faces(Dataset):
    def __init__(self, path):
        self.path, self.file = path, None
        with h5py.File(path, "r") as file:
            self.size = len(file["images"])

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if self.file is None:
            self.file = h5py.File(self.path, "r")
        return self.file["images"][index], self.file["labels"][index]


class Mapped(Dataset):
    def __init__(self, directory):
        self.images = numpy.load(f"{directory}/images.npy", mmap_mode="r")
        self.labels = numpy.load(f"{directory}/labels.npy", mmap_mode="r")

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.images[index].copy(), self.labels[index]


def folder(root):
    return datasets.ImageFolder(root, transforms.PILToTensor())


def main(arguments):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    outcomes = []
    for kind, path in (argument.split("=", 1) for argument in arguments):
        dataset = {"h5py": Faces, "memmap": Mapped, "folder": folder}[kind](path)
        digest, samples = hashlib.sha256(), 0
        for images, labels in DataLoader(dataset, 8, shuffle=True, num_workers=2):
            digest.update(images.numpy().tobytes() + labels.numpy().tobytes())
            samples += len(labels)
        outcomes.append([samples, digest.hexdigest()])
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1:])
