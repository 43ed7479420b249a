"""HDF5 files as trees, on real mounts, against h5py."""

import ctypes
import errno
import json
import os
import re
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from bench import programs
from h5py import h5d, h5p, h5s, h5t
from mount.hdf5_oracle import check_file, load_json
from mount.source_checks import noise
from mount.twin_files import write_numbered_virtual

BYTES = h5py.vlen_dtype(np.uint8)
JPEG, PNG = b"\xff\xd8\xff\xe0", b"\x89PNG\r\n\x1a\n"


def with_every_filter(script, *arguments):
    command = [programs.conda_torch_python(), Path(__file__).with_name(script), *arguments]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    return result.stdout


def failure(mounted, action):
    """The daemon's words for the EIO with which `action` ends."""
    with pytest.raises(OSError) as caught:
        action()
    assert caught.value.errno == errno.EIO
    return mounted.stats()["last_error"]


def create_raw(group, name, stored_type, data, shape, properties=None):
    """A dataset of a type that h5py would not choose, with `data` as its very bytes."""
    space = h5s.create_simple(shape)
    dataset = h5d.create(group.id, name.encode(), stored_type, space, properties)
    dataset.write(h5s.ALL, h5s.ALL, np.frombuffer(data, np.uint8).copy(), stored_type)


def string_type(size, padding):
    stored = h5t.C_S1.copy()
    stored.set_size(size)
    stored.set_strpad(padding)
    return stored


def create_rows(group, name, rows, **options):
    dataset = group.create_dataset(name, (len(rows),), BYTES, **options)
    for number, row in enumerate(rows):
        dataset[number] = np.frombuffer(row, np.uint8)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


def test_public_files_equal_h5py(mount, public_files):
    mounted = mount(public_files, "--expand")
    report = json.loads(with_every_filter("hdf5_oracle.py", public_files, mounted.path))
    assert report["files"] == 46 and report["datasets"] > 2500
    assert len(report["unreadable"]) == 3
    for stem in report["unreadable"]:
        words = failure(mounted, Path(f"{stem}.npy").read_bytes)
        assert "Tables_lzo1.h5" in words and Path(stem).name in words and "lzo" in words.lower()
    assert np.load(mounted / "hdf5-json/tall.h5/g1/g1.1/dset1.1.2/01.npy") == 1
    links = mounted / "jhdf/test_file.hdf5/links_group"
    assert (links / "broken_soft_link").is_symlink() and (links / "external_link.npy").is_file()


def test_random_shapes_chunks_types_and_filters(mount, source):
    with_every_filter("hdf5_random.py", source, os.environ.get("SEED", 1))
    mounted = mount(source, "--expand", "--labels", "labels")
    report = json.loads(with_every_filter("hdf5_oracle.py", source, mounted.path))
    assert report == {"files": 4, "datasets": 138, "unreadable": []}
    for group in (mounted / "labels.h5").iterdir():
        wanted = [f"{row:03}.pgm" for row in range(1, 600, 3)]
        assert sorted(os.listdir(group / "images.by-label/1")) == wanted


def write_types(file):
    padded = np.dtype({"names": ["a", "b"], "formats": ["<u4", "<f8"], "offsets": [0, 8]})
    file["padded"] = np.array([(1, 2.5), (3, 4.5)], padded)
    backwards = {"names": ["late", "early"], "formats": [">i2", "u1"], "offsets": [4, 1]}
    file["backwards"] = np.array([(258, 3)], np.dtype(backwards))
    file["odd names"] = np.ones(2, [("it's \\ \"\n", "u1"), ("größe", "<f2")])
    file["bool"] = [True, False]
    file["complex"] = np.array([1 + 2j], ">c8")
    file["long double"] = np.zeros(2, np.longdouble)
    file["dates"] = np.array(["2020-02-29"], "M8[s]").astype(h5py.opaque_dtype("M8[s]"))
    file["opaque"] = np.void(b"a\0b")
    file.create_dataset("enum", data=[0, 300], dtype=h5py.enum_dtype({"a": 0, "b": 300}, ">i2"))
    file.create_dataset("arrays", (4,), np.dtype((">i2", (2, 3))))[...] = np.ones((4, 2, 3))
    create_raw(file, "bits", h5t.STD_B16BE, b"\1\2\3\4", (2,))
    create_raw(file, "spaces", string_type(4, h5t.STR_SPACEPAD), b"a b c   ", (2,))
    create_raw(file, "leftovers", string_type(4, h5t.STR_NULLTERM), b"a\0xyabcd", (2,))
    record = h5t.create(h5t.COMPOUND, 12)
    record.insert(b"text", 1, string_type(4, h5t.STR_NULLTERM))
    record.insert(b"number", 8, h5t.STD_I16BE)
    create_raw(file, "record", record, b"-a\0xy---\0\1--", (1,))
    twelve_bits = h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(2)
    create_raw(file, "twelve bits", twelve_bits, b"\xfc\x3f\x07\xc0", (2,))
    file["null"] = h5py.Empty("f4")
    file["scalar"] = 2.5
    file.create_dataset("no rows", (0, 3), "i4")
    file.create_dataset("empty rows", (3, 0), "i4")
    file.create_dataset("unwritten", (11, 2), "i2", fillvalue=-3)
    file["named type"] = np.dtype("i4")


