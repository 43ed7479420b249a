"""Datasets of image files, in the shapes that training code gives them.

Those named after a library are look-alikes: they hold their records as it does.
"""

from __future__ import annotations

import copy
import csv
import json
import os
import pickle
import random
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Callable

import numpy as np
import torch
from common import Sample, augment, load
from jpeg_epoch import CROP
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset, random_split
from torchvision import datasets, io, transforms

SCAN_THREADS = 8


def read_table(root: str) -> list[dict[str, str]]:
    with open(os.path.join(root, "train.csv"), newline="") as file:
        return list(csv.DictReader(file))


class PathList(Dataset):
    def __init__(self, root: str) -> None:
        self.paths = sorted(Path(root, "classes").glob("*/*.jpg"))

    def __len__(self) -> int:
        return len(self.paths)

    def image(self, path: Path) -> Any:
        return augment(load(path))

    def __getitem__(self, index: int) -> Sample:
        path = self.paths[index]
        return self.image(path), int(path.parent.name[-2:])


class OpenCVImages(PathList):
    def image(self, path: Path) -> Any:
        import cv2

        pixels = cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)
        top, left = (random.randrange(side - CROP) for side in pixels.shape[:2])
        return transforms.functional.to_tensor(pixels[top : top + CROP, left : left + CROP])


class TorchvisionImages(PathList):
    crop = transforms.RandomCrop(CROP)

    def image(self, path: Path) -> Any:
        return self.crop(io.read_image(str(path))) / 255


class Mosaic(PathList):
    """Every other sample, on average, takes three of its quarters from random images."""

    def image(self, path: Path) -> Any:
        image = augment(load(path))
        if random.random() < 0.5:
            half = CROP // 2
            for top, left in ((0, half), (half, 0), (half, half)):
                tile = augment(load(random.choice(self.paths)))
                image[:, top : top + half, left : left + half] = tile[:, :half, :half]
        return image


class PandasTable(Dataset):
    def __init__(self, root: str) -> None:
        import pandas as pd

        self.root = root
        self.table = pd.read_csv(os.path.join(root, "train.csv"))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> Sample:
        row = self.table.iloc[index]
        path = f"{self.root}/classes/{row['folder']}/{row['id']:06d}.jpg"
        return augment(load(path)), row["label"]


class CsvTable(Dataset):
    def __init__(self, root: str) -> None:
        self.directory = os.path.join(root, "classes")
        self.rows = read_table(root)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Sample:
        row = self.rows[index]
        path = os.path.join(self.directory, row["folder"], row["id"] + ".jpg")
        return augment(load(path)), int(row["label"])


class ImagesAndMasks(Dataset):
    def __init__(self, root: str) -> None:
        self.root = root
        self.names = sorted(name[:-4] for name in os.listdir(os.path.join(root, "images")))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Sample:
        image = load(os.path.join(self.root, "images", self.names[index] + ".jpg"))
        mask = Image.open(os.path.join(self.root, "masks", self.names[index] + ".png"))
        return augment(image), torch.from_numpy(np.array(mask)[::32, ::32])


def coco(root: str) -> Any:
    return datasets.CocoDetection(
        os.path.join(root, "images"),
        os.path.join(root, "annotations.json"),
        transform=augment,
        target_transform=lambda annotations: annotations[0]["category_id"],
    )


class Transformed(Dataset):
    def __init__(self, inner: Any, transform: Callable[[Any], Any]) -> None:
        self.inner = inner
        self.transform = transform

    def __len__(self) -> int:
        return len(self.inner)

    def __getitem__(self, index: int) -> Sample:
        image, label = self.inner[index]
        return self.transform(image), label


