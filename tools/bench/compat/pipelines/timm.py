"""timm's input pipeline, as its train.py builds it with --use-multi-epochs-loader."""

from __future__ import annotations

import torch
from timm.data import create_dataset, create_loader
from timm.utils import random_seed

from bench.compat.pipelines.epoch import BATCH, CROP, WORKERS, Epoch, run


def train(epoch: Epoch) -> None:
    random_seed(epoch.seed)
    dataset = create_dataset(
        "", root=str(epoch.root), split="train", is_training=True, batch_size=BATCH
    )
    loader = create_loader(
        dataset,
        input_size=(3, CROP, CROP),
        batch_size=BATCH,
        is_training=True,
        interpolation="random",
        num_workers=WORKERS,
        device=torch.device("cpu"),
        use_multi_epochs_loader=True,
    )
    for images, labels in loader:
        epoch.step(images, labels)


if __name__ == "__main__":
    run(train, "timm")
