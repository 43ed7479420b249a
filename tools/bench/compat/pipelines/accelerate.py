"""A loader rebuilt by Accelerate, and rebuilt again to resume a tenth of the way into the epoch."""

from __future__ import annotations

from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from bench.compat.pipelines.epoch import BATCH, WORKERS, Epoch, augmentation, run


def train(epoch: Epoch) -> None:
    set_seed(epoch.seed)
    accelerator = Accelerator(cpu=True)
    dataset = ImageFolder(epoch.root, augmentation())
    loader = DataLoader(dataset, batch_size=BATCH, shuffle=True, num_workers=WORKERS)
    loader = accelerator.prepare(loader)
    for images, labels in accelerator.skip_first_batches(loader, max(1, len(loader) // 10)):
        epoch.step(images, labels)


if __name__ == "__main__":
    run(train, "accelerate")
