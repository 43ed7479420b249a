"""Seeded files to serve, and ways to watch a mount."""

import os
import random
import signal
from contextlib import contextmanager

from bench.process import wait_until

KIB = 1 << 10
MIB = 1 << 20


def make_files(root, count, size, seed=0, directories=4):
    """Writes `count` files of random bytes. Returns their contents by path, shuffled."""
    rng = random.Random(seed)
    names = [f"class{number % directories}/{number:05}.bin" for number in range(count)]
    rng.shuffle(names)
    files = {name: rng.randbytes(size) for name in names}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return files


def read_plainly(path):
    """Reads as a C program does, without the ioctl by which Python gives its position away."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, MIB), b""))
    finally:
        os.close(descriptor)


def evict(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(descriptor)


def wait_for(mounted, field, least):
    wait_until(lambda: mounted.stats()[field] >= least, f"{field} to reach {least}")


def settle(mounted):
    """Waits until read-ahead has gone as far as it will, and returns the statistics."""
    history = []

    def steady():
        stats = mounted.stats()
        history.append([stats[f] for f in ("requests", "bytes_fetched", "bytes_pushed")])
        return len(history) >= 8 and history[-8] == history[-1]

    wait_until(steady, "read-ahead to rest")
    return mounted.stats()


@contextmanager
def frozen(process):
    """Stops a link or a daemon, which to its clients looks like a hang."""
    os.kill(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)
