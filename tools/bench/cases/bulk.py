"""Moving many bytes from MinIO, against rclone."""

from __future__ import annotations

import shutil
import time
from pathlib import Path

from bench import data, programs, rclone
from bench.process import Failure, output_of
from bench.results import MIB, Case, Figures, Row, at_least
from bench.trial import Bucket, Trial

LARGE_MIB = 1024
RCLONE_CAT_NOTE = "rclone's best settings for cat"
RCLONE_CAT_SETTINGS = [
    "--vfs-read-chunk-size 0 --buffer-size 128M",
    "--vfs-read-chunk-size 0 --buffer-size 128M --direct-io",
    "--vfs-read-chunk-size 0 --buffer-size 0 --direct-io",
    "--vfs-read-chunk-streams 4 --vfs-read-chunk-size 32M --direct-io",
    "--vfs-read-chunk-streams 8 --vfs-read-chunk-size 16M --buffer-size 0 --direct-io",
    "--vfs-read-chunk-streams 16 --vfs-read-chunk-size 4M",
    "--vfs-cache-mode full --vfs-read-chunk-streams 8 --vfs-read-chunk-size 16M",
]


def check_delivered(bucket: Bucket, expected_bytes: int) -> None:
    """A contestant that returns before the bytes have crossed the link has not done the job."""
    delivered = bucket.link.counts().bytes_to_client
    if delivered < expected_bytes:
        raise Failure(f"only {delivered} of {expected_bytes} bytes had crossed the link")


def warm(trial: Trial) -> Figures:
    """Mounting and committing the cache are on the clock, as rclone's start and end are."""
    files = trial.jpegs()
    bucket = trial.bucket(files.root)
    mounted = trial.mount(f"s3://{bucket.name}", env=bucket.epochfs_env)
    started = time.monotonic()
    trial.epochfs("warm", mounted)
    check_delivered(bucket, files.total_bytes)
    mounted.unmount()
    return {"seconds": mounted.mount_seconds + time.monotonic() - started}


def copy_rclone(trial: Trial) -> Figures:
    files = trial.jpegs()
    bucket = trial.bucket(files.root)
    command = [programs.conda_program("rclone"), "copy", "--transfers", 64]
    trial.settle()
    started = time.monotonic()
    output_of([*command, f"origin:{bucket.name}", trial.scratch / "copy"], bucket.rclone_env)
    seconds = time.monotonic() - started
    check_delivered(bucket, files.total_bytes)
    return {"seconds": seconds}


def cat_speed(path: Path, original: Path) -> float:
    started = time.monotonic()
    output_of(["sh", "-c", 'exec cat "$1" >/dev/null', "sh", path])
    return original.stat().st_size / MIB / (time.monotonic() - started)


def cat(trial: Trial, *options: str) -> Figures:
    original = data.large_file(trial.store, trial.scaled(LARGE_MIB))
    bucket = trial.bucket(original.parent)
    mounted = trial.mount(f"s3://{bucket.name}", *options, env=bucket.epochfs_env)
    figures = {
        "speed": cat_speed(mounted / original.name, original),
        "cpu_seconds": mounted.daemon.cpu_seconds(),
        "peak_rss_mib": mounted.daemon.memory_bytes("VmHWM") / MIB,
        "anonymous_mib": mounted.daemon.memory_bytes("RssAnon") / MIB,
    }
    check_delivered(bucket, original.stat().st_size)
    output_of(["cmp", original, mounted / original.name])
    return figures


def cat_uncached(trial: Trial) -> Figures:
    return cat(trial, "--cache-size", "0")


def cat_rclone(trial: Trial) -> Figures:
    original = data.large_file(trial.store, trial.scaled(LARGE_MIB))
    bucket = trial.bucket(original.parent)

    def speed_with(settings: str) -> float:
        path, cache = trial.scratch / "data", trial.scratch / "rclone"
        shutil.rmtree(cache, ignore_errors=True)
        trial.settle()
        options = ["--cache-dir", cache, *settings.split()]
        with rclone.mount(bucket.name, path, options, bucket.rclone_env):
            return cat_speed(path / original.name, original)

    if RCLONE_CAT_NOTE not in trial.notes:
        speeds = {settings: speed_with(settings) for settings in RCLONE_CAT_SETTINGS}
        trial.notes[RCLONE_CAT_NOTE] = max(speeds, key=speeds.__getitem__)
        trial.notes["MiB/s of each setting tried"] = ", ".join(f"{s:.0f}" for s in speeds.values())
    return {"speed": speed_with(trial.notes[RCLONE_CAT_NOTE])}


CASES = [
    Case(
        "warm",
        "Fetching the JPEGs from MinIO at 17 ms",
        {"warm": warm, "copy-rclone": copy_rclone},
        [
            Row("epochfs mount, warm and unmount", "warm.seconds", "{:.2f} s"),
            Row("rclone copy --transfers 64", "copy-rclone.seconds", "{:.2f} s"),
            Row("speed-up", "copy-rclone.seconds", "{:.2f}x", at_least(1.5), over="warm.seconds"),
        ],
    ),
    Case(
        "cat",
        "cat of a cold 1 GiB file from MinIO at 17 ms",
        {"cat": cat, "cat-rclone": cat_rclone, "cat-uncached": cat_uncached},
        [
            Row("epochfs", "cat.speed", "{:.0f} MiB/s"),
            Row("  daemon CPU", "cat.cpu_seconds", "{:.2f} s"),
            Row("  daemon peak RSS", "cat.peak_rss_mib", "{:.0f} MiB"),
            Row("  daemon RssAnon at the end", "cat.anonymous_mib", "{:.0f} MiB"),
            Row("rclone mount, best settings", "cat-rclone.speed", "{:.0f} MiB/s"),
            Row("epochfs over rclone", "cat.speed", "{:.2f}x", at_least(1), "cat-rclone.speed"),
            Row("  with --cache-size 0", "cat-uncached.speed", "{:.2f}x", over="cat-rclone.speed"),
        ],
    ),
]
