"""Samplers of the script's own on a real mount. tests/hook/ covers each kind."""

import os
import subprocess
from pathlib import Path

from bench import programs
from bench.process import wait_until

HERE = Path(__file__).resolve().parent
KINDS = ("custom", "endless", "iterable", "learned")
FILES = 600
# By the pause no kind can have read more than this: six batches, and what two workers have in hand.
READ_BY_THE_PAUSE = 230


def test_each_kind_is_read_ahead_and_reads_the_same(epochfs, mount, nginx, tmp_path):
    root = tmp_path / "data"
    for kind in KINDS:
        for number in range(FILES):
            path = root / kind / f"c{number % 2}" / f"{number}.x"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{kind} {number}")
    server = nginx(root)
    mounted = mount(server.url, "--prefetch", "plan")
    script = [programs.system_torch_python(), HERE / "samplers_script.py"]
    options = dict(text=True, env={**os.environ, "PYTHONPATH": str(HERE.parent / "hook/in_torch")})
    local = subprocess.check_output([*script, root], stdin=subprocess.DEVNULL, **options).split()

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [epochfs, "run", "--verbose", "--", *script, mounted.path]
    with subprocess.Popen(command, bufsize=1, **pipes, **options) as process:
        for kind, digest in zip(KINDS, local[1::2]):
            earlier = len(server.data_requests())

            def fetched(earlier=earlier):
                return len(server.data_requests()) - earlier

            assert process.stdout.readline() == f"{kind}\n"
            wait_until(lambda: fetched() > READ_BY_THE_PAUSE + 40, f"read-ahead of {kind}", 20)
            assert mounted.stats()["plans"] == (2 if kind in ("iterable", "learned") else 1)
            process.stdin.write("\n")
            assert process.stdout.readline() == f"{digest}\n"
            assert fetched() <= FILES
            wait_until(lambda: mounted.stats()["plans"] == 0, f"the plans of {kind} to close", 20)
            process.stdin.write("\n")
        messages = process.communicate()[1]
    assert process.returncode == 0 and "cannot" not in messages, messages
    for name in ("Sliced", "Repeat", "Drawing", "OwnPaths"):
        assert f"order of {name}: a forked copy runs ahead" in messages
