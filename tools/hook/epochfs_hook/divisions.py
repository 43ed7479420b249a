"""The ways in which a dataset turns one number into others: offsets, divmod, and bisection."""

from __future__ import annotations

import itertools
from typing import Any, Iterator, List, Sequence, Tuple

from . import records, tables
from .formulas import MAX_PARTS
from .holdings import Holdings, Table, Term
from .scalars import number

Division = Tuple[List[Term], int]  # the results, and the work that they took

_ROUND_NUMBERS = (100, 1000, 10_000)
_MAX_WINDOWS = 40
_MAX_ROUTES = 4


def by_bounds(key: Term, scope: Holdings) -> Iterator[Division]:
    """Which part, and where in it, by cumulative sizes that the dataset holds."""
    for table in scope.tables:
        if not table.keyed and table.term.formula != _source(key):
            rows = table.rows
            spread = sorted({0, min(1, rows - 1), rows // 2, rows - 1})
            marks = [number(mark) for mark in tables.take(table.term.values[0], spread)]
            if _rise(marks, rows) and type(tables.take(table.term.values[0], [0])[0]) is not str:
                yield _bisect(table.term, key, int(marks[0] == 0), 1), 2


def by_numbers(key: Term, scope: Holdings, divisors: Sequence[int]) -> Iterator[Division]:
    """With numbers that the dataset holds, the lengths of its tables, and these divisors."""
    for offset in scope.numbers:
        yield [key.then("+", None, offset, cost=2)], 1
    lengths = [table.term.then("length", None, cost=0.7) for table in scope.tables]
    guesses = [key.constant(n, 3) for n in (*divisors, *_ROUND_NUMBERS)]
    seen = {0, 1}
    for divisor in (*scope.numbers, *lengths, *guesses):
        value = number(divisor.values[0]) or 0
        if value > 0 and value not in seen:
            seen.add(value)
            quotient = key.then("//", None, divisor, cost=2)
            # A guess needs evidence. The dataset's own numbers do not.
            if divisor.cost < 3 or any(quotient.values):
                yield [quotient, key.then("%", None, divisor, cost=2)], 2
    yield [key.then("+", None, key.constant(1), cost=3)], 1


def by_sizes(key: Term, scope: Holdings) -> Iterator[Division]:
    """Which part, and where in it, by the sizes of the parts or by a list of those."""
    lists = [
        table.term.then("sizes", route, cost=0.5)
        for table in scope.tables
        if not table.keyed and 1 < table.rows <= MAX_PARTS
        for route in _routes_to_sizes(table, key)
    ]
    for window, cost in itertools.islice(_windows(scope), _MAX_WINDOWS):
        for sizes in lists:
            if sizes.is_whole():
                ends = sizes.then("ends", window, cost=cost)
                yield _bisect(ends, key, 0, 1), 3 + len(sizes.values[0]) // 16


def _source(key: Term) -> Any:
    return key.formula.operands[0] if key.formula.operands else None


def _rise(marks: list[Any], rows: int) -> bool:
    return None not in marks and marks == sorted(marks) and marks[0] >= 0 and marks[-1] > rows


def _bisect(bounds: Term, key: Term, leading: int, cost: float) -> list[Term]:
    return [
        bounds.then("which", leading, key, cost=cost),
        bounds.then("within", None, key, cost=cost),
    ]


def _routes_to_sizes(table: Table, key: Term) -> list[tuple[Any, ...]]:
    """An inner dataset's __len__ is its own code, so the length of a table in it stands in."""
    first = tables.take(table.term.values[0], [0])[0]
    if type(first) is str:
        return []
    own = number(first) or records.rows_of(first) or tables.length(first)
    routes: list[tuple[Any, ...]] = [()] if own else []
    if records.names(first) != [records.FILE]:
        parts = key.constant(first)
        found = [
            (parts.then("part", name).then("length", None).values[0] or 0, position, name)
            for position, name in enumerate(records.names(first)[:32])
        ]
        routes += [(name,) for size, _, name in sorted(found, reverse=True) if size > 1]
    return routes[:_MAX_ROUTES]


def _windows(scope: Holdings) -> Iterator[tuple[tuple[int, int], float]]:
    """(rows, stride), with a cost. A window often takes one more row, as its target."""
    yield (1, 1), 0
    held = list(dict.fromkeys(number(term.values[0]) or 0 for term in scope.numbers))
    held = [n for n in held if n > 1]
    for rows in held:
        yield from (((rows, 1), 0.5), ((rows, rows), 0.5), ((rows + 1, 1), 0.6))
        yield (rows + 1, rows), 0.7
    for rows, other in itertools.permutations(held, 2):
        yield from (((rows, other), 0.4), ((rows + 1, other), 0.8))
        if rows < other:
            yield (rows + other, 1), 0.8
