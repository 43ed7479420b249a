"""The named parts of a value: attributes, a record's fields, a frame's columns, an array's file."""

from __future__ import annotations

import sys
from typing import Any

from .members import attributes
from .pickled import pickled_in
from .scalars import text
from .sequences import loaded
from .tables import Labels, is_a

# Parts that have no name of their own. As tuples, they are like no attribute or column.
FILE, INDEX, LOC, RECORDS, VALUES = ("file",), ("index",), ("loc",), ("records",), ("values",)

_MAX_FIELDS = 32
_MAX_ATTRIBUTES = 256
_MAX_LABELS = 10_000  # pandas hashes all labels at the first look-up


def names(holder: Any, most_items: int = _MAX_FIELDS) -> list[Any]:
    """Those for which part() is worth asking. A container with more items is a table."""
    kind = type(holder)
    if is_a(holder, dict):
        return _plain(dict.keys(holder)) if len(holder) <= most_items else []
    if is_a(holder, list) or is_a(holder, tuple):
        return list(range(len(holder))) if len(holder) <= most_items else []
    if issubclass(kind, _array_files()):
        return [FILE]
    if issubclass(kind, loaded("numpy", "ndarray")):
        return list(holder.dtype.names or [FILE])[:_MAX_ATTRIBUTES]
    if kind in loaded("pandas", "DataFrame"):
        return _plain(holder.columns[:_MAX_ATTRIBUTES].tolist()) + _of_index(holder.index)
    if kind in loaded("pandas", "Series"):
        return [VALUES, *_of_index(holder.index)]
    table = _arrow_table(holder)
    if table is not None:
        return _arrow_columns(table)
    held = attributes(holder)
    found = _plain(name for name, _ in zip(held, range(_MAX_ATTRIBUTES)))
    return [RECORDS, *found] if pickled_in(held) else found


def part(holder: Any, name: Any) -> Any:
    """None if it has none such."""
    kind = type(holder)
    if kind is dict or is_a(holder, dict):
        return dict.get(holder, name)
    if kind is tuple or is_a(holder, list) or is_a(holder, tuple):
        return holder[name] if type(name) is int and name < len(holder) else None
    if name == FILE:
        return _file(holder)
    if issubclass(kind, loaded("numpy", "ndarray")):
        return holder[name] if name in (holder.dtype.names or ()) else None
    if kind in loaded("pandas", "DataFrame", "Series"):
        return _of_pandas(holder, name)
    table = _arrow_table(holder)
    if table is not None:
        return _arrow_column(table, name)
    held = attributes(holder)
    return pickled_in(held) if name == RECORDS else held.get(name)


def is_frame(holder: Any) -> bool:
    """Whether its parts are columns."""
    kind = type(holder)
    if issubclass(kind, loaded("numpy", "ndarray")):
        return bool(holder.dtype.names)
    return kind in loaded("pandas", "DataFrame", "Series") or _arrow_table(holder) is not None


def rows_of(holder: Any) -> int | None:
    """How many rows an open array has. Its header has been read, so this costs no I/O."""
    if issubclass(type(holder), loaded("numpy", "ndarray")):
        return int(holder.shape[0]) if holder.ndim else None
    if issubclass(type(holder), loaded("h5py", "Dataset")):
        return int(attributes(holder)["_id"].shape[0])
    return None


def _plain(found: Any) -> list[Any]:
    return [name for name in found if type(name) in (str, int)]


def _array_files() -> tuple[type, ...]:
    return loaded("numpy", "memmap") + loaded("h5py", "Dataset", "Group")


def _file(holder: Any) -> str | None:
    if issubclass(type(holder), loaded("h5py", "Dataset", "Group")):
        return text(sys.modules["h5py"].h5f.get_name(attributes(holder)["_id"]))
    while issubclass(type(holder), loaded("numpy", "ndarray")):
        if attributes(holder).get("filename"):
            return text(holder.filename)
        holder = holder.base
    return None


def _of_index(index: Any) -> list[Any]:
    if type(index) in loaded("pandas", "RangeIndex"):
        return [] if (index.start, index.step) == (0, 1) else [INDEX, LOC]
    in_use = "_engine" in getattr(index, "_cache", ())
    return [INDEX, LOC] if in_use or len(index) <= _MAX_LABELS else [INDEX]


def _of_pandas(frame: Any, name: Any) -> Any:
    if name in (INDEX, LOC):
        return frame.index if name == INDEX else Labels(frame.index)
    if name == VALUES:
        return frame._values
    # frame[name] would build a Series, which is slow, and leave it in the frame's cache.
    position = frame.columns.get_loc(name)
    if hasattr(type(frame), "_get_column_array"):
        return frame._get_column_array(position)
    return frame.iloc[:, position].array


def _arrow_table(holder: Any) -> Any:
    """Hugging Face datasets wraps each table in an object of its own."""
    kinds = loaded("pyarrow", "Table", "RecordBatch")
    if issubclass(type(holder), loaded("datasets.table", "Table")):
        holder = attributes(holder).get("table")
    return holder if type(holder) in kinds else None


def _arrow_columns(table: Any) -> list[Any]:
    """A struct is taken apart, so that an image's path is read without its bytes."""
    types = sys.modules["pyarrow"].types
    found: list[Any] = []
    for field, _ in zip(table.schema, range(_MAX_ATTRIBUTES)):
        if types.is_struct(field.type):
            found += [(field.name, each.name) for each in field.type if _spells(each.type, types)]
        elif _spells(field.type, types):
            found.append(field.name)
    return found


def _spells(kind: Any, types: Any) -> bool:
    if types.is_list(kind) or types.is_large_list(kind):
        return "string" in str(kind.value_type) and "binary" not in str(kind.value_type)
    return bool(types.is_integer(kind) or "string" in str(kind))


def _arrow_column(table: Any, name: Any) -> Any:
    if type(name) is str:
        return table.column(name)
    struct = table.column(name[0])
    return struct.flatten()[struct.type.get_field_index(name[1])]