def write_filter_corners(file):
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_chunk((64,))
    properties.set_fletcher32()
    properties.set_shuffle()
    create_raw(file, "checksum first", h5t.IEEE_F64LE, np.arange(64.0).tobytes(), (64,), properties)
    file.create_dataset("all ones", data=np.full(16, -1, "i4"), fletcher32=True)
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_chunk((4,))
    properties.set_shuffle()
    dont_filter_partial_chunks = 2
    set_options = ctypes.CDLL(h5p.__file__).H5Pset_chunk_opts
    assert set_options(ctypes.c_int64(properties.id), dont_filter_partial_chunks) == 0
    values = np.arange(1000, 1010, dtype="<i4").tobytes()
    create_raw(file, "raw edge", h5t.STD_I32LE, values, (10,), properties)
    for name, maxshape in (("fixed", (8, 8)), ("growing", (3, None))):
        file.create_dataset(name, data=np.arange(9).reshape(3, 3), chunks=(2, 2), maxshape=maxshape)
    file.create_dataset("scaled", data=np.arange(900) % 7, scaleoffset=0, compression="lzf")


def test_types_and_filter_corners(mount, source):
    with h5py.File(source / "a.h5", "w", libver="latest") as file:
        write_types(file)
        write_filter_corners(file)
    with h5py.File(source / "wide.h5", "w", libver="latest") as file:
        file["wide"] = np.ones(1, [(f"{i}" + "\t" * 100, "u1") for i in range(200)])
    root = mount(source, "--expand") / "a.h5"
    assert check_file(source / "a.h5", root) == 26
    padded = np.load(root / "padded.npy").dtype
    assert padded.itemsize == 16 and padded.fields["b"][1] == 8
    assert np.load(root / "spaces.npy").tolist() == [b"a b", b"c"]
    assert np.load(root / "leftovers.npy").tolist() == [b"a", b"abcd"]
    assert np.load(root / "twelve bits.npy").tolist() == [-1, 1]
    assert np.load(root / "raw edge.npy").tolist() == list(range(1000, 1010))
    wide = root / "../wide.h5/wide.npy"
    assert len(np.load(wide, allow_pickle=True).dtype) == 200  # else NumPy refuses a long header
    paths = [root / "padded.npy", wide, root / "odd names.npy"]
    assert [path.read_bytes()[6] for path in paths] == [1, 2, 3]


def test_attributes_and_values_without_an_array_form(mount, source):
    with h5py.File(source / "a.h5", "w") as file:
        target = file.create_dataset("g/target", data=np.zeros((5, 5)))
        file.attrs["title"] = 'a "b"\n\\ é'
        file["g"].attrs["on a group"] = True
        target.attrs.update(
            floats=[0.1, 1.0, 1e300, np.nan, np.inf, -np.inf],
            largest=np.uint64(2**64 - 1),
            smallest=np.int64(-(2**63)),
            latin=np.bytes_(b"caf\xe9"),
            nothing=h5py.Empty("i4"),
            no_items=np.zeros((2, 0)),
            records=np.array([(1, [0.5, 2])], [("n", ">i2"), ("xy", "f2", 2)]),
            words=["", "b"],
            complex=1 - 2j,
            opaque=np.void(b"\0\xff"),
            root=file.ref,
        )
        references = file.create_dataset("references", (2,), h5py.ref_dtype)
        references[0] = target.ref
        file.create_dataset("region", (), h5py.regionref_dtype)[()] = target.regionref[1:3, 2:]
        file["mixed"] = np.array([(7, "seven")], [("n", "i4"), ("word", h5py.string_dtype())])
    root = mount(source / "a.h5").path
    assert check_file(source / "a.h5", root) == 4
    values = load_json(root / "g/target.attrs.json")
    assert values["floats"] == [0.1, 1.0, 1e300, "NaN", "Infinity", "-Infinity"]
    assert isinstance(values["floats"][1], float)
    assert values["largest"] == 2**64 - 1 and values["latin"] == {"hex": "636166e9"}
    assert load_json(root / "mixed/0.json") == {"n": 7, "word": "seven"}
    region = {"reference": "/g/target", "first": [1, 2], "last": [2, 4]}
    assert load_json(root / "region.json") == region


