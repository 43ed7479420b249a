"""The JPEG workload laid out as other datasets are, and arrays of the same size."""

from __future__ import annotations

import json
import os
import random
from pathlib import Path

from bench import data

ROW_SHAPE = (114, 114, 3)  # 39 KB, as the JPEGs are
SHARD_ROWS = 200
MASK_BLOCKS = 16


def annotated_jpegs(store: Path, count: int) -> Path:
    """The images in classes/*/ and again in images/, beside masks/, labels/ and two tables."""
    originals = data.jpegs(store, count)
    generator = random.Random(4)

    def make(root: Path) -> None:
        from PIL import Image

        for directory in ("images", "masks", "labels"):
            (root / directory).mkdir()
        table, images, annotations = ["id,folder,label\n"], [], []
        for path in sorted(originals.glob("*/*.jpg"), key=lambda path: path.name):
            folder, number = path.parent.name, int(path.stem)
            label = number % data.CLASSES
            (root / "classes" / folder).mkdir(parents=True, exist_ok=True)
            os.link(path, root / "classes" / folder / path.name)
            os.link(path, root / "images" / path.name)
            blocks = bytes(generator.choices(range(data.CLASSES), k=MASK_BLOCKS**2))
            mask = Image.frombytes("L", (MASK_BLOCKS, MASK_BLOCKS), blocks)
            mask.resize((data.JPEG_SIDE,) * 2, 0).save(root / f"masks/{path.stem}.png")
            (root / f"labels/{path.stem}.txt").write_text(f"{label} 0.5 0.5 0.25 0.25\n")
            table.append(f"{path.stem},{folder},{label}\n")
            # COCO's ids are neither dense nor in the order of its file names.
            image_id = generator.randrange(1000) * count + number
            images.append({"id": image_id, "file_name": path.name})
            annotations.append({"id": number, "image_id": image_id, "category_id": label})
        (root / "train.csv").write_text("".join(table))
        document = {"images": images, "annotations": annotations}
        (root / "annotations.json").write_text(json.dumps(document))

    return data.made_once(store, f"layouts-{count}", make)


def shards(form: str, store: Path, count: int) -> Path:
    """`count` samples in shards/. `form` is npy-rows, hdf5-rows or npy-windows."""

    def make(root: Path) -> None:
        import h5py
        import numpy as np

        (root / "shards").mkdir()
        generator = np.random.default_rng(5)
        for first in range(0, count, SHARD_ROWS):
            shape = (min(SHARD_ROWS, count - first), *ROW_SHAPE)
            rows = generator.integers(0, 256, shape, np.uint8)
            stem = root / f"shards/part-{first // SHARD_ROWS:03}"
            if form == "hdf5-rows":
                with h5py.File(f"{stem}.h5", "w") as file:
                    file["images"] = rows
            else:
                np.save(stem, np.concatenate(rows) if form == "npy-windows" else rows)

    return data.made_once(store, f"{form}-{count}", make)


def large_arrays(store: Path, count: int, mebibytes: int) -> Path:
    """.npy files of a row for each MiB, all hard links to one."""

    def make(root: Path) -> None:
        import numpy as np

        first = root / "00000.npy"
        np.save(first, np.random.default_rng(6).integers(0, 256, (mebibytes, 1 << 20), np.uint8))
        for number in range(1, count):
            os.link(first, root / f"{number:05}.npy")

    return data.made_once(store, f"arrays-{count}x{mebibytes}m", make)
