"""`run` names --overlay when a script tries to write on a read-only mount."""

import sys

import pytest
from mount.samples import make_files

PRELUDE = """
import contextlib, errno, multiprocessing, os, pathlib, shutil, subprocess
swallowed = contextlib.suppress(OSError)
def from_c(path):
    raise RuntimeError(f"(name = '{path}', errno = 30, error message = 'Read-only file system')")
"""
OLD = "class0/00000.bin"
REFUSED = {
    "uncaught": ("open('data/new', 'w')", "new"),
    "swallowed": ("with swallowed: pathlib.Path('data/new').touch()", "new"),
    "update": (f"with swallowed: open(b'data/{OLD}', 'r+b')", OLD),
    "relative": ("os.chdir('data/class0')\nwith swallowed: os.makedirs('a/b')", "class0/a"),
    "link": ("os.symlink('data/new', 'link')\nwith swallowed: open('link', 'w')", "new"),
    "descriptor": ("shutil.rmtree('data/class0', ignore_errors=True)", OLD),
    "rename": (f"with swallowed: os.rename('data/{OLD}', 'data/new')", "new"),
    "workers": ("multiprocessing.Pool(2).map(os.mkdir, ['data/new'] * 4)", "new"),
    "c-in-worker": ("multiprocessing.Pool(1).map(from_c, ['data/new'])", "new"),
    "wrapped": ("try: from_c('data/new')\nexcept Exception: raise KeyError(1) from None", "new"),
    "h5py": ("import h5py; h5py.File('data/new', 'w')", "new"),
    "tool": ("subprocess.run(['touch', 'data/new'], capture_output=True, check=True)", "new"),
}
INNOCENT = {
    "reads": f"open('data/{OLD}', 'rb').read(); os.makedirs('data/class0', exist_ok=True)",
    "elsewhere": f"shutil.copy('data/{OLD}', 'a'); os.symlink('data/x', 'b'); os.remove('b')",
    "bytecode": "import sys; sys.path.insert(0, 'data'); import module",
    "other-filesystem": "os.chdir('data'); raise OSError(30, os.strerror(30), '/usr/new')",
    "no-path": "os.chdir('data'); raise OSError(30, os.strerror(30))",
    "other-error": "open('data/absent')",
}


@pytest.fixture
def advice(tmp_path, cli):
    make_files(tmp_path / "origin", 1, 10)
    (tmp_path / "origin/module.py").touch()

    def run(code, python=sys.executable):
        words = ["--mount", "origin", "data", "--", python, "-c", PRELUDE + code]
        result = cli("run", *words, cwd=tmp_path, env={"LC_ALL": "C"})
        assert "SyntaxError" not in result.stderr and "refusals.py" not in result.stderr
        return [line for line in result.stderr.splitlines() if "--overlay" in line]

    return run


@pytest.mark.parametrize("case", REFUSED)
def test_a_refused_write_is_explained_once(case, advice, tmp_path):
    code, path = REFUSED[case]
    (line,) = advice(code)
    assert line.startswith(f"epochfs: {tmp_path}/data is read-only")
    assert line.endswith(f"tried to change {path})")


@pytest.mark.parametrize("case", INNOCENT)
def test_nothing_else_is_blamed_on_the_mount(case, advice):
    assert advice(INNOCENT[case]) == []


def test_a_checkpoint_is_explained(torch_python, advice):
    (line,) = advice("import torch; torch.save(1, pathlib.Path('data/new'))", torch_python)
    assert line.endswith("tried to change new)")


def test_a_script_that_outlives_run_writes_to_no_other_file(tmp_path, cli):
    other = tmp_path / "other"
    other.touch()
    (tmp_path / "link").symlink_to(other)
    setting = f"{tmp_path}/link epochfs-refusals-1 {tmp_path.stat().st_dev}"
    words = ["env", f"EPOCHFS_REFUSALS={setting}", sys.executable, "-c", "open('new', 'w')"]
    cli("run", "--", *words, cwd=tmp_path, check=True)
    assert other.read_bytes() == b""
