"""Runs the cases under in_torch/ in each Python that has torch, and reports them one by one.

Importing torch takes seconds, so all of them share one process, which has no pytest.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
HOOK = HERE.parents[1] / "tools/hook"
CASES = [
    f"{path.stem}.{name}"
    for path in sorted(HERE.glob("in_torch/cases_*.py"))
    for name in re.findall(r"^def (\w+)\(world\)", path.read_text(), re.MULTILINE)
]


@pytest.fixture(scope="session")
def failures(torch_python, tmp_path_factory, request):
    """For each selected case, its traceback or None."""
    selected = {
        item.callspec.params["case"]
        for item in request.session.items
        if item.path == Path(__file__)
    }
    directory = tmp_path_factory.mktemp("in-torch")
    result = subprocess.run(
        [torch_python, HERE / "in_torch/main.py", directory, *sorted(selected)],
        env={**os.environ, "PYTHONPATH": str(HOOK), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert "epochfs" not in result.stderr, "a worker, or the exit, had something to say"
    assert (directory / "closed-at-exit").read_text() == "closed at 4"
    return json.loads((directory / "failures.json").read_text())


@pytest.mark.timeout(330)
@pytest.mark.parametrize("case", CASES)
def test_case(failures, case):
    if failures[case] is not None:
        pytest.fail(failures[case], pytrace=False)
