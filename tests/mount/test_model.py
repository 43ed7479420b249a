"""Random operations on a random tree must give the same on the mount as on the directory."""

import errno
import mmap
import os
import random
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from mount.samples import KIB, MIB, evict

NAME_PARTS = [
    "a",
    "b",
    "Z",
    "0",
    " ",
    "+",
    "%20",
    "&",
    "é",
    "猫",
    "-",
    ".x",
    "#",
    "?",
    "'",
    "<",
    ":",
]
CHUNK = 256 * KIB
SIZES = [0, 1, 4095, 4096, 4097, 39_000, CHUNK - 1, CHUNK, CHUNK + 1, MIB + 7, 5 * MIB + 3]
SETTINGS = [
    [],
    ["--memory", "4M", "--cache-size", "2M"],
    ["--memory", "8M", "--cache-size", "0"],
    ["--prefetch", "off"],
]


def grow(rng, directory, depth):
    """Fills a directory and returns the paths of all that is in it."""
    directory.mkdir()
    paths = []
    for number in range(rng.randint(3, 9)):
        path = directory / f"n{''.join(rng.choices(NAME_PARTS, k=rng.randint(0, 4)))}{number}"
        paths.append(path)
        if depth and rng.random() < 0.35:
            paths += grow(rng, path, depth - 1)
        else:
            size = rng.choice(SIZES) if rng.random() < 0.6 else rng.randrange(600_000)
            path.write_bytes(rng.choice([rng.randbytes(size), (b"text " * size)[:size]]))
    return paths


def describe(path):
    status = os.stat(path)
    return "directory" if stat.S_ISDIR(status.st_mode) else status.st_size


def list_names(path):
    return sorted((entry.name, entry.is_dir()) for entry in os.scandir(path))


def read_range(path, offset, length):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, length, offset)
    finally:
        os.close(descriptor)


def map_range(path, offset, length):
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size == 0:
            return b""
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
            return view[offset : offset + length]


def read_in_pieces(path, piece):
    with open(path, "rb") as file:
        return b"".join(iter(lambda: file.read(piece), b""))


def outcome(operation, *arguments):
    try:
        return operation(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def operate(seed, root, mounted, names, cli):
    rng = random.Random(seed)
    for step in range(120):
        name = rng.choice(names) + rng.choice([""] * 8 + ["/missing", "x"])
        offset = rng.choice([0, rng.randrange(CHUNK), rng.randrange(6 * MIB)])
        length = rng.choice([1, 5000, CHUNK, 2 * MIB])
        operation, *arguments = rng.choice(
            [
                (describe,),
                (list_names,),
                (read_range, offset, length),
                (map_range, offset, length),
                (read_in_pieces, rng.choice([10_000, MIB])),
            ]
        )
        expected = outcome(operation, root / name, *arguments)
        same = outcome(operation, mounted / name, *arguments) == expected
        assert same, f"seed {seed}, step {step}: {operation.__name__} {name!r} {arguments}"
        # Neither of these may change any result. The plans are wrong on purpose.
        if rng.random() < 0.3:
            outcome(evict, mounted / name)
        if rng.random() < 0.04:
            cli("plan", mounted, "-", input="\n".join(rng.choices(names, k=30)))


@pytest.mark.parametrize("seed", range(len(SETTINGS)))
@pytest.mark.parametrize("kind", ["local", "nginx", "nginx without sizes", "minio"])
def test_the_mount_agrees_with_the_directory(kind, seed, tmp_path, mount, cli, nginx, request):
    root = tmp_path / "tree"
    names = [str(path.relative_to(root)) for path in grow(random.Random(seed), root, 3)]
    source, env = root, None
    if kind == "minio":
        minio = request.getfixturevalue("minio")
        source, env = f"s3://{minio.bucket(root)}", minio.env
    elif kind != "local":
        source = nginx(root, config="" if kind == "nginx" else "autoindex_exact_size off;").url

    # The second mount starts from whatever the first left in the cache.
    for round_number in range(2):
        mounted = mount(source, *SETTINGS[seed], env=env)
        seeds = [seed * 100 + round_number * 10 + reader for reader in range(3)]
        with ThreadPoolExecutor(len(seeds)) as pool:
            readers = [pool.submit(operate, s, root, mounted, [*names, "."], cli) for s in seeds]
            for reader in readers:
                reader.result()
        stats = mounted.stats()
        assert stats["failed_reads"] == 0
        assert stats["peak_memory_bytes"] <= stats["memory_limit_bytes"]
        mounted.unmount()
