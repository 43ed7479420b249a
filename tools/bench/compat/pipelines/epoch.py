"""What the scripts share: their arguments, the clock, and the simulated accelerator."""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import platform
import time
from pathlib import Path
from typing import Any, Callable

import torch
import torchvision
import xxhash
from torchvision import transforms

BATCH = 64
WORKERS = 2
STEP_SECONDS = 0.064
CROP = 64


class Epoch:
    """Its clock starts when it is made, and stops with the last step."""

    def __init__(self, root: Path, seed: int) -> None:
        self.root = root
        self.seed = seed
        self._digest = xxhash.xxh3_128()
        self._samples = 0
        self._arrivals: list[float] = []
        self._started = self._ended = time.monotonic()

    def step(self, *tensors: torch.Tensor, seconds: float = STEP_SECONDS) -> None:
        """Digests a batch, and sleeps for the rest of the step. The first tensor is the input."""
        arrived = time.monotonic()
        self._arrivals.append(arrived)
        self._samples += len(tensors[0])
        for tensor in tensors:
            self._digest.update(tensor.contiguous().numpy())
        time.sleep(max(0, arrived + seconds - time.monotonic()))
        self._ended = time.monotonic()

    def result(self) -> dict[str, object]:
        return {
            "samples": self._samples,
            "seconds": self._ended - self._started,
            "first_seconds": self._arrivals[0] - self._started,
            "digest": self._digest.hexdigest(),
        }


def augmentation() -> Any:
    """The usual ImageNet recipe, for the libraries that leave transforms to torchvision."""
    crop, flip = transforms.RandomResizedCrop(CROP), transforms.RandomHorizontalFlip()
    return transforms.Compose([crop, flip, transforms.ToTensor()])


def run(train: Callable[[Epoch], None], library: str) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("root", type=Path)
    parser.add_argument("result", type=Path, help="gets JSON; the libraries print to stdout")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    versions = {
        "library": f"{library} {importlib.metadata.version(library)}",
        "python": f"Python {platform.python_version()}",
        "torch": f"{torch.__version__} {torchvision.__version__}",
    }
    # Work that a real accelerator would do must not keep threads spinning beside the workers.
    torch.set_num_threads(1)
    torch.manual_seed(arguments.seed)
    epoch = Epoch(arguments.root, arguments.seed)
    train(epoch)
    arguments.result.write_text(json.dumps({**epoch.result(), **versions}))
