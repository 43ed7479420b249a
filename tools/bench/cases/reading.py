"""A reader in C, where no Python hides what a file costs."""

from __future__ import annotations

import statistics
import time
from functools import partial
from pathlib import Path

from bench import data
from bench.mount import Mount
from bench.results import MIB, Case, Figures, Row, at_most
from bench.trial import SMALL_CACHE, Trial, load_into_page_cache

PACE = ("-r", 1000)
HOT_FILES = 4000
HOT_SIZES_KB = (3, 39)
HOT_PASSES = 5
EPOCHS = (1, 2, 3)


def wait_for_rest(mounted: Mount) -> None:
    earlier = None
    while (pushed := mounted.stats()["bytes_pushed"]) != earlier:
        earlier = pushed
        time.sleep(0.25)


def hot_path(size_kb: int, trial: Trial) -> Figures:
    """Each pass plans the files, reads them once, reads them again, and drops them."""
    count = trial.scaled(HOT_FILES)
    files = load_into_page_cache(data.random_files(trial.store, count, size_kb * 1000))
    order = trial.shuffled_list(files)
    mounted = trial.mount(trial.http(files.root).url)

    def mean_us(root: Path) -> float:
        return trial.read(root, order, files)["mean_us"]

    passes = []
    for _ in range(HOT_PASSES):
        trial.epochfs("plan", mounted, order)
        wait_for_rest(mounted)
        roots = (files.root, mounted.path, files.root, mounted.path)
        passes.append([mean_us(root) for root in roots])
        trial.read(mounted.path, order, files, "-d")
    names = ("local_first_us", "planned_us", "local_us", "again_us")
    return dict(zip(names, map(statistics.median, zip(*passes))))


def hot_path_rows(size_kb: int) -> list[Row]:
    rows = []
    for case, mounted, local in [
        ("planned", "planned_us", "local_first_us"),
        ("read before", "again_us", "local_us"),
    ]:
        ours, theirs = f"hot-{size_kb}.{mounted}", f"hot-{size_kb}.{local}"
        rows += [
            Row(f"{size_kb} KB {case}, mean over local", ours, "{:.2f}x", at_most(1.5), theirs),
            Row("  epochfs", ours, "{:.1f} us"),
            Row("  local", theirs, "{:.1f} us"),
        ]
    return rows


def paced_local(trial: Trial) -> Figures:
    files = trial.jpegs()
    trial.settle()
    return trial.read(files.root, trial.shuffled_list(files), files, *PACE)


def paced(trial: Trial) -> Figures:
    """Files leave the page cache once read, as they would if the dataset did not fit in RAM."""
    files = trial.jpegs()
    relay = trial.http(files.root)
    mounted = trial.mount(relay.url, *SMALL_CACHE)
    figures = {}
    for epoch in EPOCHS:
        order = trial.shuffled_list(files, epoch)
        before = relay.counts().bytes_to_client
        trial.epochfs("plan", mounted, order)
        result = trial.read(mounted.path, order, files, *PACE, "-d")
        figures[f"stalled_{epoch}"] = result["stalled_share"]
        figures[f"origin_{epoch}"] = (relay.counts().bytes_to_client - before) / files.total_bytes
    return {
        **figures,
        "lead_mib": mounted.stats()["peak_lead_bytes"] / MIB,
        "cpu_us": mounted.daemon.cpu_seconds() * 1e6 / len(files.names) / len(EPOCHS),
        "peak_rss_mib": mounted.daemon.memory_bytes("VmHWM") / MIB,
        "anonymous_mib": mounted.daemon.memory_bytes("RssAnon") / MIB,
    }


def paced_rows(epoch: int) -> list[Row]:
    return [
        Row(f"epoch {epoch}, time stalled", f"paced.stalled_{epoch}", "{:.1%}", at_most(0.05)),
        Row("  origin bytes over bytes read", f"paced.origin_{epoch}", "{:.3f}x"),
    ]


CASES = [
    Case(
        "hot-path",
        "open, read and close from C, against the local page cache",
        {f"hot-{size_kb}": partial(hot_path, size_kb) for size_kb in HOT_SIZES_KB},
        [row for size_kb in HOT_SIZES_KB for row in hot_path_rows(size_kb)],
    ),
    Case(
        "paced",
        f"`plan` and a C reader at 1,000 files/s, HTTP at 17 ms, {' '.join(SMALL_CACHE)}",
        {"paced-local": paced_local, "paced": paced},
        [
            Row("local disk, time stalled", "paced-local.stalled_share", "{:.1%}"),
            *(row for epoch in EPOCHS for row in paced_rows(epoch)),
            Row("peak lead, by epochfs stats", "paced.lead_mib", "{:.1f} MiB"),
            Row("daemon CPU a file", "paced.cpu_us", "{:.0f} us"),
            Row("daemon peak RSS", "paced.peak_rss_mib", "{:.0f} MiB"),
            Row("daemon RssAnon at the end", "paced.anonymous_mib", "{:.0f} MiB"),
        ],
    ),
]
