"""Trains a small classifier on a directory that holds one folder of images for each class."""

from __future__ import annotations

import argparse
import hashlib
import math
import time
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, random_split
from torchvision import datasets, transforms

SIDE = 28


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory; a tenth of it is held out for testing")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="cut training short, and testing likewise"
    )
    return parser.parse_args()


def make_model(classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 4, stride=2, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 64, 4, stride=2, padding=1),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * (SIDE // 4) ** 2, classes),
    )


def train(model: nn.Module, loader: DataLoader[Any], epochs: int, deadline: float) -> int:
    """Returns the number of samples seen."""
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    samples = 0
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            samples += len(labels)
            if time.monotonic() > deadline:
                return samples
    return samples


def test(model: nn.Module, loader: DataLoader[Any], deadline: float) -> tuple[int, int]:
    """Returns the numbers of samples that were classified rightly, and that were seen."""
    model.eval()
    right = samples = 0
    with torch.no_grad():
        for images, labels in loader:
            right += int((model(images).argmax(1) == labels).sum())
            samples += len(labels)
            if time.monotonic() > deadline:
                break
    return right, samples


def main() -> None:
    arguments = parse_arguments()
    torch.manual_seed(arguments.seed)
    started = time.monotonic()

    steps = [transforms.Grayscale(), transforms.Resize((SIDE, SIDE)), transforms.ToTensor()]
    images = datasets.ImageFolder(arguments.data, transforms.Compose(steps))
    held_out = math.ceil(len(images) / 10)
    train_set, test_set = random_split(images, [len(images) - held_out, held_out])
    loading = {"batch_size": arguments.batch_size, "num_workers": arguments.workers}
    model = make_model(len(images.classes))

    loader = DataLoader(train_set, shuffle=True, **loading)
    samples = train(model, loader, arguments.epochs, started + arguments.seconds)
    seconds = time.monotonic() - started
    print(f"trained on {samples} samples in {seconds:.1f} s: {samples / seconds:.0f} samples/s")

    loader = DataLoader(test_set, **loading)
    right, samples = test(model, loader, time.monotonic() + arguments.seconds)
    print(f"test accuracy {right / samples:.1%} on {samples} samples")

    weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
    print(f"weights {hashlib.sha256(weights).hexdigest()[:12]}")


if __name__ == "__main__":
    main()
