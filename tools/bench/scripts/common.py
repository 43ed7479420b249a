"""What the kinds of dataset and sampler share: the JPEG workload's transform and loader."""

from __future__ import annotations

from typing import Any, Iterable, Tuple

from jpeg_epoch import BATCH, CROP, WORKERS
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

Sample = Tuple[Any, Any]
Batches = Iterable[Sample]

augment = transforms.Compose(
    [transforms.RandomCrop(CROP), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
)


def load(path: object) -> Any:
    return Image.open(path).convert("RGB")


def shuffled(dataset: object) -> Any:
    return DataLoader(dataset, batch_size=BATCH, shuffle=True, num_workers=WORKERS)
