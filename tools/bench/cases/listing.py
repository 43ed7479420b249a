"""Walking a tree of a million files."""

from __future__ import annotations

import os
import time
from pathlib import Path

from bench import data
from bench.process import Failure
from bench.results import Case, Figures, Row, at_most
from bench.trial import Trial

DIRECTORIES = 1000
FILES_EACH = 1000


def count_files(root: Path) -> int:
    """With os.walk, as ImageFolder does."""

    def fail(error: OSError) -> None:
        raise error

    return sum(len(files) for _, _, files in os.walk(root, onerror=fail))


def million(trial: Trial) -> Figures:
    root = data.wide_tree(trial.store, trial.scaled(DIRECTORIES), FILES_EACH)
    # nginx stats every entry. With their inodes in memory, the origin's disk is not what is timed.
    expected = len([file.stat().st_size for path in root.iterdir() for file in os.scandir(path)])
    mounted = trial.mount(trial.http(root).url)
    started = time.monotonic()
    found = count_files(mounted.path)
    seconds = mounted.mount_seconds + time.monotonic() - started
    if found != expected:
        raise Failure(f"the mount lists {found} files, not {expected}")
    return {
        "files": found,
        "seconds": seconds,
        "heap_bytes": mounted.stats()["heap_bytes"] / found,
        "anonymous_bytes": mounted.daemon.memory_bytes("RssAnon") / found,
    }


CASES = [
    Case(
        "million",
        "A million files in 1,000 directories, from nginx at 17 ms",
        {"million": million},
        [
            Row("files listed", "million.files", "{:,.0f}"),
            Row("mount and os.walk", "million.seconds", "{:.1f} s", at_most(15)),
            Row("heap a file, by epochfs stats", "million.heap_bytes", "{:.0f} B", at_most(200)),
            Row("RssAnon a file", "million.anonymous_bytes", "{:.0f} B"),
        ],
    )
]
