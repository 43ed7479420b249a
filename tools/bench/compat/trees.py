"""The JPEG workload's images, laid out as each library expects them. Each tree is made once."""

from __future__ import annotations

import json
import os
import random
from pathlib import Path
from typing import Callable

from bench import data
from bench.compat.script import run_script
from bench.trial import JPEG_COUNT, Trial

# Enough for a batch of 64 after Lightning's split and Accelerate's skip.
LEAST_IMAGES = 160
# These pipelines take more CPU a sample, so fewer make an epoch of the same length.
FEWER_COUNT = 5000
BOX_COUNT = 3000
MASK_COUNT = 3000
TOKEN_MEBIBYTES = 300


def class_folders(trial: Trial) -> Path:
    return data.jpegs(trial.store, trial.scaled(JPEG_COUNT, LEAST_IMAGES))


def fewer_class_folders(trial: Trial) -> Path:
    return data.jpegs(trial.store, trial.scaled(FEWER_COUNT, LEAST_IMAGES))


def _derived(
    trial: Trial, name: str, count: int, folder: str, annotate: Callable[[Path, list[Path]], None]
) -> Path:
    """A tree with the images in the one `folder`, and whatever `annotate` adds for them."""
    count = trial.scaled(count, LEAST_IMAGES)

    def make(root: Path) -> None:
        originals = sorted(class_folders(trial).glob("*/*.jpg"), key=lambda path: path.name)
        images = [root / folder / original.name for original in originals[:count]]
        (root / folder).mkdir(parents=True)
        for original, image in zip(originals, images):
            os.link(original, image)
        annotate(root, images)

    return data.made_once(trial.store, f"{name}-{count}", make)


def boxes(trial: Trial) -> Path:
    """images/train/N.jpg and labels/train/N.txt, with 7 boxes an image on average, like COCO."""
    generator = random.Random(4)

    def box() -> str:
        centre = [generator.uniform(0.25, 0.75) for _ in range(2)]
        size = [generator.uniform(0.1, 0.5) for _ in range(2)]
        numbers = " ".join(f"{number:.6f}" for number in centre + size)
        return f"{generator.randrange(data.CLASSES)} {numbers}\n"

    def annotate(root: Path, images: list[Path]) -> None:
        (root / "labels/train").mkdir(parents=True)
        for image in images:
            text = "".join(box() for _ in range(generator.randint(1, 13)))
            (root / "labels/train" / f"{image.stem}.txt").write_text(text)
        names = json.dumps([f"class{number:02}" for number in range(data.CLASSES)])
        (root / "data.yaml").write_text(f"train: images/train\nnames: {names}\n")

    return _derived(trial, "boxes", BOX_COUNT, "images/train", annotate)


def masks(trial: Trial) -> Path:
    """images/N.jpg and masks/N.png."""
    generator = random.Random(5)

    def annotate(root: Path, images: list[Path]) -> None:
        from PIL import Image, ImageDraw

        (root / "masks").mkdir()
        half = data.JPEG_SIDE // 2
        for image in images:
            mask = Image.new("L", (data.JPEG_SIDE, data.JPEG_SIDE))
            corners = [generator.randrange(half) + start for start in (0, 0, half, half)]
            ImageDraw.Draw(mask).ellipse(corners, fill=255)
            mask.save(root / "masks" / f"{image.stem}.png")

    return _derived(trial, "masks", MASK_COUNT, "images", annotate)


def annotated(trial: Trial) -> Path:
    """train/N.jpg, and annotations/train.json in OpenMMLab's format."""

    def annotate(root: Path, images: list[Path]) -> None:
        records = [
            {"img_path": image.name, "img_label": number % data.CLASSES}
            for number, image in enumerate(images)
        ]
        document = {"metainfo": {"classes": list(range(data.CLASSES))}, "data_list": records}
        (root / "annotations").mkdir()
        (root / "annotations/train.json").write_text(json.dumps(document))

    return _derived(trial, "annotated", JPEG_COUNT, "train", annotate)


def arrow(trial: Trial) -> Path:
    """What save_to_disk makes of the class folders: Arrow files that hold the JPEGs."""
    images = class_folders(trial)

    def make(root: Path) -> None:
        run_script(trial, "save_arrow", images, root)

    return data.made_once(trial.store, f"{images.name}-in-arrow", make)


def tokens(trial: Trial) -> Path:
    """large.bin, whose random bytes stand for 16-bit tokens."""
    return data.large_file(trial.store, trial.scaled(TOKEN_MEBIBYTES)).parent
