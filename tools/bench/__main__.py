"""Measures epochfs beside local disk and rclone. The link and the accelerator are simulated."""

from __future__ import annotations

import argparse
import fnmatch
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Sequence

from bench import machine, programs
from bench.cases import CASES
from bench.process import Failure, run_main
from bench.results import Case, Contestant, Figures, Results, Row
from bench.table import format_table
from bench.trial import Trial

JSON_VERSION = 1


def parse_arguments(cases: Sequence[Case], task: str, purpose: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog=f"make {task} ARGS=...",
        description=purpose,
        epilog="cases:\n" + format_table([["", case.name, case.title] for case in cases], "<<<"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="or a pattern; all by default")
    parser.add_argument("--repeats", type=int, default=3, help="rounds of all contestants (3)")
    parser.add_argument("--scale", type=float, default=1, help="share of the full datasets (1)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    parser.add_argument("--data", type=Path, default=programs.BUILD / "data", metavar="DIR")
    arguments = parser.parse_args()
    names = [case.name for case in cases]
    chosen = {pattern: fnmatch.filter(names, pattern) for pattern in arguments.cases}
    for pattern, matches in chosen.items():
        if not matches:
            parser.error(f"there is no case {pattern!r}; choose from {', '.join(names)}")
    arguments.cases = [name for matches in chosen.values() for name in matches]
    if arguments.repeats < 1 or not 0 < arguments.scale <= 1:
        parser.error("--repeats must be 1 or more, and --scale above 0 and at most 1")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no directory {arguments.json.parent}")
    return arguments


class Benchmark:
    def __init__(self, store: Path, scale: float) -> None:
        self.store = store
        self.scale = scale
        self.results: dict[str, dict[int, Figures]] = {}
        self.errors: dict[str, str] = {}
        self.notes: dict[str, str] = {}

    def run(self, cases: Sequence[Case], repeats: int) -> None:
        """Every other round goes backwards, so that drift in the machine favours nobody."""
        contestants = list({n: c for case in cases for n, c in case.contestants.items()}.items())
        for number in range(1, repeats + 1):
            for name, contestant in contestants:
                started = time.monotonic()
                try:
                    figures = self._try(contestant, number)
                except (programs.Missing, Failure, OSError, subprocess.TimeoutExpired) as error:
                    self.errors[name] = str(error)
                    outcome = "FAILED"
                else:
                    self.results.setdefault(name, {})[number] = figures
                    outcome = f"took {time.monotonic() - started:.0f} s"
                print(f"round {number} of {repeats}: {name} {outcome}", file=sys.stderr)
            contestants.reverse()

    def _try(self, contestant: Contestant, seed: int) -> Figures:
        with ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory("", "trial-", self.store))
            return contestant(Trial(self.store, Path(scratch), self.scale, seed, self.notes, stack))


def row_cells(row: Row, results: Results) -> list[str]:
    values = row.values(results)
    median = spread = ""
    if values:
        median = row.form.format(statistics.median(values))
        spread = f"{row.form.format(min(values))} to {row.form.format(max(values))}"
    return [f"  {row.label}", median, spread, row.target_text(), row.verdict(values)]


def report(cases: Sequence[Case], benchmark: Benchmark, about: dict[str, str]) -> str:
    table = [["", "median", "range", "target", ""]]
    for case in cases:
        table.append([f"\n{case.name}: {case.title}"])
        table.extend(row_cells(row, benchmark.results) for row in case.rows)
    verdicts = [cells[-1] for cells in table if len(cells) > 1 and cells[-2] and cells[-1]]
    parts = [
        format_table(table, "<>><<"),
        format_table(list({**about, **benchmark.notes}.items()), "<<"),
        *(f"{name} failed: {error}" for name, error in benchmark.errors.items()),
        f"{verdicts.count('met')} of {len(verdicts)} targets met."
        " The link and the accelerator are simulated.",
    ]
    if benchmark.scale != 1:
        parts.append(f"Datasets were scaled by {benchmark.scale:g}; the targets are for scale 1.")
    return "\n\n".join(parts)


def as_json(cases: Sequence[Case], benchmark: Benchmark, about: dict[str, str]) -> str:
    rows = [
        {
            "case": case.name,
            "label": row.label.strip(),
            "figure": row.figure,
            "over": row.over,
            "values": row.values(benchmark.results),
            "target": row.target_text(),
            "verdict": row.verdict(row.values(benchmark.results)),
        }
        for case in cases
        for row in case.rows
    ]
    document = {
        "version": JSON_VERSION,
        "machine": about,
        "scale": benchmark.scale,
        "notes": benchmark.notes,
        "errors": benchmark.errors,
        "rows": rows,
        "rounds": benchmark.results,
    }
    return json.dumps(document, indent=1) + "\n"


def main(offered: Sequence[Case] = CASES, task: str = "bench", purpose: str = __doc__) -> int:
    """A missed target is a result; only a contestant that could not be measured is a failure."""
    arguments = parse_arguments(offered, task, purpose)
    cases = [case for case in offered if case.name in arguments.cases or not arguments.cases]
    store = arguments.data.resolve()
    store.mkdir(parents=True, exist_ok=True)
    about = {**machine.describe(store), "rounds": str(arguments.repeats)}
    benchmark = Benchmark(store, arguments.scale)
    benchmark.run(cases, arguments.repeats)
    print(report(cases, benchmark, about))
    if arguments.json:
        arguments.json.write_text(as_json(cases, benchmark, about))
    return 1 if benchmark.errors else 0


if __name__ == "__main__":
    run_main(main)
