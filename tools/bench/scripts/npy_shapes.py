"""Asks each .npy file of a directory for its shape, in listing order. Prints JSON."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import numpy as np


def main() -> None:
    started = time.monotonic()
    rows = 0
    for path in sorted(Path(sys.argv[1]).iterdir()):
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, _ = np.lib.format.read_array_header_1_0(file)
        rows += shape[0]
    print(json.dumps({"rows": rows, "seconds": time.monotonic() - started}))


if __name__ == "__main__":
    main()
