"""`run --strict` and `--verbose`."""

import os
import shlex

import pytest
from mount.samples import make_files

SWALLOW = 'cat "$@" >/dev/null 2>&1; true'
GONE, SOUND = "class0/00000.bin", "class1/00001.bin"


@pytest.fixture
def origin(tmp_path):
    make_files(tmp_path / "origin", 4, 100_000)
    return tmp_path / "origin"


@pytest.fixture
def lacking(origin, mount):
    """A mount that lists GONE, which its source no longer has."""
    mounted = mount(origin)
    os.stat(mounted / GONE)
    (origin / GONE).unlink()
    return mounted


def shell(cli, options, script, *arguments, **keywords):
    return cli("run", *options, "--", "sh", "-c", script, "sh", *arguments, **keywords)


def test_a_swallowed_failure_fails_a_strict_job_and_counts_once(lacking, cli):
    result = shell(cli, ["--strict"], SWALLOW, lacking / GONE, lacking / SOUND)
    assert result.returncode == 125
    assert f"--strict: 1 read of {lacking} failed" in result.stderr
    assert "00000.bin" in result.stderr.partition("the last failure: ")[2]


def test_only_failures_during_a_strict_job_count(lacking, cli):
    assert shell(cli, [], SWALLOW, lacking / GONE).returncode == 0
    assert shell(cli, ["--strict"], SWALLOW, lacking / SOUND, lacking / "absent").returncode == 0
    assert shell(cli, ["--strict"], SWALLOW, lacking / GONE).returncode == 125


def test_the_commands_own_failure_wins(lacking, cli):
    result = shell(cli, ["--strict"], f"{SWALLOW}; exit 7", lacking / GONE)
    assert result.returncode == 7
    assert "--strict: 1 read" in result.stderr


def test_failed_read_ahead_is_no_failed_read(lacking, epochfs, cli):
    script = """echo "$3" | "$1" plan "$2" -
    while "$1" stats "$2" --json | grep -q '"last_error": null'; do sleep 0.01; done"""
    assert shell(cli, ["--strict"], script, epochfs, lacking, GONE).returncode == 0
    assert "00000.bin" in lacking.stats()["last_error"]


@pytest.mark.parametrize(
    "script",
    [
        """kill -9 $("$1" stats data --json | sed 's/.*"pid": \\([0-9]*\\).*/\\1/'); ! df data""",
        '"$1" unmount data',
        '"$1" unmount data && "$1" mount origin data',
    ],
    ids=["killed", "unmounted", "replaced"],
)
def test_a_lost_mount_fails_a_strict_job(script, origin, tmp_path, epochfs, cli):
    cli("mount", origin, "data", cwd=tmp_path, check=True)
    result = shell(cli, ["--strict"], f"{script}; true", epochfs, cwd=tmp_path)
    assert result.returncode == 125
    assert f"--strict: {tmp_path}/data died, hung or was unmounted" in result.stderr


def test_a_strict_job_does_not_start_beside_a_dead_mount(origin, tmp_path, mount, cli):
    mounted = mount(origin)
    mounted.kill(detach=False)
    result = cli("run", "--strict", "--", "touch", tmp_path / "ran")
    assert result.returncode == 125
    assert f"{mounted} is dead or hung" in result.stderr
    assert not (tmp_path / "ran").exists()


def test_a_mount_that_the_command_makes_counts_too(origin, tmp_path, epochfs, cli):
    script = f'"$1" mount origin data; stat data/{GONE}; rm origin/{GONE}; cat data/{GONE}; true'
    result = shell(cli, ["--strict"], script, epochfs, cwd=tmp_path)
    assert result.returncode == 125
    assert f"--strict: 1 read of {tmp_path}/data failed" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        "--strict --verbose --mount origin data",
        "--mount origin data --verbose --strict",
        "--mount origin data --strict --memory 8M --verbose --mount origin other",
    ],
)
def test_the_options_stand_before_or_after_a_mount(options, origin, tmp_path, cli):
    script = f"echo $EPOCHFS_VERBOSE $1; test -f data/{GONE}; rm origin/{GONE}; ! cat data/{GONE}"
    result = shell(cli, shlex.split(options), script, "--strict", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (125, "1 --strict\n")


def test_options_after_the_command_are_its_own(cli):
    result = cli("run", "sh", "-c", "echo $EPOCHFS_VERBOSE $0", "--verbose", check=True)
    assert result.stdout == "--verbose\n"
