"""mmengine's dataset and loader, built from a config for a loop that counts iterations."""

from __future__ import annotations

import itertools
from typing import Any

import cv2
import numpy
import torch
from mmengine import fileio
from mmengine.dataset import BaseDataset
from mmengine.runner import Runner, set_random_seed

from bench.compat.pipelines.epoch import BATCH, CROP, WORKERS, Epoch, run


def load_and_crop(record: dict[str, Any]) -> dict[str, Any]:
    """Stands in for the transforms of mmcv, which also read through mmengine's fileio."""
    encoded = numpy.frombuffer(fileio.get(record["img_path"]), numpy.uint8)
    image = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    top, left = (numpy.random.randint(side - CROP + 1) for side in image.shape[:2])
    crop = image[top : top + CROP, left : left + CROP].transpose(2, 0, 1)
    return {"inputs": torch.from_numpy(crop.copy()), "label": record["img_label"]}


def train(epoch: Epoch) -> None:
    set_random_seed(epoch.seed)
    config = {
        "batch_size": BATCH,
        "num_workers": WORKERS,
        "persistent_workers": True,
        "sampler": {"type": "InfiniteSampler", "shuffle": True},
        "collate_fn": {"type": "default_collate"},
        "dataset": {
            "type": BaseDataset,
            "data_root": str(epoch.root),
            "ann_file": "annotations/train.json",
            "data_prefix": {"img_path": "train/"},
            "pipeline": [load_and_crop],
        },
    }
    loader = Runner.build_dataloader(config, seed=epoch.seed)
    for batch in itertools.islice(loader, len(loader)):
        epoch.step(batch["inputs"], batch["label"])


if __name__ == "__main__":
    run(train, "mmengine")
