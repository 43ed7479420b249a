"""Formulas from a dataset and an index to a value, worked out for many indices at once.

A formula is plain data. It names the way to each table and holds none, so it can be sent to another
process and stays right when the script shuffles or replaces a table. None stands for "no value".
"""

from __future__ import annotations

import bisect
import itertools
import operator
import posixpath
from typing import Any, Callable, List, NamedTuple, Sequence

from epochfs_hook.objects import records, tables
from epochfs_hook.objects.scalars import number, text

Values = List[Any]

MAX_PARTS = 2048  # whose lengths are added up at each use


class Formula(NamedTuple):
    operation: str  # "dataset", "index", "constant" or a key of _OPERATIONS
    setting: Any = None
    operands: tuple[Formula, ...] = ()

    def __str__(self) -> str:
        if self.operation == "constant":
            return repr(self.setting)
        if not self.operands:
            return "i" if self.operation == "index" else "self"
        if self.operation == "join":
            return " + ".join(map(str, self.operands))
        setting = self.setting
        if self.operation == "part":
            name = ".".join(setting) if type(setting) is tuple else setting
            return f"{self.operands[0]}" + (f"[{name}]" if type(name) is int else f".{name}")
        return _OPERATIONS[self.operation][1].format(*self.operands, s=setting)


DATASET, INDEX = Formula("dataset"), Formula("index")


def evaluate(formula: Formula, dataset: Any, indices: Sequence[Any]) -> Values:
    known: dict[int, Values] = {}  # by id(), since the pieces of a path share their look-ups

    def values(of: Formula) -> Values:
        if of.operation == "index":
            return list(indices)
        if not of.operands:
            return [dataset if of.operation == "dataset" else of.setting] * len(indices)
        if id(of) not in known:
            known[id(of)] = apply(of.operation, of.setting, [values(o) for o in of.operands])
        return known[id(of)]

    return values(formula) if len(indices) else []


def apply(operation: str, setting: Any, operands: list[Values]) -> Values:
    function = _OPERATIONS[operation][0]
    try:
        return function(setting, *operands)
    except tables.MISFITS:  # a table is not what it was; the other indices may still have a value
        if len(operands[0]) == 1:
            return [None]
    return [apply(operation, setting, [[value] for value in row])[0] for row in zip(*operands)]


def cut(whole: str, separator: str, start: int | None, stop: int | None) -> str:
    if not separator:
        return whole[start:stop]
    return separator.join(whole.split(separator)[start:stop])


def _cut_at_marker(whole: str, separator: str, start: int | None, stop: int | None) -> str | None:
    lacks_marker = len(separator) > 1 and separator not in whole
    return None if lacks_marker else cut(whole, separator, start, stop)


def tidy(path: str) -> str:
    """What is left of a path in its absolute form."""
    path = posixpath.normpath(path)
    while path.startswith(("../", "~/")):
        path = path.partition("/")[2]
    return path


def _once_each(function: Callable[[Any, Any], Any]) -> Callable[[Any, Values], Values]:
    """Most often every index has the same holder."""

    def operation(setting: Any, holders: Values) -> Values:
        first = holders[0]
        if all(holder is first for holder in holders):
            return [None if first is None else function(first, setting)] * len(holders)
        distinct = {id(holder): holder for holder in holders if holder is not None}
        found = {key: function(holder, setting) for key, holder in distinct.items()}
        return [found.get(id(holder)) for holder in holders]

    return operation


def _by_table(function: Callable[[Any, Any, Values], Values]) -> Callable[..., Values]:
    def operation(setting: Any, held: Values, keys: Values) -> Values:
        first = held[0]
        if all(table is first for table in held):
            return function(setting, first, keys)
        slots: dict[int, list[int]] = {}
        for slot, table in enumerate(held):
            slots.setdefault(id(table), []).append(slot)
        found: Values = [None] * len(keys)
        for own in slots.values():
            for slot, value in zip(own, function(setting, held[own[0]], [keys[s] for s in own])):
                found[slot] = value
        return found

    return operation


