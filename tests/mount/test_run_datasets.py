"""`epochfs run` on datasets that are learned by example. tests/hook/ covers their many forms."""

import hashlib
import json
import subprocess
from pathlib import Path

import h5py
import numpy
import pytest
from bench import programs
from PIL import Image

SCRIPT = Path(__file__).with_name("datasets_script.py")
SAMPLES = 240
SHARD_ROWS = 20
# Without a plan no sample is ready. With one nearly all are, but a busy machine delays some.
LEAST_READY = 0.6 * SAMPLES


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    rng = numpy.random.default_rng(0)
    for name in ("images", "masks", "shards"):
        (root / name).mkdir()
    for number in range(SAMPLES):
        name = hashlib.sha256(b"%d" % number).hexdigest()[:12]
        image = Image.fromarray(rng.integers(256, size=(40, 40, 3), dtype="u1"))
        image.save(root / f"images/{name}.png")
        (root / f"masks/{name}.bin").write_bytes(rng.bytes(1000))
    for shard in range(SAMPLES // SHARD_ROWS):
        rows = rng.integers(256, size=(SHARD_ROWS, 70_000), dtype="u1")
        numpy.save(root / f"shards/{shard}.npy", rows)
        with h5py.File(root / f"shards/{shard}.h5", "w") as file:
            file["rows"] = rows
    return root


def read_ahead(mounted):
    stats = mounted.stats()
    assert (stats["plans"], stats["failed_reads"]) == (0, 0), stats
    return stats["samples_ready"]


def test_unknown_datasets_are_followed(cli, mount, nginx, origin, torch_python, tmp_path):
    url = nginx(origin).url
    kinds = ["pairs", "torchvision", "wrapped"]
    if torch_python == programs.system_torch_python():
        kinds += ["alone", "libc", "opencv", "shards", "hdf5shards", "spawn"]
    else:
        kinds += ["forkserver"]
    mounts = {kind: mount(url, "--prefetch", "plan", "--cache-size", "0") for kind in kinds}
    local = [torch_python, SCRIPT, tmp_path / "local-calls", *(f"{k}={origin}" for k in kinds)]
    remote = [torch_python, SCRIPT, tmp_path / "calls", *(f"{k}={mounts[k].path}" for k in kinds)]

    with subprocess.Popen(local, stdout=subprocess.PIPE) as reference:
        result = cli("run", "--verbose", "--", *remote, check=True)
        expected = json.load(reference.stdout)

    # The same samples and random draws, from just as many calls of __getitem__.
    assert json.loads(result.stdout) == expected
    assert [calls for _, _, calls in expected] == [SAMPLES] * len(kinds)
    assert "cannot follow" not in result.stderr
    assert "files of Pairs: learned by example" in result.stderr
    for kind, mounted in mounts.items():
        assert read_ahead(mounted) >= LEAST_READY * (2 if kind == "pairs" else 1), kind


def test_what_follows_no_rule_is_kept_for_the_next_run(cli, mount, nginx, origin, tmp_path):
    url, cache = nginx(origin).url, tmp_path / "cache"
    command = [programs.system_torch_python(), SCRIPT, tmp_path / "calls"]
    counts = []
    for _ in range(2):
        mounted = mount(url, "--prefetch", "plan", "--cache-dir", cache, at=tmp_path / "data")
        result = cli("run", "--", *command, f"ruleless={mounted.path}", check=True)
        assert result.stderr.count("register_resolver") == 1
        counts.append(read_ahead(mounted))
        mounted.unmount()
    assert counts[0] < SAMPLES // 4 and counts[1] >= LEAST_READY, counts
    (kept,) = cache.glob("epochfs-reads-v1-u*/*")
    assert (kept.stat().st_mode & 0o777, kept.parent.stat().st_mode & 0o777) == (0o600, 0o700)
