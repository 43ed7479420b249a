"""Flat twins, on real mounts, against h5py and netCDF4 on the originals."""

import json
import random
import subprocess
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from bench import programs
from mount.twin_files import counted, write_corners, write_numbered_virtual, write_virtual
from mount.twin_oracle import DEAD_END, cause_of_failure, check_directory

MIB = 2**20


def with_current_h5py(script, *arguments):
    command = [programs.conda_torch_python(), Path(__file__).with_name(script), *arguments]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


def test_public_files(mount, public_files):
    mounted = mount(public_files, "--flat-hdf5")
    report = json.loads(with_current_h5py("twin_oracle.py", public_files, mounted.path))
    assert report["files"] == 46 and report["flattened"] > 200 and not report["not flat"]
    assert sorted(report["dead ends"]) == ["missing_file.hdf5", "somefile"]
    assert len(report["unreadable"]) == 3
    for path, name in report["unreadable"]:
        cause = cause_of_failure(mounted, path, name)
        assert all(part in cause for part in ("lzo1.h5", name, "305 (lzo)", "HDF5_PLUGIN_PATH"))
    unchunked = "hdf5-json/ex_image2.h5"
    assert (mounted / unchunked).read_bytes() == (public_files / unchunked).read_bytes()


def all_flat_and_compared(report):
    """Before 2.0, libhdf5 cannot read a variable-length fill value in the original's chunks."""
    return not report["not flat"] and {name for _, name in report["unreadable"]} <= {"/texts"}


def test_random_files_and_corners(mount, source):
    write_corners(source, seed=1)
    mounted = mount(source, "--flat-hdf5")
    report = check_directory(source, mounted.path)
    assert report["files"] == 4 and report["flattened"] > 60
    assert all_flat_and_compared(report)
    with h5py.File(mounted / "latest.h5") as file:
        assert file["texts"][1:].tolist() == [b"", b"long " * 2000, *[b"none"] * 6]
        assert file["second"][()].tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
        assert file["raw edge"][()].tolist() == list(range(1, 11))
        assert file["same"].dims[0]["rows"].chunks is None
    mounted.unmount()

    with_current_h5py("hdf5_random.py", source, 20)
    report = json.loads(with_current_h5py("twin_oracle.py", source, mount(source, "--flat-hdf5")))
    assert report["files"] == 8 and all_flat_and_compared(report)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_sparse_grids_cost_what_was_written(mount, source, libver):
    rng = random.Random(2)
    grids = {"fixed": (600_000, 600_000), "grows": (4 * 10**9, None)}
    written = {name: rng.sample(range(size), 20) for name, (size, _) in grids.items()}
    with h5py.File(source / "sparse.h5", "w", libver=libver) as file:
        for name, (size, most) in grids.items():
            file.create_dataset(name, (size,), "u1", chunks=(1,), maxshape=(most,), fillvalue=9)
            for at in written[name]:
                file[name][at] = at % 7
        file.create_dataset("plane", (10**6, 10**6), "u1", chunks=(2, 2), maxshape=(None, None))
        file["plane"][987_654, 321] = 5
    with h5py.File(mount(source, "--flat-hdf5") / "sparse.h5") as file:
        for name, places in written.items():
            assert [file[name][at : at + 2].tolist() for at in places] == [
                [at % 7, 9] for at in places
            ]
        assert file["plane"][987_654, 320:323].tolist() == [0, 5, 0]


