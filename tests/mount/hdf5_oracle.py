"""Compares the tree of an HDF5 file with what h5py reads, by the rules of docs/hdf5.md.

As a script, for a Python that has every filter: `SOURCE MOUNT` compares each HDF5 file under SOURCE
with its directory under MOUNT, and prints the number of datasets and those that h5py cannot read.
"""

import json
import math
import os
import sys
from pathlib import Path

import h5py
import numpy as np

ROWS_LISTED = 2000
MAGIC = {b"\xff\xd8\xff": ".jpg", b"\x89PNG\r\n\x1a\n": ".png"}


def load_json(path):
    def refuse(word):
        raise AssertionError(f"{path} holds {word}, which is not JSON")

    return json.loads(path.read_text("utf-8"), parse_constant=refuse)


def text_as_json(value):
    data = value.encode("utf-8", "surrogateescape") if isinstance(value, str) else bytes(value)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"hex": data.hex()}


def reference_as_json(reference, file):
    if not reference:
        return None
    result = {"reference": file[reference].name}
    if isinstance(reference, h5py.RegionReference):
        first, last = h5py.h5r.get_region(reference, file.id).get_select_bounds()
        result.update(first=list(first), last=list(last))
    return result


def as_json(value, file):
    if isinstance(value, h5py.Empty):
        return None
    if isinstance(value, h5py.Reference):
        return reference_as_json(value, file)
    if isinstance(value, (str, bytes)):
        return text_as_json(value)
    if isinstance(value, np.ndarray):
        return [as_json(item, file) for item in value] if value.ndim else as_json(value[()], file)
    if isinstance(value, np.void) and value.dtype.names:
        return {name: as_json(value[name], file) for name in value.dtype.names}
    if isinstance(value, np.void):
        return {"hex": value.tobytes().hex()}
    if isinstance(value, np.complexfloating):
        return {"r": as_json(value.real, file), "i": as_json(value.imag, file)}
    if isinstance(value, np.floating) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value.item()


def layout(dtype):
    """All of a type but h5py's metadata and the order in which it lists fields."""
    if dtype.names:
        fields = {name: (layout(field[0]), field[1]) for name, field in dtype.fields.items()}
        return fields, dtype.itemsize
    return (layout(dtype.base), dtype.shape) if dtype.subdtype else dtype.str


def assert_same(got, wanted):
    assert got.shape == wanted.shape
    assert layout(got.dtype) == layout(wanted.dtype)
    for name in wanted.dtype.names or ():
        assert_same(got[name], wanted[name])
    if not wanted.dtype.names:
        assert got.tobytes() == wanted.tobytes()


def element_name(index, shape):
    return "_".join(f"{i:0{len(str(size - 1))}}" for i, size in zip(index, shape))


def check_array(dataset, stem):
    wanted = np.asarray(dataset[...], dataset.dtype.base)
    assert_same(np.load(f"{stem}.npy"), wanted)
    if wanted.size:
        mapped = np.load(f"{stem}.npy", mmap_mode="r")
        assert mapped.offset % 64 == 0
        assert mapped.offset + wanted.nbytes == os.path.getsize(f"{stem}.npy")
        assert_same(mapped, wanted)
    if not dataset.shape:
        assert not stem.exists()
        return
    count = len(dataset)
    if count <= ROWS_LISTED:
        names = [f"{element_name([row], [count])}.npy" for row in range(count)]
        assert sorted(os.listdir(stem)) == names
    for row in {0, count // 3, count - 1} if count else ():
        assert_same(np.load(stem / f"{element_name([row], [count])}.npy"), wanted[row, ...])


def check_element(dataset, index, stem):
    """Returns the name of the element's file."""
    value, item = dataset[index], h5py.check_vlen_dtype(dataset.dtype)
    if item in (str, bytes):
        path = Path(f"{stem}.txt")
        assert path.read_bytes() == value
    elif item is not None and item == np.uint8:
        suffixes = [MAGIC[m] for m in MAGIC if index and value.tobytes().startswith(m)]
        path = Path(f"{stem}{suffixes[0] if suffixes else '.bin'}")
        assert path.read_bytes() == value.tobytes()
    elif item is not None and not item.hasobject:
        path = Path(f"{stem}.npy")
        assert_same(np.load(path), value)
    else:
        path = Path(f"{stem}.json")
        assert load_json(path) == as_json(value, dataset.file)
    return path.name


def check_dataset(dataset, stem):
    if dataset.shape is None:
        assert load_json(Path(f"{stem}.json")) is None
    elif not dataset.dtype.hasobject:
        check_array(dataset, stem)
    elif not dataset.shape:
        check_element(dataset, (), stem)
    else:
        names = [
            check_element(dataset, index, stem / element_name(index, dataset.shape))
            for index in np.ndindex(dataset.shape)
        ]
        assert sorted(os.listdir(stem)) == names


def check_attributes(node, path):
    wanted = {name: as_json(value, node.file) for name, value in node.attrs.items()}
    assert load_json(path) == wanted if wanted else not path.exists()


def is_readable(dataset):
    try:
        dataset[()]
    except OSError:
        return False
    return True


def check_group(group, directory, unreadable, ancestors=()):
    """Follows every link, and returns the number of datasets."""
    count = 0
    for name in group:
        node, stem = group.get(name), directory / name
        if node is None:
            assert not stem.exists() and not Path(f"{stem}.npy").exists()
            continue
        try:
            check_attributes(node, Path(f"{stem}.attrs.json"))
            if isinstance(node, h5py.Dataset) and not is_readable(node):
                unreadable.append(str(stem))
            elif isinstance(node, h5py.Dataset):
                check_dataset(node, stem)
                count += 1
        except (AssertionError, OSError, ValueError) as error:
            raise AssertionError(f"{stem} differs from h5py's {node}") from error
        if isinstance(node, h5py.Group) and node not in (*ancestors, group):
            count += check_group(node, stem, unreadable, (*ancestors, group))
    return count


def check_file(path, directory, unreadable=None):
    with h5py.File(path, "r") as file:
        check_attributes(file, directory / ".attrs.json")
        return check_group(file, directory, [] if unreadable is None else unreadable)


def main(source, mount):
    import hdf5plugin  # noqa: F401

    unreadable = []
    files = [path for path in sorted(source.rglob("*")) if h5py.is_hdf5(path)]
    count = sum(check_file(path, mount / path.relative_to(source), unreadable) for path in files)
    print(json.dumps({"files": len(files), "datasets": count, "unreadable": unreadable}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
