"""`epochfs.follow()`, with real PyTorch and no launcher."""

import subprocess

import pytest
from bench import programs
from mount.samples import make_files, wait_for

FILES, FILE_BYTES = 40, 1000

SCRIPT = """
import sys
root, hook, when = sys.argv[1:]
sys.path.append(hook)
import epochfs
if when == "before":
    epochfs.follow()
import torch, torchvision
epochfs.follow()
files = torchvision.datasets.DatasetFolder(root, lambda p: len(open(p, "rb").read()), (".bin",))
batches = iter(torch.utils.data.DataLoader(files, 4, shuffle=True))
print(int(next(batches)[0].sum()), flush=True)
sys.stdin.readline()
"""


@pytest.mark.parametrize("when", ["before", "after"])
def test_following_begins_before_or_after_torch_is_imported(when, epochfs, mount, tmp_path):
    make_files(tmp_path / "origin", FILES, FILE_BYTES)
    mounted = mount(tmp_path / "origin", "--prefetch", "plan")
    command = [programs.system_torch_python(), "-c", SCRIPT, mounted, epochfs.parent / "hook", when]
    pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
    with subprocess.Popen(command, text=True, **pipes) as script:
        assert script.stdout.readline() == f"{4 * FILE_BYTES}\n", script.communicate("\n")
        wait_for(mounted, "bytes_fetched", FILES * FILE_BYTES)
        assert mounted.stats()["plans"] == 1
        assert "epochfs" not in script.communicate("\n")[1]
    assert script.returncode == 0
