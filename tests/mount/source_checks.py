"""What the tests of the network sources share."""

import os
import random
from pathlib import Path

from bench.watchdog import fuse_mounts

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).getrandbits(8 * size).to_bytes(size, "little")


def write_tree(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def read_tree(root):
    """Every file below `root`, having checked that its size is the length of its bytes."""
    files = {}
    for entry in list(os.scandir(root)):
        if entry.is_dir():
            files.update({f"{entry.name}/{k}": v for k, v in read_tree(entry.path).items()})
        else:
            size = entry.stat().st_size
            files[entry.name] = Path(entry.path).read_bytes()
            assert size == len(files[entry.name]), entry.path
    return files


def read_at(path, offset, length):
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), length, offset)


def refusal(cli, tmp_path, source, *options, env=None):
    """The one line with which mounting `source` fails."""
    point = tmp_path / "refused"
    point.mkdir(exist_ok=True)
    result = cli("mount", source, point, *options, env=env)
    assert result.returncode in (1, 2), result.stderr
    assert not fuse_mounts(point)
    lines = result.stderr.splitlines()
    assert len(lines) == 1 and "; " in lines[0], result.stderr
    return lines[0]
