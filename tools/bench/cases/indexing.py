"""What it costs to find out what is in HDF5 files: many files, and many chunks."""

from __future__ import annotations

import functools
import time
from pathlib import Path

from bench import containers, programs
from bench.cases.training import NONE
from bench.link import Link
from bench.process import Failure
from bench.results import MIB, Case, Figures, Row, at_least, at_most
from bench.trial import Trial, load_into_page_cache

SCRIPT = programs.ROOT / "tools/bench/scripts/hdf5_shapes.py"
FILE_COUNT = 1000
IMAGES_EACH = 500
# Each file costs the same, so both are stopped early and credited with their speed so far.
EPOCHFS_SECONDS = 10
FSSPEC_SECONDS = 4
FEW_CHUNKS = 100_000
MANY_CHUNKS = 1_000_000
LIBVERS = {"earliest": "h5py's default format", "latest": "libver latest"}


def serve_shards(trial: Trial) -> Link:
    load_into_page_cache(containers.images_hdf5(trial.store, IMAGES_EACH).parent)
    return trial.http(containers.hdf5_shards(trial.store, trial.scaled(FILE_COUNT), IMAGES_EACH))


def open_each(trial: Trial, root: object, relay: Link, limit_seconds: float) -> Figures:
    command = [programs.system_torch_python(), SCRIPT, root, "--seconds", limit_seconds]
    result = trial.json_of(command)
    expected = {"images": [IMAGES_EACH, *containers.IMAGE_SHAPE], "labels": [IMAGES_EACH]}
    files = len(result["shapes"])
    if files == 0 or any(shapes != expected for shapes in result["shapes"]):
        raise Failure(f"the files under {root} do not have the shapes {expected}")
    return {
        "files": files,
        "speed": files / result["seconds"],
        "kib": relay.counts().bytes_to_client / files / 1024,
    }


def shapes(trial: Trial) -> Figures:
    relay = serve_shards(trial)
    mounted = trial.mount(relay.url, "--flat-hdf5")
    figures = open_each(trial, mounted, relay, EPOCHFS_SECONDS)
    return {**figures, "decoded": mounted.stats()["bytes_decoded"]}


def shapes_fsspec(trial: Trial) -> Figures:
    relay = serve_shards(trial)
    trial.settle()
    return open_each(trial, relay.url, relay, FSSPEC_SECONDS)


def read_last_row(trial: Trial, relay: Link, path: Path, count: int) -> Figures:
    """The row needs the dataset's whole chunk table, which a mount alone does not make."""
    mounted = trial.mount(relay.url + path.name)
    started = time.monotonic()
    row = (mounted / f"rows/{count - 1}.npy").read_bytes()
    seconds = mounted.mount_seconds + time.monotonic() - started
    if not row.endswith(containers.small_chunk(count - 1)):
        raise Failure(f"the last row of {path} is wrong")
    figures = {
        "seconds": seconds,
        "built": mounted.stats()["indexes_built"],
        "peak_rss_mib": mounted.daemon.memory_bytes("VmHWM") / MIB,
    }
    mounted.unmount()
    return figures


def index_chunks(trial: Trial, full_count: int, libver: str) -> Figures:
    count = trial.scaled(full_count)
    path = containers.many_chunks(trial.store, count, libver)
    load_into_page_cache(path.parent)
    relay = trial.http(path.parent)
    first = read_last_row(trial, relay, path, count)
    fetched_mib = relay.counts().bytes_to_client / MIB
    again = read_last_row(trial, relay, path, count)
    return {
        **first,
        "us_each": first["seconds"] * 1e6 / count,
        "fetched_mib": fetched_mib,
        "remount_seconds": again["seconds"],
        "rebuilt": again["built"],
    }


def chunk_rows(libver: str) -> list[Row]:
    few, many = f"few-{libver}", f"many-{libver}"
    growth = "  time a chunk, over that of 100,000"
    return [
        Row(f"{LIBVERS[libver]}: a million chunks", f"{many}.seconds", "{:.1f} s", at_most(30)),
        Row("  100,000 chunks", f"{few}.seconds", "{:.2f} s"),
        Row(growth, f"{many}.us_each", "{:.2f}x", at_most(1.5), f"{few}.us_each"),
        Row("  origin bytes", f"{many}.fetched_mib", "{:.0f} MiB"),
        Row("  daemon peak RSS", f"{many}.peak_rss_mib", "{:.0f} MiB"),
        Row("  after a remount", f"{many}.remount_seconds", "{:.2f} s"),
        Row("  indexes built again", f"{many}.rebuilt", "{:.0f}", NONE),
    ]


CASES = [
    Case(
        "hdf5-shapes",
        "Opening 1,000 HDF5 files in turn for their shapes, --flat-hdf5, HTTP at 17 ms",
        {"shapes": shapes, "fsspec": shapes_fsspec},
        [
            Row("h5py with fsspec, files/s", "fsspec.speed", "{:.1f}"),
            Row(f"  files opened (stopped at {FSSPEC_SECONDS} s)", "fsspec.files", "{:.0f}"),
            Row("  origin bytes a file", "fsspec.kib", "{:,.0f} KiB"),
            Row("epochfs, files/s", "shapes.speed", "{:.1f}"),
            Row(f"  files opened (stopped at {EPOCHFS_SECONDS} s)", "shapes.files", "{:.0f}"),
            Row("  origin bytes a file", "shapes.kib", "{:,.0f} KiB"),
            Row("  bytes decoded", "shapes.decoded", "{:,.0f}", NONE),
            Row("epochfs over fsspec", "shapes.speed", "{:.1f}x", at_least(5), "fsspec.speed"),
        ],
    ),
    Case(
        "hdf5-chunks",
        "Mounting an HDF5 file of many chunks and reading its last row, HTTP at 17 ms",
        {
            f"{size}-{libver}": functools.partial(index_chunks, full_count=count, libver=libver)
            for libver in LIBVERS
            for size, count in (("few", FEW_CHUNKS), ("many", MANY_CHUNKS))
        },
        [row for libver in LIBVERS for row in chunk_rows(libver)],
    ),
]