def test_netcdf_keeps_its_dimensions(mount, source):
    with netCDF4.Dataset(source / "weather.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("station", 3)
        file.createVariable("time", "f8", ["time"])[:] = counted(5)
        file.createVariable("rain", "f4", ["time", "station"], zlib=True)[:] = counted(5, 3)
        file.createVariable("late", "i2", ["time"], fill_value=-9)[:2] = [1, 2]
        file.createVariable("never", "i2", ["time", "station"])
        file.createVariable("remark", str, ["time"])[1] = "wet"
        inner = file.createGroup("inner")
        inner.createDimension("event", None)
        inner.createVariable("size", "i4", ["station", "event"])[:] = counted(3, 2)
        inner["size"].units = "mm"

    def contents(group):
        return (
            [(name, len(size), size.isunlimited()) for name, size in group.dimensions.items()],
            [(n, v.dimensions, v.__dict__, v[:].tolist()) for n, v in group.variables.items()],
            [contents(child) for child in group.groups.values()],
        )

    flat = mount(source, "--flat-hdf5") / "weather.nc"
    with netCDF4.Dataset(source / "weather.nc") as original, netCDF4.Dataset(flat) as twin:
        assert contents(twin) == contents(original)
        assert twin["rain"].chunking() == "contiguous" and twin.dimensions["time"].isunlimited()


def test_shapes_decode_nothing_and_data_lies_apart(mount, nginx, source):
    rng = np.random.default_rng(3)
    with h5py.File(source / "two.h5", "w") as file:
        for name in "ab":
            data = rng.integers(0, 255, (8, MIB // 2), "u1")
            file.create_dataset(name, data=data, chunks=(1, MIB // 2), compression="lzf")
    mounted = mount(nginx(source).url, "--flat-hdf5")
    with h5py.File(mounted / "two.h5") as file:
        assert file["a"].shape == file["b"].shape == data.shape
        first, second = sorted(file[name].id.get_offset() for name in "ab")
        assert mounted.stats()["bytes_decoded"] == 0
        assert first >= (source / "two.h5").stat().st_size + 2 * MIB
        assert second >= first + data.nbytes + 2 * MIB
        assert np.array_equal(file["b"][5], data[5])


def write_rows(path, first):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=first + counted(4, 3), compression="lzf")


def test_virtual_and_external_data_inside_the_source(mount, source, monkeypatch):
    for number in range(3):
        write_rows(source / "parts" / f"{number}%.h5", 100 * number)
    (source / "parts" / "raw").write_bytes(b"pad" + counted(8).tobytes())
    with h5py.File(source / "parts" / "middle.h5", "w") as file:
        write_virtual(file, "data", ("2%%.h5", "data"))
        file["link"] = h5py.ExternalLink("../whole.h5", "own")
    with h5py.File(source / "whole.h5", "w") as file:
        file["own"] = counted(4, 3)
        sources = [("parts/0%%.h5", "data"), (".", "own"), ("parts/middle.h5", "data")]
        write_virtual(file, "joined", *sources, ("parts/middle.h5", "link"))
        write_numbered_virtual(file, "numbered", "parts/%b%%.h5")
        pieces = [("parts/raw", 19, 16), ("parts/raw", 3, 16)]
        file.create_dataset("external", (2, 4), "i4", external=pieces)
    mounted = mount(source, "--flat-hdf5")
    monkeypatch.chdir(source)
    report = check_directory(source, mounted.path)
    assert report == {"files": 5, "flattened": 3, "not flat": [], "unreadable": [], "dead ends": []}
    with h5py.File(mounted / "whole.h5") as file:
        assert file["joined"][::4, 0].tolist() == [1, 1, 201, 1, -1]
        assert file["numbered"][::4, 0].tolist() == [1, 101, 201]
        assert file["external"][:, 0].tolist() == [5, 1]


def test_sources_that_are_missing_or_outside(mount, tmp_path, source):
    secret = tmp_path / "secret.h5"
    for path in secret, source / "a0.h5", source / "a1.h5", source / "b0.h5":
        write_rows(path, 0)
    (source / "short").write_bytes(bytes(10))
    with h5py.File(source / "bad.h5", "w") as file:
        file["link"] = h5py.ExternalLink(str(source / "a0.h5"), "data")
        write_virtual(file, "good", ("a0.h5", "data"))
        write_virtual(file, "renamed", ("a0.h5", "data"), ("gone.h5", "data"))
        write_virtual(file, "no dataset", ("a0.h5", "gone"))
        write_virtual(file, "shrunk", ("a0.h5", "data"), rows=6)
        write_virtual(file, "above", ("../secret.h5", "data"))
        write_virtual(file, "absolute", (str(secret), "data"))
        write_virtual(file, "prefix", ("secret.h5", "data"))
        write_virtual(file, "by link", (".", "link"))
        write_virtual(file, "nested", (".", "renamed"))
        write_virtual(file, "ring", (".", "ring"))
        write_numbered_virtual(file, "gap", "b%b.h5", "a%b.h5")
        write_numbered_virtual(file, "none", "../secret%b.h5")
        names = {"above": "../secret.h5", "absolute": secret, "prefix": "secret.h5", "cut": "short"}
        for name, path in names.items():
            file.create_dataset(f"raw {name}", (4, 3), "i4", external=[(str(path), 0, 48)])
        write_virtual(file, "over raw", (".", "raw absolute"))
    prefixes = {f"HDF5_{kind}_PREFIX": str(tmp_path) for kind in ("VDS", "EXT", "EXTFILE")}
    mounted = mount(source, "--flat-hdf5", env=prefixes)
    for name, words in {
        "renamed": "gone.h5 is missing",
        "no dataset": "gone in a0.h5: it is missing",
        "shrunk": "smaller",
        "above": "../secret.h5 is outside the source",
        "absolute": "secret.h5 is outside the source",
        "prefix": "secret.h5 is missing",
        "by link": "outside the source",
        "nested": "gone.h5 is missing",
        "ring": "nested",
        "gap": "b1.h5 is missing",
        "raw above": "outside the source",
        "raw absolute": "outside the source",
        "raw prefix": "secret.h5 is missing",
        "raw cut": "short is cut short",
        "over raw": "external storage",
    }.items():
        cause = cause_of_failure(mounted, "bad.h5", name)
        assert "bad.h5" in cause and f"dataset /{name}:" in cause and words in cause
    with h5py.File(mounted / "bad.h5") as file:
        assert np.array_equal(file["good"][:4], counted(4, 3))
        with pytest.raises(KeyError):
            file["none"]
    assert "secret0.h5 is outside the source" in mounted.log()
    tree = mount(source, "--expand")
    for name in "renamed", "raw absolute":
        with pytest.raises(OSError, match="Input/output"):
            (tree / "bad.h5" / f"{name}.npy").read_bytes()
        assert f"dataset /{name}:" in tree.stats()["last_error"]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_links_cannot_be_followed_out_of_the_source(mount, tmp_path, source, monkeypatch, libver):
    write_rows(tmp_path / "secret.h5", 0)
    write_rows(source / "inside.h5", 50)
    outside = [str(tmp_path / "secret.h5"), "../secret.h5", "secret.h5", "../source/inside.h5"]
    with h5py.File(source / "links.h5", "w", libver=libver) as file:
        for name, others in ("few", 0), ("many", 300):
            group = file.create_group(name, track_order=others > 0)
            for number, path in enumerate([*outside, "inside.h5"]):
                group[f"link {number}"] = h5py.ExternalLink(path, "data")
            group["café"], group["soft"] = file["/"], h5py.SoftLink("link 4")
            for number in range(others, 0, -1):
                group[str(number)] = group
    mounted = mount(source, "--flat-hdf5")
    assert sorted(check_directory(source, mounted.path)["dead ends"]) == sorted(2 * outside)
    monkeypatch.chdir(tmp_path)
    with h5py.File(mounted / "links.h5") as file:
        for group in file.values():
            assert [group.get(f"link {number}") for number in range(4)] == [None] * 4
            assert group["soft"][0, 0] == 51
    with h5py.File(mount(source / "links.h5", "--flat-hdf5") / "links.h5") as file:
        assert file["few"].get("link 4", getlink=True).path == DEAD_END
