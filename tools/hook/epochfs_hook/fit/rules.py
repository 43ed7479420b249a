"""Fits a rule from a dataset's index to a row, given a few examples."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, NamedTuple

from epochfs_hook.objects.members import Route, follow, members, walk
from epochfs_hook.objects.sequences import integers, is_plain, pick, plain


class Rule(NamedTuple):
    """row = scale * x + shift, where x is the index, or what a table has for it."""

    size: int  # of the dataset
    divisor: int = 1  # so many indices in a run share a row
    table: Route = ()  # it is looked up at each use, since scripts shuffle their tables
    skip: int = 0  # entries of the table before the first index's
    column: Route = ()  # where in an entry the number is, unless it is the entry
    scale: int = 1
    shift: int = 0

    def rows(self, dataset: Any, indices: list[int], array_rows: int) -> list[int]:
        scale, shift = self.scale, self.shift
        return [(scale * x + shift) % array_rows for x in self.inputs(dataset, indices)]

    def inputs(self, dataset: Any, indices: list[int]) -> list[int]:
        size, divisor = self.size, self.divisor
        positions = [index % size // divisor for index in indices]
        if not self.table:
            return positions
        table = plain(follow(dataset, self.table), f"{type(dataset).__name__}.{self.table[-1]}")
        length = len(table)
        entries = pick(table, [(self.skip + position) % length for position in positions])
        return integers([follow(e, self.column) for e in entries] if self.column else entries)


def fit(dataset: Any, size: int, indices: list[int], rows: list[int], of: int) -> Rule | None:
    """The likeliest rule by which these indices give these rows, in an array `of` so many."""
    for form in _forms(dataset, size, of):
        with contextlib.suppress(Exception):  # it is no table of integers
            for scale, shift in _lines(form.inputs(dataset, indices), rows):
                rule = form._replace(scale=scale, shift=shift)
                if rule.rows(dataset, indices, of) == rows:
                    return rule
    return None


def _forms(dataset: Any, size: int, array_rows: int) -> Iterator[Rule]:
    held = list(walk(dataset))
    tables = [
        (len(value), Rule(size, table=route, column=column))
        for route, value in held
        if is_plain(value)
        for column in _columns(value)
    ]
    # A table that is in order today may be shuffled by the next epoch, so it beats the bare index.
    yield from (rule for length, rule in tables if length == size)
    yield Rule(size)
    if size >= 2 * array_rows:
        yield Rule(size, divisor=size // array_rows)
    numbers = sorted({0} | {value for _, value in held if type(value) is int and value > 0})
    for length, rule in tables:
        if length > size:
            yield from (rule._replace(skip=skip) for skip in numbers if skip + size <= length)
        elif 1 < length < size and size % length == 0:
            yield from (rule, rule._replace(divisor=size // length))


def _columns(table: Any) -> list[Route]:
    try:
        return [(key,) for key in members(pick(table, [0])[0]) if type(key) in (str, int)] or [()]
    except Exception:  # it is empty, a scalar, or on a GPU
        return []


def _lines(inputs: list[int], rows: list[int]) -> Iterator[tuple[int, int]]:
    """Scales and shifts to try. Rows that never change follow no rule."""
    if len(set(rows)) == 1 and len(rows) > 1:
        return
    yield 1, rows[0] - inputs[0]
    for x, row in zip(inputs[1:], rows[1:]):
        if x != inputs[0]:
            scale = (row - rows[0]) // (x - inputs[0])
            yield scale, rows[0] - scale * inputs[0]
            return
