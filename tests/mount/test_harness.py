"""The watchdog, the demo and the benchmark, at a size that checks their working and not speed."""

import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from bench import programs
from bench.mount import mount
from bench.process import Failure, alive, wait_until
from bench.watchdog import fuse_mounts


@pytest.fixture
def temporary():
    """Shorter than tmp_path, since PyTorch's workers make sockets in it."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory).resolve()


@pytest.fixture
def harness(epochfs, tmp_path, temporary):
    """Starts `python -m MODULE` with its datasets under tmp_path."""
    programs.system_torch_python()
    programs.system_program("nginx")
    env = {**os.environ, "PYTHONPATH": programs.ROOT / "tools", "TMPDIR": temporary}

    def start(module, arguments):
        command = [sys.executable, "-m", module, "--data", tmp_path / "data", *arguments.split()]
        return subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    return start


def test_the_watchdog_frees_the_reader_of_a_hung_mount(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/file").write_text("text")
    mounting = mount(tmp_path / "source", tmp_path / "mount", watchdog_seconds=3)
    with pytest.raises(Failure, match="watchdog"), mounting as mounted:
        os.kill(mounted.pid, signal.SIGSTOP)
        with pytest.raises(OSError) as caught:
            (mounted / "file").read_text()
    assert caught.value.errno in (errno.ECONNABORTED, errno.ENOTCONN)
    assert not alive(mounted.pid)
    assert not fuse_mounts(tmp_path)


def test_the_demo_trains_three_ways(harness, temporary):
    with harness("bench.demo", "--images 500 --seconds 0.1") as demo:
        table = [line.split() for line in demo.stdout if "%" in line]
    assert demo.returncode == 0
    local, cut_short, predicted = table
    assert local[-5] == predicted[-5] == "450"
    assert local[-2:] == predicted[-2:] != cut_short[-2:]
    assert not list(temporary.iterdir())


def test_an_interrupted_demo_leaves_nothing(harness, temporary):
    with harness("bench.demo", "--images 500 --seconds 60") as demo:
        wait_until(lambda: fuse_mounts(temporary), "the demo to mount", 60)
        children = Path(f"/proc/{demo.pid}/task/{demo.pid}/children").read_text().split()
        demo.send_signal(signal.SIGINT)
        assert demo.wait(30) == 128 + signal.SIGINT
    assert len(children) >= 3  # nginx, the link and the daemon
    wait_until(lambda: not any(map(alive, children)), "the demo's processes to end")
    assert not fuse_mounts(temporary)
    assert not list(temporary.iterdir())


def test_the_benchmark_measures_every_row_of_its_cases(harness, tmp_path):
    for name in ("minio", "rclone"):
        programs.conda_program(name)
    cases = "small-cache hot-path paced warm million"
    with harness("bench", f"{cases} --scale 0.01 --repeats 1 --json out.json") as benchmark:
        report = benchmark.stdout.read()
    assert benchmark.returncode == 0, report
    result = json.loads((tmp_path / "out.json").read_text())
    assert {row["case"] for row in result["rows"]} == set(cases.split())
    assert all(len(row["values"]) == 1 for row in result["rows"])
    assert result["rounds"]["small"]["1"]["samples"] == 80
    assert result["rounds"]["small"]["1"]["origin_share"] >= 1
    assert result["rounds"]["million"]["1"]["files"] == 10_000
