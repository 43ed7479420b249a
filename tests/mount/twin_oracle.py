"""`SOURCE MOUNT`: compares each HDF5 file with its flat twin, and prints what it has seen."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np

DEAD_END = "/(not in the source)"


def plain(value, file):
    """A value that compares by its contents, with references as what they lead to."""
    if isinstance(value, h5py.Empty):
        return "empty", value.dtype
    if isinstance(value, h5py.RegionReference):
        return value and plain(file[value][value], file)
    if isinstance(value, h5py.Reference):
        return address(file[value]) if value else None
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    if value.dtype.names:
        return [plain(value[name], file) for name in value.dtype.names]
    if value.dtype.hasobject:
        return value.shape, [plain(item, file) for item in value.flat]
    return value.shape, value.dtype, value.tobytes()


def address(node):
    return h5py.h5g.get_objinfo(node.id).objno


def attributes(node):
    return [
        (name, node.attrs.get_id(name).get_type().encode(), plain(node.attrs[name], node.file))
        for name in node.attrs
    ]


def link_of(group, name):
    link = group.get(name, getlink=True)
    info = group.id.links.get_info(name.encode())
    order = info.corder if info.corder_valid else None
    return getattr(link, "filename", None), getattr(link, "path", None), order, info.cset


def check_dataset(original, twin, report):
    assert (twin.shape, twin.id.get_type()) == (original.shape, original.id.get_type())
    assert original.is_virtual or twin.maxshape == original.maxshape
    if twin.chunks or twin.is_virtual or twin.external:
        report["not flat"].append(twin.name)
    elif original.chunks and original.size:
        assert twin.id.get_offset() % 4096 == 0
        report["flattened"] += 1
    if original.dtype.kind in "iuf" and original.id.get_create_plist().fill_value_defined():
        assert plain(twin.fillvalue, None) == plain(original.fillvalue, None)
    try:
        wanted = original[()]
    except OSError:
        report["unreadable"].append([twin.file.filename, twin.name])
    else:
        assert plain(twin[()], twin.file) == plain(wanted, original.file)


def check_node(original, twin, seen, report):
    assert type(twin) is type(original) and address(twin) == address(original)
    if address(original) in seen:
        return
    seen.add(address(original))
    assert attributes(twin) == attributes(original)
    if isinstance(original, h5py.Dataset):
        check_dataset(original, twin, report)
    elif isinstance(original, h5py.Group):
        assert list(twin) == list(original)
        for name in original:
            wanted, got = link_of(original, name), link_of(twin, name)
            if wanted[0] and got[:2] == (None, DEAD_END):
                assert got[2:] == wanted[2:]
                report["dead ends"].append(wanted[0])
                continue
            assert got == wanted
            if wanted[1] is None:
                try:
                    check_node(original[name], twin[name], seen, report)
                except Exception as error:
                    raise AssertionError(f"{twin.file.filename}: {name}") from error


def check_directory(source, mount):
    report = {"files": 0, "flattened": 0, "not flat": [], "unreadable": [], "dead ends": []}
    for path in sorted(filter(h5py.is_hdf5, filter(Path.is_file, source.rglob("*")))):
        flat = mount / path.relative_to(source)
        with h5py.File(path) as original, h5py.File(flat) as twin:
            check_node(original["/"], twin["/"], set(), report)
            with open(path, "rb") as first, open(flat, "rb") as second:
                assert first.read(original.userblock_size) == second.read(twin.userblock_size)
        report["files"] += 1
    return report


def cause_of_failure(mounted, path, name):
    """The daemon's words for why a dataset of a twin cannot be read."""
    with h5py.File(mounted / path) as file:
        try:
            file[name][()]
        except OSError as error:
            assert "Input/output error" in str(error)
            return mounted.stats()["last_error"]
    raise AssertionError(f"{name} in {path} can be read")


if __name__ == "__main__":
    import hdf5plugin  # noqa: F401

    print(json.dumps(check_directory(Path(sys.argv[1]), Path(sys.argv[2]))))
