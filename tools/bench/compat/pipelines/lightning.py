"""A Lightning Trainer with its defaults: a sanity check, an epoch of training, then validation."""

from __future__ import annotations

from typing import Any

import lightning
import torch
import torch._dynamo  # The first optimizer would import it, on the clock.
from torch.utils.data import DataLoader, random_split
from torchvision.datasets import ImageFolder

from bench.compat.pipelines.epoch import BATCH, WORKERS, Epoch, augmentation, run


class Model(lightning.LightningModule):  # type: ignore[misc]
    """Real, but so small that the simulated step is all that it costs."""

    def __init__(self, epoch: Epoch, classes: int) -> None:
        super().__init__()
        self.simulate = epoch.step
        self.linear = torch.nn.Linear(3, classes)

    def training_step(self, batch: Any) -> Any:
        images, labels = batch
        self.simulate(images, labels)
        return torch.nn.functional.cross_entropy(self.linear(images[:, :, 0, 0]), labels)

    def validation_step(self, batch: Any) -> None:
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), lr=0.01)


def train(epoch: Epoch) -> None:
    lightning.seed_everything(epoch.seed, workers=True)
    images = ImageFolder(epoch.root, augmentation())
    training, validation = random_split(images, [0.9, 0.1])
    lightning.Trainer(max_epochs=1, accelerator="cpu").fit(
        Model(epoch, len(images.classes)),
        DataLoader(training, batch_size=BATCH, shuffle=True, num_workers=WORKERS),
        DataLoader(validation, batch_size=BATCH, num_workers=WORKERS),
    )


if __name__ == "__main__":
    run(train, "lightning")
