"""The ways in which a dataset turns one number into others: offsets, divmod, and bisection."""

from __future__ import annotations

import itertools
from typing import Any, Iterator, List, Sequence, Tuple

from epochfs_hook.objects import records, tables
from epochfs_hook.objects.scalars import number

from .formulas import MAX_PARTS
from .holdings import Holdings, Table, Term

Division = Tuple[List[Term], int]  # the results, and the work that they took

_ROUND_NUMBERS = (100, 1000, 10_000)
_MAX_WINDOWS = 40
_MAX_LENGTHS = 6
_MAX_ROUTES = 4
_FEW_PARTS = 64


def by_bounds(key: Term, scope: Holdings, repeated: bool, many: bool) -> Iterator[Division]:
    """Which part, and where in it, by cumulative sizes that it holds, of few parts or of many."""
    for table in scope.tables:
        first = _first_bound(table) if many == (table.rows > _FEW_PARTS) else None
        # A sorted list of ids looks like bounds too, but seldom has a list of parts beside it.
        if first is not None and (not many or _has_parts(table, scope)):
            place = key
            if repeated and first:
                place = key.then("%", None, table.term.then("last", None)._replace(cost=0))
            yield _bisect(table.term, place, int(first == 0), 1), 3


def by_numbers(key: Term, scope: Holdings, divisors: Sequence[int]) -> Iterator[Division]:
    """With numbers that the dataset holds, the lengths of its tables, and these divisors."""
    for offset in scope.numbers:
        yield [key.then("+", None, offset, cost=2)], 1
    lengths = [table.term.then("length", None, cost=0.7) for table in scope.tables[:_MAX_LENGTHS]]
    # Round numbers name directories, which a dataset with tables or parts has no need to compute.
    rounded = () if scope.tables or scope.datasets else _ROUND_NUMBERS
    guesses = [key.constant(n, 3) for n in (*divisors, *rounded)]
    guessed = {guess.formula for guess in guesses} - {term.formula for term in scope.numbers}
    seen = {0, 1}
    for divisor in (*scope.numbers, *lengths, *guesses):
        value = number(divisor.values[0]) or 0
        if value > 0 and value not in seen:
            seen.add(value)
            quotient = key.then("//", None, divisor, cost=2)
            # A guess needs evidence. The dataset's own numbers do not.
            if divisor.formula not in guessed or any(quotient.values):
                yield [quotient, key.then("%", None, divisor, cost=2)], 2
    if not scope.datasets:  # ids that count from 1
        yield [key.then("+", None, key.constant(1), cost=3)], 1


def by_sizes(key: Term, scope: Holdings) -> Iterator[Division]:
    """Which part, and where in it, by the sizes of the parts or by a list of those."""
    lists = []
    for table in scope.tables:
        if not table.keyed and 1 < table.rows <= MAX_PARTS and _first_bound(table, True) is None:
            # A table that the key could index itself is more likely one of samples.
            likely = table.rows <= max(_FEW_PARTS, *(number(value) or 0 for value in key.values))
            if not likely and scope.datasets:
                continue
            for route in _routes_to_sizes(table, key)[: _MAX_ROUTES if likely else 1]:
                sizes = table.term.then("sizes", route, cost=0.5)
                yield [], table.rows // 8
                if sizes.is_whole() and None not in sizes.values[0]:
                    lists.append((sizes, likely))
    for window, cost in itertools.islice(_windows(scope), _MAX_WINDOWS):
        for sizes, likely in lists:
            if likely or window == (1, 1):
                ends = sizes.then("ends", window, cost=cost)
                yield _bisect(ends, key, 0, 1), 3 + len(sizes.values[0]) // 32


def _first_bound(table: Table, surely: bool = False) -> int | None:
    """The first entry, if a few of them rise as cumulative sizes do."""
    rows = table.rows
    if table.keyed or (surely and rows < 8):
        return None
    marks = tables.take(table.term.values[0], sorted({k * (rows - 1) // 7 for k in range(8)}))
    whole = [n for n in map(number, marks) if n is not None and n >= 0]
    if len(whole) < len(marks) or type(marks[0]) is str or whole[-1] <= rows:
        return None
    return whole[0] if whole == sorted(whole) and whole[0] < whole[-1] else None


def _has_parts(bounds: Table, scope: Holdings) -> bool:
    others = (table for table in scope.tables if table is not bounds and not table.keyed)
    alone = len(scope.tables) == 1 and not scope.datasets  # the part's number is in its path
    return alone or any(abs(table.rows - bounds.rows) <= 1 for table in others)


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
    return routes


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
