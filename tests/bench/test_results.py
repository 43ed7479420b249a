"""How figures become verdicts, and the reader that produces some of them."""

import json
import os
import subprocess
import time

from bench import programs
from bench.cases.training import peak_lead_bytes
from bench.results import Row, at_least, at_most


def test_a_ratio_pairs_the_figures_of_one_round():
    results = {
        "ours": {1: {"speed": 90}, 2: {"speed": 50}, 3: {"speed": 10}},
        "local": {1: {"speed": 100}, 3: {"speed": 20}},
    }
    assert Row("", "ours.speed", "{}", over="local.speed").values(results) == [0.9, 0.5]


def test_verdicts():
    def verdict(target, values):
        return Row("", "a.b", "{}", target).verdict(values)

    assert verdict(at_least(0.95), [0.5, 0.95, 0.99]) == "met"
    assert verdict(at_least(0.95), [0.5, 0.949, 0.99]) == "MISSED"
    assert verdict(at_most(64), [1, 2, 65]) == "met"
    assert verdict(at_most(64, always=True), [1, 2, 65]) == "MISSED"
    assert verdict(at_most(64), [float("nan")]) == "MISSED"
    assert verdict(at_most(64), []) == "NOT MEASURED"


def test_lead_is_bytes_delivered_less_bytes_trained_on():
    deliveries = [(0.5, 300), (1.5, 900), (2.5, 1000)]
    assert peak_lead_bytes(deliveries, arrivals=[(1, 4), (2, 8)], sample_bytes=100) == 500


def test_the_reader_counts_a_wait_as_a_stall(tmp_path):
    (tmp_path / "quick").write_bytes(bytes(200_000))
    os.mkfifo(tmp_path / "slow")
    (tmp_path / "list").write_text("quick\nslow\n")
    command = [programs.bench_tool("reader"), "-r", "100", tmp_path, tmp_path / "list"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
        with (tmp_path / "slow").open("wb") as slow:
            time.sleep(0.2)
            slow.write(b"late")
        result = json.load(reader.stdout)
    assert (result["files"], result["bytes"]) == (2, 200_004)
    assert 0.19 <= result["stalled_share"] * result["seconds"] <= result["seconds"] - 0.019
