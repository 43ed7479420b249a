"""Datasets for the demo and the benchmark. Each is made once and kept."""

from __future__ import annotations

import gzip
import io
import os
import random
import shutil
import struct
import sys
from pathlib import Path
from typing import Callable

from bench import programs

# Part of every name, so that a change to a generator cannot meet an older generator's files.
VERSION = 1
CLASSES = 10
JPEG_SIDE = 256
JPEG_QUALITY = 88
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
FASHION_CLASSES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"


def made_once(store: Path, name: str, make: Callable[[Path], None]) -> Path:
    """The directory that `make` fills. An interrupted attempt is never taken for a whole one."""
    path = store / f"{name}-v{VERSION}"
    if not path.exists():
        print(f"Making {path}", file=sys.stderr)
        partial = path.with_name(path.name + ".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        make(partial)
        partial.rename(path)
    return path


def files_of(root: Path) -> list[str]:
    """Relative paths, sorted."""
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())


def _write_classes(root: Path, count: int, suffix: str, body: Callable[[], bytes]) -> None:
    for number in range(count):
        directory = root / f"class{number % CLASSES:02}"
        directory.mkdir(exist_ok=True)
        (directory / f"{number:06}{suffix}").write_bytes(body())


def _jpeg(generator: random.Random) -> bytes:
    """Blotches of colour under grain, mixed so that the files average 39 KB."""
    from PIL import Image

    def noise(side: int) -> Image.Image:
        image = Image.frombytes("RGB", (side, side), generator.randbytes(3 * side * side))
        return image.resize((JPEG_SIDE, JPEG_SIDE))

    output = io.BytesIO()
    image = Image.blend(noise(16), noise(JPEG_SIDE), generator.uniform(0.3, 0.5))
    image.save(output, "JPEG", quality=JPEG_QUALITY)
    return output.getvalue()


def jpegs(store: Path, count: int) -> Path:
    generator = random.Random(1)

    def make(root: Path) -> None:
        _write_classes(root, count, ".jpg", lambda: _jpeg(generator))

    return made_once(store, f"jpegs-{count}", make)


def random_files(store: Path, count: int, size_bytes: int) -> Path:
    generator = random.Random(2)

    def make(root: Path) -> None:
        _write_classes(root, count, ".bin", lambda: generator.randbytes(size_bytes))

    return made_once(store, f"random-{count}x{size_bytes}", make)


def large_file(store: Path, mebibytes: int) -> Path:
    """A file that does not compress, alone in its directory."""
    generator = random.Random(3)

    def make(root: Path) -> None:
        with (root / "large.bin").open("wb") as file:
            for _ in range(mebibytes):
                file.write(generator.randbytes(1 << 20))

    return made_once(store, f"large-{mebibytes}m", make) / "large.bin"


def wide_tree(store: Path, directories: int, files_each: int) -> Path:
    """Distinct names as long as ImageNet's. Hard links keep a million of them cheap."""

    def make(root: Path) -> None:
        originals: list[str] = []
        for directory in (f"n{number:08}" for number in range(directories)):
            (root / directory).mkdir()
            for number in range(files_each):
                path = f"{root}/{directory}/{directory}_{number:05}.JPEG"
                if number < len(originals):
                    os.link(originals[number], path)
                else:
                    Path(path).write_bytes(bytes(1000 + number))
                    originals.append(path)

    return made_once(store, f"tree-{directories}x{files_each}", make)


def fashion_mnist(store: Path, count: int) -> Path:
    """The first `count` training images of Zalando's Fashion-MNIST as PNGs, a folder a class."""

    def make(root: Path) -> None:
        from PIL import Image

        if not FASHION_MNIST.exists():
            raise programs.Missing("dataset-fashion-mnist is not installed; run `make deps`")
        labels = gzip.decompress((FASHION_MNIST / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
        folders = [root / name for name in FASHION_CLASSES.split()]
        for folder in folders:
            folder.mkdir()
        with gzip.open(FASHION_MNIST / "train-images-idx3-ubyte.gz") as pixels:
            _, _, rows, columns = struct.unpack(">4I", pixels.read(16))
            for number, label in enumerate(labels[:count]):
                image = Image.frombytes("L", (columns, rows), pixels.read(rows * columns))
                image.save(folders[label] / f"{number:05}.png", compress_level=1)

    return made_once(store, f"fashion-mnist-{count}", make)
