"""The package `epochfs`, and `epochfs hook`, which installs it in a Python environment."""

import json
import os
import shutil
import subprocess
import venv
from pathlib import Path

import pytest
from bench import programs

HOOKS = "import sys; print(str(sys.meta_path).count('epochfs'))"

FAMILY = """
import multiprocessing, sys

def report(method, depth):
    print(str(sys.meta_path).count("epochfs"), flush=True)
    if depth:
        start(method, depth - 1)

def start(method, depth):
    child = multiprocessing.get_context(method).Process(target=report, args=(method, depth))
    child.start()
    child.join()
    assert child.exitcode == 0

if __name__ == "__main__":
    start(sys.argv[1], 0)
    import epochfs
    epochfs.follow()
    epochfs.follow()
    report(sys.argv[1], 2)
    sys.path[:] = [entry for entry in sys.path if not entry.endswith("epochfs-hook")]
    start(sys.argv[1], 0)
"""


class Environment:
    def __init__(self, root):
        venv.create(root, symlinks=True)
        self.root = root
        (self.site,) = root.glob("lib/python*/site-packages")

    def hook(self, *words, program=None):
        return finished([program or programs.epochfs(), "hook", *words, "--python", self.root])

    def output(self, *arguments, launcher=(), **variables):
        result = finished([*launcher, self.root / "bin/python", *arguments], **variables)
        assert result.returncode == 0 and (launcher or not result.stderr), result.stderr
        return result.stdout

    def contents(self):
        paths = self.site.rglob("*")
        return {path: path.is_file() and path.read_bytes() for path in paths}


def finished(command, **variables):
    env = {**os.environ, **variables}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "an environment")


def copy_of_the_build(directory):
    shutil.copytree(programs.epochfs().parent / "hook", directory / "hook")
    return Path(shutil.copy(programs.epochfs(), directory))


def test_an_install_outlives_the_build_and_is_removed_whole(environment, tmp_path):
    before = environment.contents()
    assert environment.hook("status").stdout == f"not installed in {environment.site}\n"
    program = copy_of_the_build(tmp_path / "build")
    for _ in range(2):
        assert environment.hook("install", program=program).returncode == 0
    shutil.rmtree(program.parent)
    assert environment.hook("status").stdout == f"installed in {environment.site}\n"
    assert environment.output("-c", HOOKS) == "1\n"
    assert environment.output("-c", HOOKS, EPOCHFS_HOOK="0") == "0\n"
    assert environment.output("-c", HOOKS, launcher=[programs.epochfs(), "run", "--"]) == "1\n"
    modules = "import sys; print(*sys.modules)"
    loaded = set(environment.output("-c", modules).split())
    for _ in range(2):
        assert environment.hook("remove").returncode == 0
    assert environment.contents() == before
    added = loaded - set(environment.output("-c", modules).split())
    assert added - {"__future__"} == {"epochfs_hook", "epochfs_hook.imports"}


def test_an_upgrade_drops_old_modules_and_others_files_stay(environment, tmp_path):
    older = copy_of_the_build(tmp_path / "build")
    (older.parent / "hook/epochfs/dropped.py").touch()
    environment.hook("install", program=older)
    assert list(environment.site.rglob("dropped*"))
    notes = environment.site / "epochfs-hook/epochfs/notes.txt"
    notes.write_text("mine")
    environment.hook("install")
    assert not list(environment.site.rglob("dropped*"))
    assert "stays" in environment.hook("remove").stderr
    assert [path for path, content in environment.contents().items() if content] == [notes]


def test_another_package_of_our_name_is_neither_changed_nor_hidden(environment):
    (environment.site / "epochfs.py").write_text("print('theirs')")
    before = environment.contents()
    assert "epochfs.py first" in environment.hook("install").stderr
    assert environment.output("-B", "-c", "import epochfs") == "theirs\n"
    environment.hook("remove")
    assert environment.contents() == before


@pytest.mark.parametrize(
    ("name", "text", "verbs"),
    [
        ("epochfs-hook.pth", "# mine", ["install", "remove"]),
        ("epochfs-hook/epochfs/__init__.py", "# mine", ["install"]),
        ("epochfs-hook/manifest.json", '{"version": 2, "files": []}', ["install", "remove"]),
        ("epochfs-hook/manifest.json", '{"version": 1, "files": ["../x.py"]}', ["remove"]),
        ("epochfs-hook/manifest.json", "", ["remove"]),
    ],
)
def test_a_file_that_is_not_ours_is_named_and_kept(name, text, verbs, environment):
    path = environment.site / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    before = environment.contents()
    for verb in verbs:
        result = environment.hook(verb)
        assert result.returncode == 1 and str(path) in result.stderr
    assert environment.contents() == before


def test_an_environment_that_cannot_be_written_is_named(environment):
    environment.site.chmod(0o555)
    # Without its capabilities, root is bound by the mode too.
    limited = ["setpriv", "--bounding-set", "-dac_override"] if os.getuid() == 0 else []
    result = finished(
        [*limited, programs.epochfs(), "hook", "install", "--python", environment.root]
    )
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert str(environment.site) in result.stderr and "Permission denied" in result.stderr


@pytest.mark.parametrize(
    ("words", "status", "named"),
    [
        (["install", "--python", "/no/such/python"], 1, "/no/such/python"),
        (["install", "--python", ""], 2, "--python"),
        (["enable"], 2, "enable"),
        (["remove", "--import-only"], 2, "--import-only"),
    ],
)
def test_a_wrong_call_is_named(words, status, named):
    result = finished([programs.epochfs(), "hook", *words])
    assert result.returncode == status
    assert named in result.stderr and result.stderr.count("\n") == 1


def test_an_install_for_import_only_is_readable_and_idle(environment):
    environment.hook("install")
    mask = os.umask(0o077)
    try:
        assert "for import only" in environment.hook("install", "--import-only").stdout
    finally:
        os.umask(mask)
    assert environment.output("-c", f"import epochfs; {HOOKS}") == "0\n"
    assert all(path.stat().st_mode & 0o004 for path in environment.contents())
    manifest = json.loads((environment.site / "epochfs-hook/manifest.json").read_text())
    assert "epochfs/py.typed" in manifest["files"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_following_reaches_children_and_theirs(method, environment, tmp_path):
    environment.hook("install", "--import-only")
    (tmp_path / "family.py").write_text(FAMILY)
    # The last child cannot import the hook, and must start all the same.
    last = "1" if method == "fork" else "0"
    assert environment.output(tmp_path / "family.py", method).split() == ["0", "1", "1", "1", last]


def test_a_registered_resolver_reaches_the_hook(environment):
    environment.hook("install", "--import-only")
    code = """
import epochfs
from epochfs_hook import resolvers
class Parts: pass
epochfs.register_resolver(Parts, lambda dataset, index: ("all.bin", index * 10, 10))
print(resolvers.resolver_of(Parts())([3]))
"""
    assert environment.output("-c", code) == "[[('all.bin', 30, 10)]]\n"
