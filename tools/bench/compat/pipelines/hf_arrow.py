"""Hugging Face datasets on Arrow files. It maps them, and writes a shuffle's order beside them."""

from __future__ import annotations

from datasets import load_from_disk

from bench.compat.pipelines.epoch import Epoch, run
from bench.compat.pipelines.hf_loop import train_on


def train(epoch: Epoch) -> None:
    dataset = load_from_disk(str(epoch.root)).shuffle(seed=epoch.seed)
    if not any(epoch.root.glob("cache-*.arrow")):
        raise SystemExit(f"the shuffle wrote no cache file in {epoch.root}")
    train_on(dataset, epoch)


if __name__ == "__main__":
    run(train, "datasets")
