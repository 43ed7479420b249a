"""Damaged HDF5 files, and what becomes of the program that reads them."""

import ctypes
import json
import os
import random
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
from bench import programs
from bench.process import alive, wait_until
from mount.twin_files import counted, write_virtual
from mount.twin_oracle import cause_of_failure

# A filter that does to libhdf5 what the first byte of the chunk says, as a bad file might.
UNRULY_FILTER = r"""
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

long H5Fget_obj_ids(long, unsigned, size_t, long *), H5Dopen2(long, const char *, long);
long H5Dget_type(long);
int H5Dread(long, long, long, long, long, void *);

/* It does end, and long before its processor time has. */
static void read_in_circles(void)
{
    static char into[1 << 16];
    long file;
    H5Fget_obj_ids(0x1f, 1, 1, &file);
    long dataset = H5Dopen2(file, "track", 0), type = H5Dget_type(dataset);
    for (int lap = 0; lap < 17000; lap++)
        H5Dread(dataset, type, 0, 0, 0, into);
}

static size_t undo(unsigned flags, size_t n, const unsigned *values, size_t length, size_t *room,
                   void **buffer)
{
    char *bytes = *buffer;
    while (*(volatile char *)bytes == 's') {
    }
    if (bytes[0] == 'c')
        raise(SIGSEGV);
    if (bytes[0] == 'r')
        read_in_circles();
    if (bytes[0] == 'm' || bytes[0] == 'g') {
        struct rlimit allowed;
        getrlimit(RLIMIT_DATA, &allowed);
        bytes[1] = malloc(bytes[0] == 'm' ? 1 << 20 : 100 << 20) != NULL;
        bytes[2] = allowed.rlim_cur >> 20;
    }
    if (bytes[0] == 'w') {
        bytes[1] = open("/dev/null", O_RDONLY) >= 0;
        bytes[2] = malloc(1 << 30) != NULL;
    }
    return length;
}

static struct {
    int version, id;
    unsigned encodes, decodes;
    const void *name, *can_apply, *set_local, *filter;
} class = {1, 400, 1, 1, "unruly", 0, 0, undo};

int H5PLget_plugin_type(void) { return 0; }
const void *H5PLget_plugin_info(void) { return &class; }
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture(scope="session")
def plugins(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugins")
    command = [programs.system_program("cc"), "-shared", "-fPIC", "-xc", "-", "-olibunruly.so"]
    subprocess.run(command, input=UNRULY_FILTER, text=True, cwd=path, check=True)
    return {"HDF5_PLUGIN_PATH": str(path)}


@pytest.fixture
def confined(epochfs):
    """A sanitizer could not work within the limits of a job."""
    return not any(name in epochfs.read_bytes() for name in (b"__asan_init", b"__tsan_init"))


def write_unruly(path, names=("spins", "crashes", "works")):
    with h5py.File(path, "w") as file:
        for name in names:
            options = {"chunks": (4,), "compression": 400, "allow_unknown_filter": True}
            dataset = file.create_dataset(name, (4,), "u1", **options)
            dataset.id.write_direct_chunk((0,), name[:4].encode())


def children(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            found += map(int, path.read_text().split())
    return found


def programs_and_jobs(mounted):
    return [pid for child in children(mounted.pid) for pid in (child, *children(child))]


def kill_idle_job(program):
    """A program forks its next job ahead of the request, and ends if that is killed."""

    def ended():
        for job in children(program):
            with suppress(ProcessLookupError):
                os.kill(job, signal.SIGKILL)
        return not alive(program)

    wait_until(ended, "the idle program to end")


def spinning_job(mounted):
    def find():
        for pid in programs_and_jobs(mounted):
            with suppress(OSError):
                if "libunruly" in Path(f"/proc/{pid}/maps").read_text():
                    found.append(pid)
        return found

    found = []
    wait_until(find, "the job that spins")
    return found[0]


def test_jobs_that_crash_or_spin_fail_alone(mount, confined, source, plugins):
    write_unruly(source / "a.h5")
    mounted = mount(source, "--flat-hdf5", "--timeout", "1s", "--memory", "64M", env=plugins)
    assert "dataset /crashes: libhdf5 crashed" in cause_of_failure(mounted, "a.h5", "crashes")
    assert "dataset /spins: libhdf5 hung" in cause_of_failure(mounted, "a.h5", "spins")
    with h5py.File(mounted / "a.h5") as file:
        first, opened, allocated, last = file["works"][()].tobytes()
    assert bytes([first, last]) == b"wk"
    assert not (confined and (opened or allocated))


def test_a_job_that_reads_in_circles_is_ended(mount, source, plugins):
    write_unruly(source / "a.h5", ["rounds"])
    with h5py.File(source / "a.h5", "a") as file:
        file["track"] = counted(2**15 + 1, dtype="u1")  # more than a job keeps of one read
    mounted = mount(source, "--flat-hdf5", env=plugins)
    with h5py.File(mounted / "a.h5") as file:
        offset = file["rounds"].id.get_offset()
    with open(os.open(mounted / "a.h5", os.O_RDONLY | os.O_DIRECT)) as file, pytest.raises(OSError):
        os.pread(file.fileno(), 4, offset)
    assert "dataset /rounds: libhdf5 hung" in mounted.stats()["last_error"]


def test_only_a_job_that_needs_it_gets_much_memory(mount, confined, source, plugins):
    write_unruly(source / "a.h5", ["modest", "greedy"])
    mounted = mount(source, "--flat-hdf5", "--memory", "64M", env=plugins)
    with h5py.File(mounted / "a.h5") as file:
        for name, mebibytes in {"modest": 16, "greedy": 64 + 96}.items():
            allocated, allowed = file[name][1:3]
            assert allocated and (allowed == mebibytes or not confined)


def test_a_lack_of_memory_is_not_kept_as_damage(mount, confined, source):
    with h5py.File(source / "a.h5", "w", libver="latest") as file:
        file.attrs.create("padded", np.array(b"text", f"S{40 << 20}"))
    mounted = mount(source, "--expand", "--memory", "16M")
    with suppress(OSError):
        (mounted / "a.h5/.attrs.json").read_bytes()
    cause = mounted.stats()["last_error"]
    mounted.unmount()
    mounted = mount(source, "--expand")
    assert json.loads((mounted / "a.h5/.attrs.json").read_bytes()) == {"padded": "text"}
    assert not confined or "raise --memory" in cause


def test_a_missing_plugin_is_not_kept_as_a_misfit_of_labels(mount, source, plugins):
    jpeg = b"\xff\xd8\xff\xe0".ljust(64)
    datasets = {"images": np.frombuffer(jpeg, "u1")[None], "labels": np.array([3.0])}
    for filtered, data in datasets.items():
        with h5py.File(source / f"{filtered}.h5", "w") as file:
            file.update({name: datasets[name] for name in datasets if name != filtered})
            options = {"chunks": data.shape, "compression": 400, "allow_unknown_filter": True}
            dataset = file.create_dataset(filtered, data.shape, data.dtype, **options)
            dataset.id.write_direct_chunk((0,) * data.ndim, data.tobytes())
    mounted = mount(source, "--expand", "--labels", "labels")
    causes = []
    for name in datasets:
        with pytest.raises(OSError):
            os.listdir(mounted / f"{name}.h5/images.by-label")
        causes.append(mounted.stats()["last_error"])
    mounted.unmount()
    mounted = mount(source, "--expand", "--labels", "labels", env=plugins)
    for name, cause in zip(datasets, causes, strict=True):
        assert (mounted / f"{name}.h5/images.by-label/3/0.jpg").read_bytes() == jpeg
        assert f"/{name}: it needs filter 400" in cause


def test_a_cache_image_is_refused(mount, source):
    class Image(ctypes.Structure):
        _fields_ = [("version", ctypes.c_int), ("make", ctypes.c_int), ("age", ctypes.c_int)]

    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_LATEST, h5py.h5f.LIBVER_LATEST)
    configure = ctypes.CDLL(h5py.h5p.__file__).H5Pset_mdc_image_config
    assert configure(ctypes.c_int64(access.id), ctypes.byref(Image(1, 1, -1))) == 0
    with h5py.File(h5py.h5f.create(bytes(source / "a.h5"), fapl=access)) as file:
        file.create_dataset("rows", data=counted(4, 3), chunks=(1, 3))
    for option, name in ("--flat-hdf5", "a.h5"), ("--expand", "a.h5/rows.npy"):
        mounted = mount(source, option)
        with pytest.raises(OSError):
            (mounted / name).read_bytes()
        assert "cache image; run `h5clear -m`" in mounted.stats()["last_error"]
        mounted.unmount()


def test_killed_programs_are_replaced_and_none_is_left(mount, source, plugins):
    write_unruly(source / "a.h5")
    shutil.copy(source / "a.h5", source / "b.h5")
    mounted = mount(source, "--flat-hdf5", env={**plugins, "AWS_SECRET_ACCESS_KEY": "hush"})
    with h5py.File(mounted / "a.h5") as file, h5py.File(mounted / "b.h5"):
        spins = file["spins"].id.get_offset()
    for pid in children(mounted.pid):
        assert b"hush" not in Path(f"/proc/{pid}/environ").read_bytes()
        assert len(os.listdir(f"/proc/{pid}/fd")) == 5
        kill_idle_job(pid)
    with h5py.File(mounted / "b.h5") as file:
        assert file["works"][0] == ord("w")

    # Direct, since the kernel would repeat a read that fails.
    descriptor = os.open(mounted / "a.h5", os.O_RDONLY | os.O_DIRECT)
    with ThreadPoolExecutor() as threads:
        read = threads.submit(os.pread, descriptor, 4, spins)
        os.kill(spinning_job(mounted), signal.SIGKILL)
        with pytest.raises(OSError):
            read.result()
    os.close(descriptor)
    assert "dataset /spins: epochfs-hdf5 was killed" in mounted.stats()["last_error"]

    with h5py.File(mounted / "a.h5") as file:
        assert file["works"][0] == ord("w")
    running = programs_and_jobs(mounted)
    mounted.unmount()
    assert running and not any(map(alive, running))


def test_a_busy_job_ends_with_its_daemon(mount, source, plugins):
    write_unruly(source / "a.h5")
    mounted = mount(source, "--flat-hdf5", env=plugins)
    with ThreadPoolExecutor() as threads:
        threads.submit((mounted / "a.h5").read_bytes)
        running = [spinning_job(mounted), *children(mounted.pid)]
        mounted.kill()
    wait_until(lambda: not any(map(alive, running)), "the programs to end", 5)


def test_a_missing_program_is_named(mount, epochfs, tmp_path, source, monkeypatch):
    write_unruly(source / "a.h5")
    alone = shutil.copy(epochfs, tmp_path)
    monkeypatch.setenv("EPOCHFS", alone)
    mounted = mount(source, "--flat-hdf5")
    with pytest.raises(OSError):
        (mounted / "a.h5").read_bytes()
    assert f"cannot start {alone}-hdf5" in mounted.stats()["last_error"]


def write_sample(path, libver, maxshape=(None, 8)):
    with h5py.File(path, "w", libver=libver) as file:
        file["first"] = counted(3)
        file.create_dataset("group/scaled", data=counted(4, 3), scaleoffset=0)
        write_virtual(file, "virtual", (".", "group/scaled"))
        file.create_dataset("many", data=counted(40, 8), chunks=(1, 2), maxshape=maxshape)
    return path.read_bytes()


def test_a_damaged_chunk_index_never_gives_fill_values(mount, source):
    def damage(name, data, at, change):
        (source / name).write_bytes(data[:at] + bytes([change(data[at])]) + data[at + 1 :])

    old = write_sample(source / "good.h5", "earliest")
    root, leaf, last = old.rindex(b"TREE\1\1"), old.rindex(b"TREE\1\0"), old.index(b"TREE\1\0")
    damage("root.h5", old, root + 6, lambda count: count - 1)
    damage("leaf.h5", old, leaf + 6, lambda count: count - 1)
    damage("key.h5", old, leaf + 32 + 40, lambda row: 0)
    damage("only.h5", old, last + 6, lambda count: count + 1)
    for maxshape, signatures in {
        (40, 8): ["FAHD", "FADB"],
        (None, 8): ["EAHD", "EAIB", "EADB"],
        (None, None): ["BTHD", "BTIN", "BTLF"],
    }.items():
        new = write_sample(source / "good.h5", "latest", maxshape)
        for signature in signatures:
            damage(f"{signature}.h5", new, new.rindex(signature.encode()) + 16, lambda b: b ^ 1)
    (source / "good.h5").unlink()
    mounted = mount(source, "--flat-hdf5")
    for path in source.iterdir():
        name = "group/scaled" if path.stem == "only" else "many"
        cause = cause_of_failure(mounted, path.name, name)
        assert all(part in cause for part in (path.name, name, "chunk index is damaged"))
        with h5py.File(mounted / path.name) as file:
            assert file["first"][()].tolist() == [1, 2, 3]


def test_a_damaged_virtual_source_never_gives_fill_values(mount, source):
    (source / "below").mkdir()
    for path in source / "below/good.h5", source / "below/bad.h5", source / "own.h5":
        with h5py.File(path, "w", userblock_size=512) as file:
            file.create_dataset("data", data=counted(4, 3), chunks=(1, 3))
            write_virtual(file, "virtual", (".", "data"))
        data = bytearray(path.read_bytes())
        data[data.index(b"TREE\1\0") + 6] -= path.stem != "good"
        path.write_bytes(data)
    with h5py.File(source / "a.h5", "w") as file:
        for name in "good", "bad":
            write_virtual(file, name, (f"below/{name}.h5", "data"))
        write_virtual(file, "nested", ("below/bad.h5", "virtual"))
    mounted = mount(source, "--flat-hdf5")
    for path, name in ("a.h5", "bad"), ("a.h5", "nested"), ("own.h5", "virtual"):
        cause = cause_of_failure(mounted, path, name)
        assert all(part in cause for part in (name, "virtual source", "chunk index is damaged"))
    with h5py.File(mounted / "a.h5") as file:
        assert np.array_equal(file["good"][:4], counted(4, 3))


def test_a_short_chunk_is_not_left_to_libhdf5(mount, source):
    """It would serve whatever follows the chunk in its memory."""
    with h5py.File(source / "a.h5", "w") as file:
        for name, options in {"scaled": {"scaleoffset": 0}, "data": {"compression": 1}}.items():
            dataset = file.create_dataset(name, data=counted(4, 3), chunks=(4, 3), **options)
            dataset.id.write_direct_chunk((0, 0), b"too short", filter_mask=1)
        write_virtual(file, "virtual", (".", "data"))
    mounted = mount(source, "--flat-hdf5")
    for name in "scaled", "virtual":
        assert "is damaged" in cause_of_failure(mounted, "a.h5", name)


def test_what_a_cut_file_still_has_is_readable(mount, source):
    data = counted(40, 2**14)
    for name, options in {"plain.h5": {}, "chunked.h5": {"chunks": (1, 2**14)}}.items():
        with h5py.File(source / name, "w") as file:
            file.create_dataset("rows", data=data, **options)
        os.truncate(source / name, data.nbytes // 2)
    mounted = mount(source, "--flat-hdf5")
    for path in source.iterdir():
        with h5py.File(mounted / path.name) as file:
            assert np.array_equal(file["rows"][:3], data[:3])
            with pytest.raises(OSError):
                file["rows"][30]
        cause = mounted.stats()["last_error"]
        assert all(part in cause for part in (path.name, "/rows", "cut"))


def read_through(path):
    """Without libhdf5, which such a file might crash. Data follows a gap of 2 MiB."""
    with open(path, "rb", buffering=0) as file:
        for offset in range(0, min(path.stat().st_size, 2**23), 2**21):
            os.pread(file.fileno(), 2**16, offset)


def test_mutated_and_cut_files_leave_the_daemon_serving(mount, source):
    rng = random.Random(4)
    samples = [write_sample(source / "good.h5", libver) for libver in ("latest", "earliest")]
    for number in range(80):
        data = bytearray(samples[number % 8 > 0])
        for at in rng.sample([at for at, byte in enumerate(data) if byte], 4):
            data[at] = rng.choice([0, 1, 255, rng.randrange(256)])
        (source / f"{number}.h5").write_bytes(data[: None if number % 5 else rng.randrange(9000)])
    mounted = mount(source, "--flat-hdf5", "--timeout", "1s", "--memory", "64M")
    failures = 0
    for number in range(80):
        try:
            read_through(mounted / f"{number}.h5")
        except OSError:
            failures += 1
            assert f"{number}.h5" in mounted.stats()["last_error"]
    assert 10 < failures < 80
    with h5py.File(mounted / "good.h5") as file:
        assert np.array_equal(file["many"], counted(40, 8))
