"""Opens each HDF5 file of a directory, or with fsspec of a URL, for its shapes. Prints JSON."""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path
from typing import Any, Iterator

import fsspec
import h5py


def local_files(root: str) -> Iterator[Path]:
    yield from sorted(Path(root).glob("*.h5"))


def remote_files(filesystem: Any, root: str) -> Iterator[Any]:
    for url in sorted(filesystem.ls(root, detail=False)):
        if url.endswith(".h5"):
            with filesystem.open(url) as file:
                yield file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop early")
    arguments = parser.parse_args()
    if "://" in arguments.root:
        files = remote_files(fsspec.filesystem("http"), arguments.root)
    else:
        files = local_files(arguments.root)
    shapes = []
    started = time.monotonic()
    for each in files:
        with h5py.File(each, "r") as file:
            shapes.append({name: dataset.shape for name, dataset in file.items()})
        if time.monotonic() - started > arguments.seconds:
            break
    print(json.dumps({"seconds": time.monotonic() - started, "shapes": shapes}))


if __name__ == "__main__":
    main()
