"""`epochfs run` with real PyTorch on real mounts. tests/hook/ covers each sampler and dataset."""

import json
import random
import subprocess
from pathlib import Path

import pytest
from bench import programs
from bench.process import wait_until
from PIL import Image

SCRIPT = Path(__file__).resolve().parents[1] / "hook/train_script.py"
FILES = 320
FILE_BYTES = 54 + 16 * 16 * 3

# Takes one batch, which is all that a loader without workers reads, and then waits.
PAUSING_SCRIPT = """
import sys, torch, torchvision
dataset = torchvision.datasets.ImageFolder(sys.argv[1], loader=lambda path: open(path, "rb").read())
order = torch.utils.data.RandomSampler(dataset, num_samples=100)
batches = iter(torch.utils.data.DataLoader(dataset, 50, sampler=order))
next(batches)
print("paused", flush=True)
sys.stdin.readline()
next(batches)
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    rng = random.Random(0)
    for number in range(FILES):
        path = root / f"class {number % 4}" / f"{number}.bmp"
        path.parent.mkdir(exist_ok=True)
        Image.frombytes("RGB", (16, 16), rng.randbytes(16 * 16 * 3)).save(path)
        assert path.stat().st_size == FILE_BYTES
    return root


def train_locally(python, scenario, *roots):
    command = [python, SCRIPT, scenario, *roots]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def complaints(result):
    return [line for line in result.stderr.splitlines() if line.startswith("epochfs: cannot")]


def test_samples_arrive_before_they_are_read(epochfs, mount, nginx, images, torch_python):
    server = nginx(images)
    mounted = mount(server.url)
    command = [epochfs, "run", "--", torch_python, "-c", PAUSING_SCRIPT, mounted.path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as script:
        assert script.stdout.readline() == "paused\n"
        wait_until(lambda: mounted.stats()["bytes_fetched"] >= 100 * FILE_BYTES, "read-ahead", 20)
        assert mounted.stats()["plans"] == 1
        script.communicate("\n")
    assert script.returncode == 0
    stats = mounted.stats()
    assert stats["samples_ready"] >= 50
    assert stats["samples_ready"] + stats["samples_late"] == 100
    assert (stats["plans"], stats["bytes_fetched_unread"]) == (0, 0)
    assert len(server.data_requests()) == 100


def test_training_is_identical_and_fetches_only_what_it_reads(
    cli, mount, nginx, link, images, torch_python, tmp_path
):
    servers = [nginx(images), nginx(images)]
    first = mount(link(servers[0], rtt_ms=5).url, at=tmp_path / "with space")
    second = mount(servers[1].url)
    (tmp_path / "alias").symlink_to(second.path)
    roots = [first.path, images, "alias"]

    result = cli("run", "--", torch_python, SCRIPT, "split", *roots, cwd=tmp_path, check=True)

    assert json.loads(result.stdout) == train_locally(torch_python, "split", *[images] * 3)
    assert complaints(result) == []
    for mounted, server in zip((first, second), servers):
        stats = mounted.stats()
        fetched = len(server.data_requests())
        assert FILES / 2 < fetched < FILES * 3 / 4  # the script reads five eighths
        assert stats["samples_ready"] + stats["samples_late"] == 2 * fetched
        assert stats["samples_ready"] >= fetched
        assert (stats["plans"], stats["bytes_fetched_unread"], stats["failed_reads"]) == (0, 0, 0)


def test_a_custom_sampler_trains_the_same(cli, mount, images, torch_python):
    mounted = mount(images)
    result = cli("run", "--", torch_python, SCRIPT, "custom", mounted.path, check=True)
    assert json.loads(result.stdout) == train_locally(torch_python, "custom", images)
    assert complaints(result) == []


def test_a_mount_that_ignores_plans_is_named(cli, mount, images):
    mounted = mount(images, "--prefetch", "off")
    python = programs.system_torch_python()
    result = cli("run", "--", python, "-c", PAUSING_SCRIPT, mounted.path, check=True)
    (complaint,) = complaints(result)
    assert f"{mounted.path} ignores plans" in complaint
