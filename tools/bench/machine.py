"""The hardware and the versions that a benchmark's figures belong to."""

from __future__ import annotations

import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Callable

from bench import programs


def _first_line(find: Callable[[], object], *arguments: object) -> str:
    try:
        command = [str(word) for word in (find(), *arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except programs.Missing:
        return "not installed"
    if result.returncode != 0:
        return "unknown"
    return (result.stdout or result.stderr).partition("\n")[0]


def describe(store: Path) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    memory_gib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / (1 << 30)
    torch = "import torch, torchvision as v; print(torch.__version__, v.__version__)"

    def system(name: str, *arguments: object) -> str:
        return _first_line(lambda: programs.system_program(name), *arguments)

    return {
        "CPU": f"{cores} cores of {model[1] if model else platform.machine()}",
        "memory": f"{memory_gib:.0f} GiB",
        "load before the run": f"{os.getloadavg()[0]:.2f}",
        "kernel": platform.release(),
        "local filesystem": system("findmnt", "-no", "FSTYPE", "-T", store),
        "epochfs commit": system("git", "-C", programs.ROOT, "describe", "--always", "--dirty"),
        "libfuse": system("pkg-config", "--modversion", "fuse3"),
        "libcurl": system("pkg-config", "--modversion", "libcurl"),
        "Python": _first_line(programs.system_torch_python, "--version"),
        "torch, torchvision": _first_line(programs.system_torch_python, "-c", torch),
        "nginx": system("nginx", "-v"),
        "MinIO": _first_line(lambda: programs.conda_program("minio"), "--version"),
        "rclone": _first_line(lambda: programs.conda_program("rclone"), "version"),
    }
