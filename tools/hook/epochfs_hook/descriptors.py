"""Tells whether a descriptor is still the hook's.

A script may close all that it has, and the same numbers then go to files of its own.
"""

from __future__ import annotations

import os
from typing import Tuple

Identity = Tuple[int, int]  # device, inode


def identity_of(descriptor: int) -> Identity:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


def size_of(file: int | str, identity: Identity) -> int | None:
    """None if it is closed, or is another file by now."""
    try:
        status = os.stat(file)
    except OSError as error:
        if error.errno is None:  # not from the kernel: a signal handler's TimeoutError
            raise
        return None
    return status.st_size if (status.st_dev, status.st_ino) == identity else None


def close(descriptor: int, identity: Identity) -> None:
    if size_of(descriptor, identity) is not None:
        os.close(descriptor)
