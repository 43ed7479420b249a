"""Each kind of dataset and of sampler under `epochfs run`, against local disk."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Any, Callable, NamedTuple, Sequence

from bench import layouts, programs
from bench.cases.training import LIMIT_SECONDS, NONE
from bench.process import output_of
from bench.results import Case, Figures, Row, at_least, at_most
from bench.trial import JPEG_COUNT, SMALL_CACHE, Trial, load_into_page_cache

SCRIPT = programs.ROOT / "tools/bench/scripts/kind_epoch.py"
LEAST_SAMPLES = 128
HDF5_SIEVE_BYTES = 64 << 10


class Workload(NamedTuple):
    kind: str  # as the script knows it
    reads: Sequence[str] = ("classes",)  # directories of samples, and files that are read whole
    make: Callable[[Path, int], Path] = layouts.annotated_jpegs
    samples: int = JPEG_COUNT
    least_sample_bytes: int = 0  # that the script's library reads, however little is asked for


class Prepared(NamedTuple):
    root: Path
    sample_bytes: float
    table_bytes: int

    def bytes_read(self, epoch: dict[str, Any]) -> float:
        return float(self.table_bytes + self.sample_bytes * epoch["samples"])


def prepare(trial: Trial, workload: Workload) -> Prepared:
    count = trial.scaled(workload.samples, LEAST_SAMPLES)
    root = workload.make(trial.store, count)
    paths = [root / name for name in workload.reads]
    samples = sum(load_into_page_cache(path).total_bytes for path in paths if path.is_dir())
    tables = sum(len(path.read_bytes()) for path in paths if path.is_file())
    return Prepared(root, max(samples / count, workload.least_sample_bytes), tables)


def run_kind(
    trial: Trial, kind: str, root: Path, seconds: float = LIMIT_SECONDS, follow: bool = False
) -> dict[str, Any]:
    launcher = [programs.epochfs(), "run", "--strict", "--"] if follow else []
    script = [programs.system_torch_python(), SCRIPT, kind, root]
    options = ["--seed", trial.seed, "--seconds", seconds]
    env = {**trial.env, "PYTHONPATH": str(programs.pycocotools())} if "coco" in kind else trial.env
    return dict(json.loads(output_of([*launcher, *script, *options], env)))


def speed(epoch: dict[str, Any]) -> float:
    return float(epoch["samples"] / epoch["seconds"])


def batches_differ(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """A run that was stopped is compared as far as it got."""
    stopped = [len(epoch["digests"]) for epoch in (one, other) if epoch["stopped"]]
    end = min(stopped, default=None)
    return bool(one["digests"][:end] != other["digests"][:end])


def both(
    trial: Trial, one: Callable[[], dict[str, Any]], other: Callable[[], dict[str, Any]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Runs them in an order that changes from round to round."""
    if trial.seed % 2:
        return one(), other()
    second = other()
    return one(), second


def against_local(
    workload: Workload,
    trial: Trial,
    *,
    options: Sequence[str] = (),
    follow: bool,
    seconds: float = LIMIT_SECONDS,
) -> Figures:
    prepared = prepare(trial, workload)

    def local() -> dict[str, Any]:
        trial.settle()
        return run_kind(trial, workload.kind, prepared.root, seconds)

    def remote() -> dict[str, Any]:
        relay = trial.http(prepared.root)
        mounted = trial.mount(relay.url, *options)
        epoch = run_kind(trial, workload.kind, mounted.path, seconds, follow)
        epoch["origin_bytes"] = relay.counts().bytes_to_client
        epoch["late"] = mounted.stats()["samples_late"]
        mounted.unmount()
        return epoch

    theirs, ours = both(trial, local, remote)
    return {
        "local_speed": speed(theirs),
        "speed": speed(ours),
        "samples": ours["samples"],
        "late": ours["late"],
        "origin_share": ours["origin_bytes"] / prepared.bytes_read(ours),
        "differ": batches_differ(theirs, ours),
        "local_first_seconds": theirs["first_batch_seconds"],
        "first_seconds": ours["first_batch_seconds"],
    }


def ratio_rows(name: str, least: float | None) -> list[Row]:
    target = None if least is None else at_least(least)
    return [
        Row("epochfs over local disk", f"{name}.speed", "{:.3f}x", target, f"{name}.local_speed"),
        Row("  local disk, samples/s", f"{name}.local_speed", "{:.0f}"),
        Row("  samples late, by epochfs stats", f"{name}.late", "{:.0f}"),
        Row("batches differ (1 if so)", f"{name}.differ", "{:.0f}", NONE),
    ]


def case(name: str, title: str, *reads: str) -> Case:
    workload = Workload(name, reads or ("classes",))
    if "shards" in reads:
        workload = workload._replace(make=partial(layouts.shards, name.partition("-")[2]))
    if "hdf5" in name:
        workload = workload._replace(least_sample_bytes=HDF5_SIEVE_BYTES)
    contestant = partial(against_local, workload, options=SMALL_CACHE, follow=True)
    origin = Row("origin bytes over bytes read", f"{name}.origin_share", "{:.3f}x", at_most(1.10))
    return Case(name, title, {name: contestant}, [*ratio_rows(name, 0.90), origin])


CASES = [
    case("dataset-paths", "A list of paths"),
    case("dataset-pandas", "Paths formatted from pandas columns", "classes", "train.csv"),
    case("dataset-csv", "Paths joined from csv rows", "classes", "train.csv"),
    case("dataset-masks", "An image and a mask for each sample", "images", "masks"),
    case("dataset-coco", "torchvision's CocoDetection", "images", "annotations.json"),
    case("dataset-wrappers", "Wrappers around wrappers"),
    case("dataset-opencv", "Files opened by OpenCV"),
    case("dataset-torchvision-io", "Files opened by torchvision.io"),
    case("dataset-npy-rows", "Rows of many .npy files", "shards"),
    case("dataset-npy-windows", "Windows of many .npy files", "shards"),
    case("dataset-hdf5-rows", "Rows of many HDF5 files", "shards"),
    case("dataset-mmengine", "Pickled records (mmengine look-alike)", "images", "train.csv"),
    case(
        "dataset-detectron2",
        "Pickled records (detectron2 look-alike)",
        "images",
        "annotations.json",
    ),
    case("dataset-resolver", "Computed names, with a registered resolver", "images"),
    case("sampler-custom", "A class-balanced sampler on the global generators"),
    case("sampler-timm", "An endless sampler behind one iterator (timm look-alike)"),
    case("sampler-ultralytics", "The same with a generator of its own (Ultralytics look-alike)"),
    case("sampler-mmengine", "A sampler that holds a live generator (mmengine look-alike)"),
    case("sampler-detectron2", "A sampler inside the workers (detectron2 look-alike)"),
    case("sampler-lightning", "A loader rebuilt around a new sampler (Lightning look-alike)"),
    case("sampler-accelerate", "A loader rebuilt around its batches (Accelerate look-alike)"),
    case("sampler-validation", "Training and validation side by side"),
    case("sampler-resume", "A resume in mid-epoch"),
]
