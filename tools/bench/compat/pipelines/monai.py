"""MONAI's dictionary pipeline for 2D segmentation: an image and a mask for each sample."""

from __future__ import annotations

from monai import transforms
from monai.data import DataLoader, Dataset
from monai.utils import set_determinism

from bench.compat.pipelines.epoch import CROP, WORKERS, Epoch, run

KEYS = ["image", "mask"]
BATCH = 16
STEP_SECONDS = 0.048


def train(epoch: Epoch) -> None:
    set_determinism(epoch.seed)
    images = sorted(map(str, epoch.root.glob("images/*.jpg")))
    masks = sorted(map(str, epoch.root.glob("masks/*.png")))
    steps = [
        transforms.LoadImaged(KEYS),
        transforms.EnsureChannelFirstd(KEYS),
        transforms.ScaleIntensityd(KEYS),
        transforms.RandSpatialCropd(KEYS, roi_size=(CROP, CROP)),
        transforms.RandRotate90d(KEYS, prob=0.5),
    ]
    records = [{"image": image, "mask": mask} for image, mask in zip(images, masks)]
    dataset = Dataset(records, transforms.Compose(steps))
    for batch in DataLoader(dataset, batch_size=BATCH, shuffle=True, num_workers=WORKERS):
        epoch.step(batch["image"], batch["mask"], seconds=STEP_SECONDS)


if __name__ == "__main__":
    run(train, "monai")
