"""Trains on Fashion-MNIST from local disk, and through epochfs over a simulated slow link."""

from __future__ import annotations

import argparse
import re
import tempfile
from pathlib import Path
from typing import NamedTuple, Sequence

from bench import data, programs
from bench.link import link
from bench.mount import mount
from bench.nginx import nginx
from bench.process import Failure, output_of, run_main
from bench.table import format_table

RTT_MS = 17
TRAIN = programs.ROOT / "tools/examples/train.py"
RESULT = re.compile(
    r"trained on (\d+) samples .*: (\d+) samples/s\ntest accuracy (\S+) .*\nweights (\w+)"
)


class Result(NamedTuple):
    samples: int
    samples_per_second: int
    accuracy: str
    weights: str


def train(command: Sequence[object], env: dict[str, str]) -> Result:
    output = output_of(command, env)
    match = RESULT.search(output)
    if match is None:
        raise Failure(f"{TRAIN.name} printed no result:\n{output}")
    print("     " + output.splitlines()[0], flush=True)
    return Result(int(match[1]), int(match[2]), match[3], match[4])


def run_three_ways(images: Path, scratch: Path, seconds: float) -> list[Result]:
    env = programs.hermetic_environment(scratch)
    env["OMP_NUM_THREADS"] = "1"  # Leaves the loader's workers a core, as an accelerator would.
    env["TMPDIR"] = str(scratch)  # Interrupted workers do not remove their files.
    script = [programs.system_torch_python(), TRAIN]
    results = []

    print("1/3  From local disk: python train.py data", flush=True)
    results.append(train([*script, images], env))

    with nginx(images, access_log=False) as origin, link(origin, RTT_MS) as remote:
        print(f"2/3  Mounted with --prefetch off, for {seconds:g} s", flush=True)
        options = ["--cache-dir", scratch / "cache-2", "--prefetch", "off"]
        with mount(remote.url, scratch / "data", *options, env=env) as mounted:
            results.append(train([*script, mounted, "--seconds", seconds], env))

        print("3/3  Mounted, cache empty: epochfs run -- python train.py data", flush=True)
        options = ["--cache-dir", scratch / "cache-3"]
        with mount(remote.url, scratch / "data", *options, env=env) as mounted:
            results.append(train([programs.epochfs(), "run", "--", *script, mounted], env))
    return results


def report(results: list[Result]) -> str:
    rows = [["", "samples", "samples/s", "vs local", "test accuracy", "weights"]]
    ways = ["local disk", "mounted, no prediction (cut short)", "mounted, with prediction"]
    for way, (samples, speed, accuracy, weights) in zip(ways, results):
        ratio = speed / results[0].samples_per_second
        rows.append([way, f"{samples:,}", f"{speed:,}", f"{ratio:.2f}x", accuracy, weights])
    return format_table(rows, "<>>>><")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make demo", description=__doc__)
    parser.add_argument("--images", type=int, default=60000, help="how many (60000)")
    parser.add_argument("--seconds", type=float, default=4, help="of the run without prediction")
    parser.add_argument("--data", type=Path, default=programs.BUILD / "data", help="kept here")
    arguments = parser.parse_args()
    if not 100 <= arguments.images <= 60000:
        parser.error("--images must be from 100 to 60000")

    images = data.fashion_mnist(arguments.data.resolve(), arguments.images)
    print(f"Fashion-MNIST as {arguments.images:,} PNG files, one epoch of a stock PyTorch script.")
    print(f"The origin is nginx on loopback, behind a simulated link of {RTT_MS} ms.\n")
    with tempfile.TemporaryDirectory(prefix="epochfs-demo-") as scratch:
        results = run_three_ways(images, Path(scratch), arguments.seconds)
    print(f"\n{report(results)}\n")
    if results[2].weights != results[0].weights:
        raise Failure("training through epochfs ended with other weights than from local disk")
    print("With prediction the final weights are identical to those from local disk.")
    print("The model, the server, the link and epochfs all share this machine's cores.")
    return 0


if __name__ == "__main__":
    run_main(main)