def wrappers(root: str) -> Any:
    folder = datasets.ImageFolder(os.path.join(root, "classes"))
    parts = random_split(folder, [len(folder) // 3, len(folder) - len(folder) // 3])
    joined = ConcatDataset([Transformed(part, augment) for part in parts])
    return Transformed(Subset(joined, torch.randperm(len(joined)).tolist()), torch.neg)


def serialise(records: list[dict[str, Any]]) -> tuple[Any, Any]:
    """One buffer of pickles, and where each ends."""
    pickles = [np.frombuffer(pickle.dumps(record, protocol=4), np.uint8) for record in records]
    return np.concatenate(pickles), np.cumsum([len(each) for each in pickles])


class MMEngineLike(Dataset):
    def __init__(self, root: str) -> None:
        self.serialize_data = self._fully_initialized = True
        self.data_list: list[dict[str, Any]] = []
        self.data_bytes, self.data_address = serialise(
            [
                {"img_path": f"{root}/images/{row['id']}.jpg", "gt_label": int(row["label"])}
                for row in read_table(root)
            ]
        )

    def __len__(self) -> int:
        return len(self.data_address)

    def get_data_info(self, index: int) -> Any:
        start = self.data_address[index - 1] if index else 0
        return pickle.loads(self.data_bytes[start : self.data_address[index]])

    def __getitem__(self, index: int) -> Sample:
        info = self.get_data_info(index)
        return augment(load(info["img_path"])), info["gt_label"]


class _TorchSerializedList:
    def __init__(self, records: list[dict[str, Any]]) -> None:
        self._lst, self._addr = map(torch.from_numpy, serialise(records))

    def __len__(self) -> int:
        return len(self._addr)

    def __getitem__(self, index: int) -> Any:
        start = int(self._addr[index - 1]) if index else 0
        return pickle.loads(self._lst[start : int(self._addr[index])].numpy())


class DatasetFromList(Dataset):
    def __init__(self, records: list[dict[str, Any]]) -> None:
        self._lst = _TorchSerializedList(records)
        self._copy = True

    def __len__(self) -> int:
        return len(self._lst)

    def __getitem__(self, index: int) -> Any:
        return copy.deepcopy(self._lst[index]) if self._copy else self._lst[index]


class MapDataset(Dataset):
    def __init__(self, dataset: Any, function: Callable[[Any], Sample]) -> None:
        self._dataset = dataset
        self._map_func = function

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Sample:
        return self._map_func(self._dataset[int(index)])


def detectron2_like(root: str) -> Any:
    with open(os.path.join(root, "annotations.json")) as file:
        images = json.load(file)["images"]
    records = [
        {"file_name": f"{root}/images/{image['file_name']}", "image_id": image["id"]}
        for image in images
    ]
    return MapDataset(
        DatasetFromList(records),
        lambda record: (augment(load(record["file_name"])), record["image_id"]),
    )


class ComputedNames(Dataset):
    """No table holds its paths, so it needs a resolver."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.count = len(os.listdir(os.path.join(root, "images")))

    def __len__(self) -> int:
        return self.count

    def path(self, index: int) -> str:
        return f"{self.root}/images/{index * 8191 % self.count:06}.jpg"

    def __getitem__(self, index: int) -> Sample:
        return augment(load(self.path(index))), index


def with_resolver(root: str) -> Any:
    try:
        import epochfs
    except ImportError:
        pass
    else:
        epochfs.register_resolver(ComputedNames, ComputedNames.path)
    return ComputedNames(root)


def verify(path: Path) -> int:
    """Checks an image's header and end, and returns the class in its label file."""
    with Image.open(path) as image:
        image.verify()
    with path.open("rb") as file:
        file.seek(-2, os.SEEK_END)
        if file.read() != b"\xff\xd9":
            raise ValueError(f"{path} is cut short")
    return int((path.parents[1] / "labels" / f"{path.stem}.txt").read_text().split()[0])


class Verified(Dataset):
    """Checks every image and label before training, as Ultralytics does."""

    def __init__(self, root: str) -> None:
        self.paths = sorted(Path(root, "images").iterdir())
        with ThreadPool(SCAN_THREADS) as pool:
            self.labels = list(pool.imap(verify, self.paths))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Sample:
        return augment(load(self.paths[index])), self.labels[index]
