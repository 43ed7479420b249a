"""Hugging Face datasets on class folders. Its table of paths goes to its own cache."""

from __future__ import annotations

from datasets import load_dataset

from bench.compat.pipelines.epoch import Epoch, run
from bench.compat.pipelines.hf_loop import train_on


def train(epoch: Epoch) -> None:
    train_on(load_dataset("imagefolder", data_dir=str(epoch.root), split="train"), epoch)


if __name__ == "__main__":
    run(train, "datasets")
