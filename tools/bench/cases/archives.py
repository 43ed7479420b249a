"""The JPEG workload's first epoch, from one remote archive."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Callable

from bench import containers
from bench.cases.training import mounted_figures, run_epoch, speed_rows, versus_local
from bench.process import Failure
from bench.results import MIB, Figures, Row
from bench.trial import Trial, load_into_page_cache

# Deflate saves JPEGs a few hundredths at most.
LEAST_ORIGIN_SHARE = 0.9


def with_index_in_hand(trial: Trial, pack: Callable[[Path, Path], Path]) -> Figures:
    files = trial.jpegs()
    archive = pack(trial.store, files.root)
    load_into_page_cache(archive.parent)
    relay = trial.http(archive.parent)
    cache = trial.scratch / "cache"
    first = trial.mount(relay.url + archive.name, "--cache-dir", cache)
    first.unmount()
    indexing_bytes = relay.counts().bytes_to_client
    for chunks in cache.glob("*/*.mdb"):
        chunks.unlink()

    mounted = trial.mount(relay.url + archive.name, "--cache-dir", cache)
    epoch = run_epoch(trial, mounted.path, follow=True)
    figures = mounted_figures(epoch, mounted, relay, files, earlier_bytes=indexing_bytes)
    if mounted.stats()["indexes_built"] > 0:
        raise Failure(f"the second mount of {archive} built its index again")
    if figures["origin_share"] < LEAST_ORIGIN_SHARE:
        raise Failure(f"only {figures['origin_share']:.0%} of the epoch's bytes crossed the link")
    return {**figures, "index_seconds": first.mount_seconds, "index_mib": indexing_bytes / MIB}


def archive_rows(name: str) -> list[Row]:
    return [
        *speed_rows(name, 0.95, f"epochfs from a {name}"),
        Row("  origin bytes over bytes read", f"{name}.origin_share", "{:.3f}x"),
        Row("  indexing, in an earlier mount", f"{name}.index_seconds", "{:.2f} s"),
        Row("  origin bytes for that", f"{name}.index_mib", "{:.1f} MiB"),
    ]


CASES = [
    versus_local(
        "archives",
        "First epoch from one archive, index in hand and no data cached, HTTP at 17 ms",
        {
            "tar": functools.partial(with_index_in_hand, pack=containers.tar_of),
            "zip": functools.partial(with_index_in_hand, pack=containers.zip_of),
        },
        [*archive_rows("tar"), *archive_rows("zip")],
    )
]
