"""Each pipeline's first epoch, on local disk and on a mount with an empty cache."""

from __future__ import annotations

import dataclasses
import json
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, NamedTuple, Sequence

from bench import programs
from bench.compat import trees
from bench.compat.script import run_script
from bench.process import output_of
from bench.results import MIB, Case, Figures, Row, at_least, at_most
from bench.trial import RTT_MS, Trial, load_into_page_cache

LEAST_RATIO = 0.80


class Pipeline(NamedTuple):
    name: str  # With underscores for its hyphens, also its script's.
    title: str
    tree: Callable[[Trial], Path]
    writes_beside_data: bool = False


def run_epoch(
    trial: Trial, pipeline: Pipeline, root: Path, launcher: Sequence[object] = ()
) -> dict[str, Any]:
    result = trial.scratch / "epoch.json"
    script = pipeline.name.replace("-", "_")
    output = run_script(trial, script, root, result, "--seed", trial.seed, launcher=launcher)
    return {**json.loads(result.read_text()), "output": output}


def local(trial: Trial, pipeline: Pipeline, tree: Path) -> dict[str, Any]:
    """Runs on hard links, so that what a library writes beside the data goes with the trial."""
    view = trial.scratch / "data"
    output_of(["cp", "--archive", "--link", tree, view])
    trial.settle()
    return run_epoch(trial, pipeline, view)


def mounted(trial: Trial, pipeline: Pipeline, tree: Path) -> dict[str, Any]:
    options: list[object] = []
    if pipeline.writes_beside_data:
        (trial.scratch / "overlay").mkdir()
        options = ["--overlay", trial.scratch / "overlay"]
    mount = trial.mount(trial.http(tree).url, *options)
    epoch = run_epoch(trial, pipeline, mount.path, [programs.epochfs(), "run", "--verbose", "--"])
    return {**epoch, **mount.stats()}


def take_notes(notes: dict[str, str], pipeline: Pipeline, epoch: dict[str, Any]) -> None:
    # The report's own entries describe the distribution's Python, which runs no pipeline.
    notes["Python"] = epoch["python"]
    notes["torch, torchvision"] = epoch["torch"]
    notes[pipeline.name] = epoch["library"]
    # Each worker may repeat a note, and a progress bar may share its line. The lines that start
    # with the mount's path are its statistics, which the rows have.
    said = dict.fromkeys(re.findall(r"epochfs: ([^/].*)", epoch["output"]))
    for stale in [key for key in notes if key.startswith(f"{pipeline.name}, note ")]:
        del notes[stale]
    for number, note in enumerate(said, 1):
        notes[f"{pipeline.name}, note {number}"] = note


def compare(trial: Trial, pipeline: Pipeline) -> Figures:
    """Each side has its own home and ends before the other starts. They take turns first."""
    tree = pipeline.tree(trial)
    files = load_into_page_cache(tree)
    epochs = {}
    for side in (local, mounted) if trial.seed % 2 else (mounted, local):
        scratch = trial.scratch / side.__name__
        scratch.mkdir()
        with ExitStack() as stack:
            own = dataclasses.replace(trial, scratch=scratch, stack=stack)
            epochs[side] = side(own, pipeline, tree)
    expected, found = epochs[local], epochs[mounted]
    take_notes(trial.notes, pipeline, found)
    return {
        "samples": found["samples"],
        "differ": float(found["digest"] != expected["digest"]),
        "local_seconds": expected["seconds"],
        "seconds": found["seconds"],
        "local_first_seconds": expected["first_seconds"],
        "first_seconds": found["first_seconds"],
        "late": found["samples_late"],
        "data_mib": files.total_bytes / MIB,
        "fetched_mib": found["bytes_fetched"] / MIB,
        "guessed_mib": found["bytes_guessed"] / MIB,
    }


def case_of(pipeline: Pipeline) -> Case:
    def row(label: str, figure: str, form: str, **options: Any) -> Row:
        return Row(label, f"{pipeline.name}.{figure}", form, **options)

    ratio = {"target": at_least(LEAST_RATIO), "over": f"{pipeline.name}.seconds"}
    rows = [
        row(f"epochfs at {RTT_MS} ms over local disk", "local_seconds", "{:.3f}x", **ratio),
        row("batches differ (1 if so)", "differ", "{:.0f}", target=at_most(0, always=True)),
        row("  samples", "samples", "{:.0f}"),
        row("  epoch, local", "local_seconds", "{:.2f} s"),
        row("  epoch, mounted", "seconds", "{:.2f} s"),
        row("  first batch, local", "local_first_seconds", "{:.2f} s"),
        row("  first batch, mounted", "first_seconds", "{:.2f} s"),
        row("  samples that were late", "late", "{:.0f}"),
        row("  data", "data_mib", "{:.1f} MiB"),
        row("  fetched", "fetched_mib", "{:.1f} MiB"),
        row("  fetched on a guess", "guessed_mib", "{:.1f} MiB"),
    ]
    contestants = {pipeline.name: lambda trial: compare(trial, pipeline)}
    return Case(pipeline.name, pipeline.title, contestants, rows)


PIPELINES = [
    Pipeline("timm", "create_dataset, and a MultiEpochsDataLoader", trees.class_folders),
    Pipeline("ultralytics", "YOLODataset with its label scan and mosaic", trees.boxes, True),
    Pipeline("hf-imagefolder", 'load_dataset("imagefolder")', trees.fewer_class_folders),
    Pipeline("hf-arrow", "load_from_disk, and a shuffle that writes a cache", trees.arrow, True),
    Pipeline("mmengine", "BaseDataset and InfiniteSampler", trees.annotated),
    Pipeline("monai", "LoadImaged of an image and its mask", trees.masks),
    Pipeline("lightning", "Trainer.fit with training and validation loaders", trees.class_folders),
    Pipeline("accelerate", "prepare and skip_first_batches", trees.class_folders),
    Pipeline("memmap", "Random windows of one np.memmap, as nanoGPT reads them", trees.tokens),
]
CASES = [case_of(pipeline) for pipeline in PIPELINES]
