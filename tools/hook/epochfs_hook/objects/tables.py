"""Looks entries up in a dataset's tables, without running its code or reading files."""

from __future__ import annotations

import array
import mmap
import pickle
from typing import Any, Sequence

from .pickled import Pickled
from .scalars import number, text
from .sequences import loaded

# What a look-up raises if a value is not of the kind that it seemed. Any other exception may be the
# script's own, from a signal handler, and must get through.
MISFITS = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
    pickle.UnpicklingError,
)

_FEW = 4  # entries, which pandas gives faster one by one
_MAX_WIDTH = 64  # an array with longer rows holds samples


class Labels:
    """From the labels of a pandas index to positions, which is the first half of `loc`."""

    def __init__(self, index: Any) -> None:
        self.index = index

    def __len__(self) -> int:
        return len(self.index)

    def get(self, label: Any) -> int | None:
        try:
            return number(self.index.get_loc(label))
        except MISFITS:
            return None


def is_a(value: Any, known: type) -> bool:
    """Whether it is of a built-in class, or of a subclass that is indexed in the same way."""
    kind = type(value)
    return kind is known or (
        issubclass(kind, known)
        and all(getattr(kind, name) is getattr(known, name) for name in ("__getitem__", "__len__"))
    )


def is_keyed(table: Any) -> bool:
    return type(table) is Labels or is_a(table, dict)


def length(table: Any) -> int | None:
    """None if it is no table."""
    kind = type(table)
    if kind in (list, tuple, dict, range, array.array, Pickled, Labels):
        return len(table)
    if kind in (str, int):
        return None
    if issubclass(kind, (list, tuple, dict)):
        return len(table) if any(is_a(table, known) for known in (list, tuple, dict)) else None
    if kind in loaded("numpy", "ndarray", "recarray"):
        return len(table) if _is_narrow(table) and not _is_mapped(table) else None
    if kind in loaded("torch", "Tensor"):
        whole = table.device.type == "cpu" and not table.is_floating_point()
        return len(table) if whole and _is_narrow(table) else None
    return len(table) if _is_pandas(kind) or _is_arrow(kind) else None


def take(table: Any, keys: Sequence[Any]) -> list[Any]:
    """The entry for each key, or None."""
    size = length(table)
    if not size:
        return [None] * len(keys)
    if is_keyed(table):
        return [_by_key(table, key) for key in keys]
    positions = [key if type(key) is int else number(key) for key in keys]
    valid = [p for p in positions if p is not None and 0 <= p < size]
    entries = _at(table, valid) if valid else []
    if len(valid) == len(keys):
        return entries
    by_position = dict(zip(valid, entries))
    return [None if p is None else by_position.get(p) for p in positions]


def _by_key(table: Any, key: Any) -> Any:
    """Keys that came through JSON or csv may be digits on one side and numbers on the other."""
    get = table.get if type(table) is Labels else dict.get.__get__(table)
    entry = get(key) if type(key) in (int, str, bytes) else None
    if entry is None:
        whole = number(key)
        for form in (text(key),) if whole is None else (whole, str(whole)):
            if entry is None and form is not None:
                entry = get(form)
    return entry


def _at(table: Any, positions: list[int]) -> list[Any]:
    kind = type(table)
    if kind is list or issubclass(kind, (list, tuple, range, array.array, Pickled)):
        return [table[position] for position in positions]
    if _is_arrow(kind):
        return [table[position].as_py() for position in positions]
    if _is_pandas(kind):
        # Arrow's take() joins all chunks of a column first, however few entries it wants.
        if hasattr(table, "_pa_array"):
            return _at(table._pa_array, positions)
        if len(positions) <= _FEW:
            return [table[position] for position in positions]
        return list(table.take(positions).tolist())
    return list(table[positions].tolist())


def _is_narrow(values: Any) -> bool:
    return bool(values.ndim == 1 or (values.ndim == 2 and values.shape[1] <= _MAX_WIDTH))


def _is_mapped(values: Any) -> bool:
    """To index it would be to read a file, perhaps on a mount."""
    while issubclass(type(values), loaded("numpy", "ndarray")):
        values = values.base
    return type(values.obj if type(values) is memoryview else values) is mmap.mmap


def _is_pandas(kind: type) -> bool:
    columns = loaded("pandas", "Index") + loaded("pandas.api.extensions", "ExtensionArray")
    return issubclass(kind, columns)


def _is_arrow(kind: type) -> bool:
    return issubclass(kind, loaded("pyarrow", "Array", "ChunkedArray"))
