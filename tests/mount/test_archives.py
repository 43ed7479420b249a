"""Tar and zip archives on real mounts, against GNU tar, tarfile and zipfile."""

import bz2
import errno
import gzip
import io
import lzma
import os
import random
import shutil
import stat
import subprocess
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from bench import programs
from mount.source_checks import MIB, noise, read_at, refusal, write_tree

TAR_FORMATS = {"gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}
DIRECTORY = None


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def snapshot(top):
    """Each path below `top`: a file's bytes, a link's target as text, or DIRECTORY."""
    found = {}
    for entry in list(os.scandir(top)):
        if entry.is_symlink():
            found[entry.name] = os.readlink(entry.path)
        elif entry.is_dir():
            found[entry.name] = DIRECTORY
            found.update({f"{entry.name}/{k}": v for k, v in snapshot(entry.path).items()})
        else:
            found[entry.name] = Path(entry.path).read_bytes()
            assert entry.stat().st_size == len(found[entry.name]), entry.path
    return found


def with_parents(members):
    parents = {str(parent) for name in members for parent in Path(name).parents}
    return {**dict.fromkeys(parents - {"."}, DIRECTORY), **members}


def run(program, *arguments, **options):
    subprocess.run([programs.system_program(program), *arguments], check=True, **options)


def by_gnu_tar(archive, into):
    into.mkdir()
    run("tar", "-xf", archive, "-C", into)
    return snapshot(into)


def by_zipfile(archive):
    members = {}
    with zipfile.ZipFile(archive) as opened:
        for info in opened.infolist():
            data = DIRECTORY if info.is_dir() else opened.read(info)
            link = stat.S_ISLNK(info.external_attr >> 16)
            members[info.filename.rstrip("/")] = data.decode() if link else data
    return with_parents(members)


def tar_of(members, tar_format=tarfile.PAX_FORMAT):
    """`members` are pairs of a name and bytes, a link's target, or a type and a link name."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tar_format) as archive:
        for name, value in members:
            info = tarfile.TarInfo(name)
            if isinstance(value, bytes):
                info.size = len(value)
            else:
                typed = (tarfile.SYMTYPE, value) if isinstance(value, str) else value
                info.type, info.linkname = typed
            archive.addfile(info, io.BytesIO(value) if info.size else None)
    return packed.getvalue()


def zip_of(members, method=zipfile.ZIP_STORED):
    """`members` are pairs of a name and bytes or a link's target."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, value in members:
            info = zipfile.ZipInfo(name)
            info.external_attr = (stat.S_IFLNK if isinstance(value, str) else stat.S_IFREG) << 16
            archive.writestr(info, value, method)
    return packed.getvalue()


def failure(mounted, action, *arguments):
    """The daemon's reason for the EIO with which `action` fails."""
    with pytest.raises(OSError) as raised:
        action(*arguments)
    assert raised.value.errno == errno.EIO
    return mounted.stats()["last_error"]


def test_public_archives_equal_what_the_usual_tools_extract(mount, public_files, root, tmp_path):
    tars, zips = sorted(public_files.glob("*/*.tar")), sorted(public_files.glob("*/*.zip"))
    assert len(tars) >= 8 and len(zips) >= 5
    for path in tars + zips:
        shutil.copyfile(path, root / path.name)
    mounted = mount(root, "--expand")
    for path in zips:
        assert snapshot(mounted / path.name) == by_zipfile(path), path
    for path in tars:
        found = snapshot(mounted / path.name)
        assert found == by_gnu_tar(path, tmp_path / path.name), path
        with tarfile.open(path) as archive:
            for name, info in {os.path.normpath(i.name): i for i in archive}.items():
                if info.isfile():
                    assert found[name] == archive.extractfile(info).read(), (path, name)
                    assert (mounted / path.name / name).stat().st_mtime == int(info.mtime)


def random_members(seed):
    draw = random.Random(seed)

    def name(kind):
        length = draw.choice([1, 3, 8, 60, 99, 100, 101, 120])
        return kind + "".join(draw.choices("abXY09 .-%\\é\n", k=length))

    directories = [""]
    for _ in range(6):
        directories.append(draw.choice(directories) + name("d") + "/")
    members = {}
    for _ in range(40):
        size = draw.choice([1, 511, 512, 513, draw.randrange(1, 100_000)])
        data = draw.choice([noise(size, seed), b"ab" * size, b""])
        members[draw.choice(directories) + name("f")] = data
    for target in draw.sample(sorted(members), 4):
        directory = draw.choice(directories)
        members[directory + name("l")] = "../" * directory.count("/") + target
    return members


def test_random_trees_survive_every_packing(mount, root):
    expected = {}
    for seed in range(4):
        members = random_members(seed)
        packings = {f"{k}.tar": tar_of(members.items(), v) for k, v in TAR_FORMATS.items()}
        packings["stored.zip"] = zip_of(members.items())
        packings["deflated.zip"] = zip_of(members.items(), zipfile.ZIP_DEFLATED)
        for name, packed in packings.items():
            (root / f"{seed}-{name}").write_bytes(packed)
            expected[f"{seed}-{name}"] = with_parents(members)
    mounted = mount(root, "--expand")
    for name, members in expected.items():
        assert snapshot(mounted / name) == members, name


def test_what_gnu_tar_writes_in_each_format(mount, root, tmp_path):
    tree = write_tree(tmp_path / "tree", {"d/file": noise(3000), "empty": b""})
    with open(tree / "holes", "wb") as file:
        for i in range(1, 70):
            file.seek(i * 16384)
            file.write(noise(100, i))
        file.truncate(2 * MIB + 5)
    os.link(tree / "d/file", tree / "hard")
    os.symlink("d/file", tree / "soft")
    (tree / "bare").mkdir()
    options = [[f"--format={name}"] for name in ("v7", "ustar")]
    options += [[f"--format={name}", "--sparse"] for name in ("oldgnu", "gnu")]
    options += [["--format=pax", f"--sparse-version={v}"] for v in ("0.0", "0.1", "1.0")]
    options += [["--blocking-factor=2048"], ["--label=volume"], ["-g", tmp_path / "incremental"]]
    for number, chosen in enumerate(options):
        run("tar", *chosen, "-cf", root / f"{number}.tar", "-C", tree, ".")
    mounted = mount(root, "--expand")
    for number, chosen in enumerate(options):
        assert snapshot(mounted / f"{number}.tar") == snapshot(tree), chosen


def test_members_beyond_four_gibibytes(mount, root):
    """The first member of each is a hole, so they take no room."""
    size = 9 << 30
    for name, tar_format in TAR_FORMATS.items():
        with open(root / f"{name}.tar", "wb") as file:
            huge = tarfile.TarInfo("huge")
            huge.size = size
            file.write(huge.tobuf(tar_format))
            file.seek(size - 3, os.SEEK_CUR)
            file.write(b"end" + tar_of([("after", b"far")], tar_format))
    with open(root / "far.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("huge", b"")
        huge = archive.getinfo("huge")
        huge.file_size = huge.compress_size = size
        file.seek(size - 3, os.SEEK_CUR)
        file.write(b"end")
        archive.start_dir = file.tell()
        archive.writestr("after", b"far")
    mounted = mount(root, "--expand")
    for name in os.listdir(root):
        assert read_at(mounted / name / "huge", size - 4, 100) == b"\0end", name
        assert (mounted / name / "after").read_bytes() == b"far", name


def test_zip64_with_65536_members_and_a_shift_jis_name(mount, root):
    names = [f"{i:05}" for i in range(65536)]
    (root / "many.zip").write_bytes(zip_of((name, b"") for name in names))
    japanese = zip_of([("d/XX.txt", b"so")]).replace(b"XX", "ソ".encode("shift_jis"))
    (root / "japanese.zip").write_bytes(japanese)
    mounted = mount(root, "--expand")
    assert sorted(os.listdir(mounted / "many.zip")) == names
    assert (mounted / "many.zip/65535").read_bytes() == b""
    assert snapshot(mounted / "japanese.zip") == {"d": DIRECTORY, "d/â\\.txt": b"so"}
    assert snapshot(mounted / "japanese.zip") == by_zipfile(root / "japanese.zip")


def test_npz_loads_within_the_least_memory(mount, root):
    large = np.arange(3_000_000, dtype="<u4").reshape(3000, 1000) // 7
    small = np.linspace(0, 1, 100)
    np.savez(root / "stored.npz", large=large, small=small)
    np.savez_compressed(root / "deflated.npz", large=large, small=small)
    mounted = mount(root, "--expand", "--memory", "4M")
    for name in ("stored.npz", "deflated.npz"):
        mapped = np.load(mounted / name / "large.npy", mmap_mode="r")
        for row in (2999, 0, 1500):
            assert np.array_equal(mapped[row], large[row])
        del mapped
        assert np.array_equal(np.load(mounted / name / "large.npy"), large)
        assert np.array_equal(np.load(mounted / name / "small.npy"), small)


def test_no_name_or_link_leads_outside(mount, root):
    (root / "secret").write_bytes(b"secret")
    members = [
        ("../up", b"1"),
        ("d/../../up", b"2"),
        ("/absolute", b"3"),
        ("n" * 256, b"4"),
        ("out", "../secret"),
        ("rooted", str(root / "secret")),
        ("d/top", ".."),
        ("d/through", "top/../../../secret"),
        ("swap", "d"),
        ("swap/file", b"5"),
    ]
    special = [("hard", (tarfile.LNKTYPE, "../secret")), ("device", (tarfile.CHRTYPE, ""))]
    (root / "a.tar").write_bytes(tar_of(members + special))
    (root / "a.zip").write_bytes(zip_of(members))
    mounted = mount(root, "--expand")
    for name in ("a.tar", "a.zip"):
        expected = with_parents({"absolute": b"3", "d/top": "..", "swap/file": b"5"})
        assert snapshot(mounted / name) == expected, name
    assert "out is left out" in mounted.log()


def test_damage_is_named_and_spares_the_rest(mount, root):
    members = {"first": noise(5000, 1), "second": noise(5000, 2)}
    tar, packed = tar_of(members.items()), zip_of(members.items())
    files = {
        "cut.tar": tar[:7000],
        "cut.zip": packed[:-30],
        "joined.tar": tar + tar,
        "page.tar": b"<html>Not found</html>" * 100,
        "changed.zip": packed.replace(members["first"][:8], b"8 others"),
        "bzip2.zip": zip_of(members.items(), zipfile.ZIP_BZIP2),
        "nested.tar": tar_of([("inner.zip", packed)]),
    }
    mounted = mount(write_tree(root, files), "--expand")
    for name, cause in [
        ("cut.tar", "within second"),
        ("cut.zip", "cut short"),
        ("joined.tar", "joined"),
        ("page.tar", "not an HDF5, tar or zip"),
    ]:
        reason = failure(mounted, os.listdir, mounted / name)
        assert name in reason and cause in reason
    for name, cause in [("changed.zip", "checksum"), ("bzip2.zip", "compressed with bzip2")]:
        reason = failure(mounted, (mounted / name / "first").read_bytes)
        assert name in reason and "member first" in reason and cause in reason
    assert (mounted / "changed.zip/second").read_bytes() == members["second"]
    assert snapshot(mounted / "nested.tar") == {"inner.zip": packed}


def test_a_cut_or_compressed_tar_fails_the_mount(cli, root, tmp_path):
    tar = tar_of([("member", noise(5000))])
    for name, data, cause in [
        ("a.tgz", gzip.compress(tar), "gzip, which cannot be read by range; decompress"),
        ("misnamed.tar", bz2.compress(tar), "bzip2, which cannot be read by range"),
        ("a.tar.xz", lzma.compress(tar), "xz, which cannot be read by range"),
        ("cut.tar", tar[:3000], "cut short"),
    ]:
        (root / name).write_bytes(data)
        line = refusal(cli, tmp_path, root / name)
        assert name in line and cause in line


def test_a_public_compressed_shard_is_refused(cli, public_files, tmp_path):
    assert "gzip -d" in refusal(cli, tmp_path, public_files / "webdataset/sample.tgz")


@pytest.mark.parametrize("pack", [tar_of, zip_of])
def test_a_remote_archive_is_indexed_once_and_read_by_range(mount, nginx, root, pack):
    members = {f"class-{i % 3}/{i}.jpg": noise(40_000, i) for i in range(200)}
    (root / "data").write_bytes(pack(members.items()))
    server = nginx(root)
    first = mount(server.url + "data")
    assert first.stats()["indexes_built"] == 1
    assert len(server.data_requests()) < 40
    first.unmount()

    second = mount(server.url + "data")
    assert (second / "class-1/100.jpg").read_bytes() == members["class-1/100.jpg"]
    stats = second.stats()
    assert (stats["indexes_built"], stats["indexes_loaded"]) == (0, 1)
    assert stats["bytes_fetched"] < MIB
    assert snapshot(second) == with_parents(members)
    second.unmount()

    (root / "data").write_bytes(pack([("new", b"replaced")]))
    assert snapshot(mount(server.url + "data")) == {"new": b"replaced"}