def test_variable_length_rows(mount, source):
    rows = [JPEG + noise(40000), PNG + noise(9), b"", b"\xff\xd8", noise(100000)] * 3
    with h5py.File(source / "a.h5", "w", userblock_size=512) as file:
        create_rows(file, "plain", rows)
        create_rows(file, "chunked", rows, chunks=(4,), compression="lzf")
        compact = h5p.create(h5p.DATASET_CREATE)
        compact.set_layout(h5d.COMPACT)
        create_rows(file, "compact", rows[:3], dcpl=compact)
        first, second = (file.create_dataset(name, (40,), BYTES) for name in ("first", "second"))
        for row in (*range(39, 4, -1), *range(0, 40, 3)):  # in one heap, backwards, and rewritten
            first[row] = np.full(2 + row, row, np.uint8)
            second[row] = np.full(90 - row, 100 + row, np.uint8)
        file["words"] = np.array([[f"é{i}{j}" for j in range(11)] for i in range(2)], object)
        file["word"] = "only one"
        numbers = file.create_dataset("numbers", (3,), h5py.vlen_dtype("<f4"))
        numbers[1] = [1.5, 2.5]
        file.create_dataset("none", (0,), BYTES)
        layout = h5py.VirtualLayout((3,), h5py.string_dtype())
        layout[:] = h5py.VirtualSource("b.h5", "words", (3,))
        file.create_virtual_dataset("virtual", layout)
    with h5py.File(source / "b.h5", "w") as file:
        file["words"] = ["in", "another", "file"]
    root = mount(source, "--expand") / "a.h5"
    assert check_file(source / "a.h5", root) == 10
    names = ["00.jpg", "01.png", "02.bin", "03.bin", "04.bin"]
    assert sorted(os.listdir(root / "plain"))[:5] == names
    assert (root / "words/1_07.txt").read_text("utf-8") == "é17"
    assert (root / "virtual/1.txt").read_text() == "another"


def test_listing_encoded_rows_fetches_only_their_beginnings(mount, nginx, source):
    with h5py.File(source / "a.h5", "w") as file:
        create_rows(file, "images", [JPEG + noise(200000)] * 60)
    server = nginx(source)
    assert len(os.listdir(mount(f"{server.url}a.h5") / "images")) == 60
    fetched = sum(request.body_bytes for request in server.data_requests())
    assert fetched < (source / "a.h5").stat().st_size / 4


def test_links(mount, tmp_path, source):
    (source / "sub").mkdir()
    for path in (tmp_path / "outside.h5", source / "sub/other.h5"):
        with h5py.File(path, "w") as file:
            file["g/data"] = [4, 5]
            file["g/data.npy"] = [6]
    with h5py.File(source / "a.h5", "w") as file:
        file.attrs["of"] = "root"
        file["g/data"] = [1, 2, 3]
        file["g/data"].attrs["unit"] = "m"
        file["g/word"] = "text"
        file["g/root"], file["g/self"], file["h/again"] = file, file["g"], file["g/data"]
        soft = {"soft": "/g/data", "g/near": "./word", "chain": "soft", "through": "g/self/data"}
        soft.update({"dangling": "/no/where", "loop": "loop", "near miss": "/g/data.npy"})
        for name, target in soft.items():
            file[name] = h5py.SoftLink(target)
        file["external"] = h5py.ExternalLink("sub/other.h5", "/g/data")
        file["external root"] = h5py.ExternalLink("sub/other.h5", "/")
        file["external clash"] = h5py.ExternalLink("sub/other.h5", "g/data.npy")
        file["up"] = h5py.ExternalLink("../outside.h5", "/g")
        file["absolute"] = h5py.ExternalLink(str(tmp_path / "outside.h5"), "/g")
        level = file.create_group("doubling")
        for _ in range(60):
            level["right"] = level.create_group("left")
            level = level["left"]
    mounted = mount(source, "--expand")
    root = mounted / "a.h5"
    for name in ("soft", "chain", "through", "h/again", "g/root/g/self/data"):
        assert np.load(root / f"{name}.npy").tolist() == [1, 2, 3]
        assert np.load(root / name / "2.npy") == 3
        assert load_json(root / f"{name}.attrs.json") == {"unit": "m"}
    assert os.readlink(root / "h/again.npy") == "../g/data.npy"
    assert (root / "g/near.txt").read_text() == "text"
    assert load_json(root / "g/root.attrs.json") == {"of": "root"}
    assert (root / "doubling/right/left/right").is_dir()
    assert np.load(root / "external.npy").tolist() == [4, 5]
    assert np.load(root / "external root/g/data/1.npy") == 5
    assert np.load(root / "external clash.npy").tolist() == [6]
    for name in ("dangling", "loop", "near miss", "absolute"):
        assert (root / name).is_symlink() and not os.path.exists(root / name)
    assert not any(name.startswith("up") for name in os.listdir(root))
    assert "left out" in mounted.log()

    alone = mount(source / "a.h5")
    assert not any(name.startswith("external") for name in os.listdir(alone.path))
    assert "--expand" in alone.log()


