"""An epoch over a Hugging Face dataset of images, transformed as they are read."""

from __future__ import annotations

from typing import Any

from torch.utils.data import DataLoader

from bench.compat.pipelines.epoch import BATCH, WORKERS, Epoch, augmentation


def train_on(dataset: Any, epoch: Epoch) -> None:
    augment = augmentation()

    def transform(rows: dict[str, Any]) -> dict[str, Any]:
        pixels = [augment(image.convert("RGB")) for image in rows["image"]]
        return {"pixel_values": pixels, "label": rows["label"]}

    dataset = dataset.with_transform(transform)
    for batch in DataLoader(dataset, batch_size=BATCH, shuffle=True, num_workers=WORKERS):
        epoch.step(batch["pixel_values"], batch["label"])