def _arithmetic(function: Callable[[int, int], int]) -> Callable[..., Values]:
    return lambda _, left, right: [
        None if a is None or b is None else function(a, b)
        for a, b in zip(map(number, left), map(number, right))
    ]


def _on_text(function: Callable[..., str | None]) -> Callable[..., Values]:
    return lambda setting, values: [
        None if whole is None else function(whole, *setting) for whole in map(text, values)
    ]


def _digits(width: int, values: Values) -> Values:
    return [None if n is None or n < 0 else str(n).zfill(width) for n in map(number, values)]


def _join(_: None, *pieces: Values) -> Values:
    return [None if None in row else "".join(row) for row in zip(*pieces)]


def _choose(parts: tuple[int, ...], which: Values, *choices: Values) -> Values:
    by_part = dict(zip(parts, choices))
    return [by_part[part][slot] if part in by_part else None for slot, part in enumerate(which)]


def _sizes(holder: Any, route: tuple[Any, ...]) -> list[Any] | None:
    """For each entry of a list: what it has at the end of a route, or the length of that."""
    count = tables.length(holder)
    if not count or count > MAX_PARTS:
        return None
    entries = tables.take(holder, range(count))
    for name in route:
        entries = [records.part(entry, name) for entry in entries]
    return [entry if type(entry) is int else _size(entry) for entry in entries]


def _size(entry: Any) -> int | None:
    size = records.rows_of(entry)
    size = tables.length(entry) if size is None else size
    return number(entry) if size is None else size


def _ends(sizes: list[int], window: tuple[int, int]) -> list[int]:
    """Where each part ends, if it has a sample for each place of a window."""
    rows, stride = window
    return list(itertools.accumulate(max(0, (size - rows) // stride + 1) for size in sizes))


def _passed(bounds: Any, keys: Values) -> Values:
    """How many of the bounds each key has reached."""
    if tables.length(bounds) is None:
        return [None] * len(keys)
    return [None if k is None else bisect.bisect_right(bounds, k) for k in map(number, keys)]


def _which(leading: int, bounds: Any, keys: Values) -> Values:
    return [None if count is None else count - leading for count in _passed(bounds, keys)]


def _within(_: None, bounds: Any, keys: Values) -> Values:
    return [
        None if count is None else int(key) - (int(bounds[count - 1]) if count else 0)
        for key, count in zip(keys, _passed(bounds, keys))
    ]


# What each operation does, and how it reads.
_OPERATIONS: dict[str, tuple[Callable[..., Values], str]] = {
    "part": (_once_each(records.part), ""),
    "entry": (_by_table(lambda _, table, keys: tables.take(table, keys)), "{0}[{1}]"),
    "length": (_once_each(lambda table, _: _size(table)), "len({0})"),
    "last": (_once_each(lambda table, _: tables.take(table, [len(table) - 1])[0]), "{0}[-1]"),
    "sizes": (_once_each(_sizes), "sizes({0})"),
    "ends": (_once_each(_ends), "cumsum({0})"),
    "which": (_by_table(_which), "bisect({0}, {1})"),
    "within": (_by_table(_within), "rest({0}, {1})"),
    "+": (_arithmetic(operator.add), "({0} + {1})"),
    "*": (_arithmetic(operator.mul), "{0} * {1}"),
    "//": (_arithmetic(operator.floordiv), "{0} // {1}"),
    "%": (_arithmetic(operator.mod), "{0} % {1}"),
    "text": (lambda _, values: list(map(text, values)), "{0}"),
    "tidy": (_on_text(tidy), "{0}"),
    "cut": (_on_text(_cut_at_marker), "piece({0})"),
    "digits": (_digits, "digits({0})"),
    "choose": (_choose, "{1}, or the like for another part"),
    "join": (_join, ""),
}
