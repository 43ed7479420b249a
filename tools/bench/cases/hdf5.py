"""Epochs of the HDF5 workload, read by a script that uses h5py as it would anywhere."""

from __future__ import annotations

import functools
import math
from pathlib import Path

from bench import containers, programs
from bench.cases.training import polled
from bench.process import Failure
from bench.results import MIB, Case, Figures, Row, at_least, at_most
from bench.trial import Trial, load_into_page_cache

SCRIPT = programs.ROOT / "tools/bench/scripts/hdf5_epochs.py"
IMAGE_COUNT = 4000
# Far off, because fetching runs ahead of reading: part of an epoch says little of its origin bytes.
LIMIT_SECONDS = 120
# Plain h5py takes seconds for a batch, so it reads just one in each worker.
H5PY_SAMPLES = 128
PIXEL_STEP = 31  # Reaches the last line of an image, which is in a chunk of its own.
# Chunks do not shrink with --scale, and decoding one must fit.
LEAST_MEMORY_BYTES = 48 * MIB


def image_count(trial: Trial) -> int:
    return trial.scaled(IMAGE_COUNT, 2 * containers.CHUNK_SHAPE[0])


def decoded_bytes(trial: Trial) -> int:
    return image_count(trial) * math.prod(containers.IMAGE_SHAPE)


def hdf5_file(trial: Trial) -> Path:
    path = containers.images_hdf5(trial.store, image_count(trial))
    stored_bytes = load_into_page_cache(path.parent).total_bytes
    saved = 1 - stored_bytes / decoded_bytes(trial)
    trial.notes["HDF5 workload"] = f"{stored_bytes / MIB:.0f} MiB; gzip saves {saved:.0%}"
    return path


def expected_sum(trial: Trial) -> int:
    import numpy as np

    path = containers.images_npy(trial.store, image_count(trial))
    pixels = np.load(path, mmap_mode="r")[..., ::PIXEL_STEP, ::PIXEL_STEP]
    return int(pixels.sum()) + int(np.load(path.with_name("labels.npy")).sum())


def run_epochs(trial: Trial, path: Path, *options: object, follow: bool = False) -> Figures:
    launcher = [programs.epochfs(), "run", "--"] if follow else []
    script = [programs.system_torch_python(), SCRIPT, path, "--seed", trial.seed]
    limits = ["--seconds", LIMIT_SECONDS, "--pixel-step", PIXEL_STEP]
    figures = {}
    epochs = trial.json_of([*launcher, *script, *limits, *options])["epochs"]
    for number, epoch in enumerate(epochs, 1):
        if epoch["samples"] == image_count(trial) and epoch["sum"] != expected_sum(trial):
            raise Failure(f"epoch {number} over {path} read wrong pixels or labels")
        figures[f"samples{number}"] = epoch["samples"]
        figures[f"speed{number}"] = epoch["samples"] / epoch["seconds"]
    return figures


def local_npy(trial: Trial) -> Figures:
    path = containers.images_npy(trial.store, image_count(trial))
    load_into_page_cache(path.parent)
    trial.settle()
    return run_epochs(trial, path, "--epochs", 2)


def local_h5py(trial: Trial) -> Figures:
    path = hdf5_file(trial)
    trial.settle()
    # No time limit: a stop between the workers' two batches would credit it with half its speed.
    return run_epochs(trial, path, "--samples", H5PY_SAMPLES, "--seconds", math.inf)


def flat(trial: Trial, *options: object, epochs: int = 2) -> Figures:
    path = hdf5_file(trial)
    relay = trial.http(path.parent)
    mounted = trial.mount(relay.url, "--flat-hdf5", *options)
    with polled(lambda: mounted.daemon.memory_bytes("RssAnon")) as anonymous:
        figures = run_epochs(trial, mounted / path.name, "--epochs", epochs, follow=True)
    return {
        **figures,
        "origin_share": relay.counts().bytes_to_client / path.stat().st_size,
        "decoded_share": mounted.stats()["bytes_decoded"] / decoded_bytes(trial),
        "cpu_seconds": mounted.daemon.cpu_seconds(),
        "anonymous_mib": max(count for _, count in anonymous) / MIB,
    }


def flat_in_a_quarter(trial: Trial, cache_share: float) -> Figures:
    cache_bytes = round(decoded_bytes(trial) / 4 * cache_share)
    memory_bytes = max(decoded_bytes(trial) // 4 - cache_bytes, LEAST_MEMORY_BYTES)
    figures = flat(trial, "--memory", memory_bytes, "--cache-size", cache_bytes, epochs=1)
    # An epoch that was stopped is charged for the rest at the same rate.
    figures["origin_share"] *= image_count(trial) / figures["samples1"]
    return {**figures, "memory_mib": memory_bytes / MIB}


def cost_rows(name: str) -> list[Row]:
    return [
        Row("  bytes decoded over the array's", f"{name}.decoded_share", "{:.2f}x"),
        Row("  daemon CPU", f"{name}.cpu_seconds", "{:.1f} s"),
        Row("  daemon peak RssAnon", f"{name}.anonymous_mib", "{:.0f} MiB"),
    ]


def quarter_rows(name: str, label: str) -> list[Row]:
    return [
        Row(f"{label}: origin bytes over the file", f"{name}.origin_share", "{:.2f}x", at_most(6)),
        Row("  samples/s", f"{name}.speed1", "{:.0f}"),
        Row(f"  samples read (stopped at {LIMIT_SECONDS} s)", f"{name}.samples1", "{:.0f}"),
        *cost_rows(name),
        Row("  --memory", f"{name}.memory_mib", "{:.0f} MiB"),
    ]


CASES = [
    Case(
        "hdf5",
        "Two epochs of an unchanged h5py script, --flat-hdf5, empty cache, HTTP at 17 ms",
        {"npy": local_npy, "h5py": local_h5py, "flat": flat},
        [
            Row("local .npy, samples/s in epoch 1", "npy.speed1", "{:.0f}"),
            Row("  in epoch 2", "npy.speed2", "{:.0f}"),
            Row(f"h5py on local disk, samples/s over {H5PY_SAMPLES}", "h5py.speed1", "{:.1f}"),
            Row("epochfs, samples/s in epoch 1", "flat.speed1", "{:.0f}"),
            Row("  in epoch 2", "flat.speed2", "{:.0f}"),
            Row("epoch 1 over local .npy", "flat.speed1", "{:.3f}x", at_least(0.65), "npy.speed1"),
            Row("epoch 2 over local .npy", "flat.speed2", "{:.3f}x", at_least(0.95), "npy.speed2"),
            Row("epoch 1 over local h5py", "flat.speed1", "{:.1f}x", at_least(30), "h5py.speed1"),
            Row("origin bytes over the file", "flat.origin_share", "{:.3f}x", at_most(1.05)),
            *cost_rows("flat"),
        ],
    ),
    Case(
        "hdf5-quarter",
        "The first epoch of that, with cache and memory together a quarter of the decoded size",
        {
            "all-memory": functools.partial(flat_in_a_quarter, cache_share=0),
            "half-cache": functools.partial(flat_in_a_quarter, cache_share=0.5),
        },
        [*quarter_rows("all-memory", "all memory"), *quarter_rows("half-cache", "half cache")],
    ),
]