def test_every_object_gets_a_name_of_its_own(mount, source):
    long = "é" * 200
    names = ["a", "a.npy", "a.attrs", "a.attrs.json", "..", ".attrs.json", long, long + "b"]
    names += ["n" * 244, "n" * 245, "free.npy", "l\nf"]
    with h5py.File(source / "a.h5", "w") as file:
        file.attrs["number"] = -1
        for number, name in enumerate(names):
            file[name] = [number]
            file[name].attrs["number"] = number
        file["link"] = h5py.SoftLink("..")
    root = mount(source / "a.h5").path
    stems = {int(np.load(path / "0.npy")): path.name for path in root.iterdir() if path.is_dir()}
    assert len(os.listdir(root)) == 3 * (len(names) + 1) + 1 and len(stems) == len(names)
    for number, stem in stems.items():
        assert np.load(root / f"{stem}.npy") == [number]
        assert load_json(root / f"{stem}.attrs.json") == {"number": number}
    kept = {name for name in names if os.path.isfile(root / name / "0.npy")}
    assert kept == {"a", "n" * 244, "free.npy", "l\nf"}
    assert re.fullmatch(r"a\.npy~[0-9a-f]{16}", stems[1])
    assert np.load(root / "link.npy") == [4]
    assert load_json(root / ".attrs.json") == {"number": -1}

    with h5py.File(source / "b.h5", "w") as file:
        for number, name in enumerate(["a", "a.npy", stems[1]]):
            file[name] = number
    root = mount(source / "b.h5").path
    assert sorted(int(np.load(path)) for path in root.iterdir()) == [0, 1, 2]
    assert np.load(root / f"{stems[1]}.npy") == 1


def test_one_bad_object_leaves_the_rest_readable(mount, source):
    with h5py.File(source / "a.h5", "w", libver="latest") as file:
        file["good"] = [1, 2]
        file["header"] = [3]
        create_rows(file, "rows", [noise(70000, seed) for seed in range(3)])
        file.create_dataset("vast", (2**40, 2**22), "i8", chunks=(1, 8), maxshape=(None, None))
        file.create_dataset("countless", (2**36,), BYTES, chunks=(64,), maxshape=(None,))
        layout = h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource("renamed.h5", "data", (2,))
        file.create_virtual_dataset("virtual", layout)
        write_numbered_virtual(file, "growing", "gone%b.h5")
        header = h5py.h5o.get_info(file["header"].id).addr
    data = bytearray((source / "a.h5").read_bytes())
    data[header + 12] ^= 0xFF
    data[data.index(noise(70000, 1)) - 32] ^= 0xFF
    (source / "a.h5").write_bytes(data)
    mounted = mount(source / "a.h5", "--memory", "64M")
    assert "/header" in failure(mounted, lambda: os.listdir(mounted / "header"))
    assert "row 1 of /rows" in failure(mounted, (mounted / "rows/1.bin").read_bytes)
    assert "/vast is too large" in failure(mounted, (mounted / "vast.npy").read_bytes)
    assert "--memory" in failure(mounted, lambda: os.listdir(mounted / "countless"))
    assert "renamed.h5" in failure(mounted, (mounted / "virtual.npy").read_bytes)
    assert "gone" in failure(mounted, lambda: np.load(mounted / "growing.npy"))
    assert (mounted / "rows/2.bin").read_bytes() == noise(70000, 2)
    assert np.load(mounted / "good.npy").tolist() == [1, 2]


def test_a_damaged_attribute_leaves_its_dataset_readable(mount, source):
    with h5py.File(source / "a.h5", "w") as file:
        file["data"] = [1, 2]
        for node in (file, file["data"]):
            node.attrs.update({f"number {i}": i for i in range(5)})
        file["data"].attrs["damaged"] = 1
    data = bytearray((source / "a.h5").read_bytes())
    data[data.index(b"damaged\0") + 8] = 0xFF  # the version and class of its type
    (source / "a.h5").write_bytes(data)
    mounted = mount(source / "a.h5")
    assert "attributes of /data" in failure(mounted, (mounted / "data.attrs.json").read_bytes)
    assert np.load(mounted / "data.npy").tolist() == [1, 2]
