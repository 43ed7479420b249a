"""Sorts what one dataset object holds into tables, settings and inner datasets."""

from __future__ import annotations

import re
import types
from collections import deque
from typing import Any, NamedTuple

from epochfs_hook.objects import records, tables
from epochfs_hook.objects.scalars import number, text
from epochfs_hook.objects.sequences import loaded

from .formulas import Formula, Values, apply
from .hints import hints_of

_MAX_DEPTH = 4
_MAX_VISITS = 400
_MAX_NUMBERS = 12
_MAX_LISTED = 4  # a longer list holds samples, not columns or settings
_NO_TABLES = re.compile("transform|pipeline|augment|tokenizer|processor|logger", re.IGNORECASE)
# Workers often open their files late, so the main process would find none. A path is safer.
OPEN_FILE_COST = 8


class Term(NamedTuple):
    """A formula with its value for each example. The lower its cost, the likelier it is."""

    formula: Formula
    values: Values
    cost: float = 0

    def then(self, operation: str, setting: Any, *others: Term, cost: float = 0) -> Term:
        terms = (self, *others)
        return Term(
            Formula(operation, setting, tuple([term.formula for term in terms])),
            apply(operation, setting, [term.values for term in terms]),
            sum([term.cost for term in terms]) + cost,
        )

    def constant(self, value: Any, cost: float = 0) -> Term:
        return Term(Formula("constant", value), [value] * len(self.values), cost)

    def is_whole(self) -> bool:
        """Whether every example has a value."""
        return not any(value is None for value in self.values)


class Table(NamedTuple):
    term: Term
    rows: int  # the most for any example
    frame: object  # the same for all columns of a frame
    keyed: bool
    by_label: bool = False


def table_of(term: Term, frame: object = None) -> Table | None:
    first = term.values[0]
    rows = tables.length(first)
    if not rows:
        return None
    for other in term.values[1:]:
        if other is not first:
            rows = max(rows, tables.length(other) or 0)
    by_label = type(first) is tables.Labels
    return Table(term, rows, frame or object(), tables.is_keyed(first), by_label)


def is_dataset(value: Any) -> bool:
    """Whether it is indexed by code of its own."""
    methods = (vars(base).get("__getitem__") for base in type(value).__mro__)
    if type(next(filter(None, methods), None)) is not types.FunctionType:
        return False
    return not records.is_frame(value) and records.names(value) != [records.FILE]


class Holdings:
    """Objects that are not datasets, such as a COCO or a dict of settings, count as part of it."""

    def __init__(self, holder: Term) -> None:
        self.tables: list[Table] = []
        self.texts: list[Term] = []
        self.numbers: list[Term] = []
        self.datasets: list[Term] = []
        kind: type = type(holder.values[0])
        self.hints = hints_of(kind)
        self.cost = holder.cost
        self.visits = 0
        self._queue: deque[tuple[Term, int]] = deque()
        self._seen = {id(holder.values[0])}
        self._add_container(holder, 0, None)
        while self._queue and self.visits < _MAX_VISITS:
            self._open(*self._queue.popleft())
        self.numbers += [
            holder.constant(n, self.cost + 0.3) for n in self.hints.numbers[:_MAX_NUMBERS]
        ]
        self.numbers.sort(key=lambda term: term.cost)
        del self.numbers[_MAX_NUMBERS:]
        self.texts += [holder.constant(each, 10) for each in self.hints.texts[:_MAX_NUMBERS]]

    def _open(self, holder: Term, depth: int) -> None:
        first = holder.values[0]
        frame = object() if records.is_frame(first) else None
        # One entry of a table is a poor explanation, next to a look-up in that table.
        cost = 0.1 if tables.length(first) is None or frame else 4
        for name in records.names(first):
            if self.visits >= _MAX_VISITS:
                return
            if not frame and type(name) is str and _NO_TABLES.search(name):
                continue
            self.visits += 1
            extra = OPEN_FILE_COST if name == records.FILE else self._unused(name, depth)
            term = holder.then("part", name, cost=cost + extra)
            if term.is_whole():
                self._add(term, depth + 1, frame)

    def _unused(self, name: Any, depth: int) -> float:
        """The cost of an attribute that the dataset's sample code does not name."""
        named = self.hints.names
        return 0.4 if named and not depth and type(name) is str and name not in named else 0

    def _add(self, term: Term, depth: int, frame: object) -> None:
        value = term.values[0]
        if text(value) is not None:
            self.texts.append(term)
        elif number(value) is not None:
            if type(term.formula.setting) is str and any(map(number, term.values)):
                self.numbers.append(term)
        elif frame or id(value) not in self._seen:
            self._seen.add(id(value))
            if not frame and tables.length(value) is None and is_dataset(value):
                self.datasets.append(term)
            elif not _is_noise(value, frame):
                self._add_container(term, depth, frame)

    def _add_container(self, term: Term, depth: int, frame: object) -> None:
        value = term.values[0]
        table = None if records.is_frame(value) else table_of(term, frame)
        if table:
            self.tables.append(table)
        listed = table and (table.by_label or not table.keyed)
        if depth < _MAX_DEPTH and not frame and not (table and listed and table.rows > _MAX_LISTED):
            self._queue.append((term, depth))


def _is_noise(value: Any, frame: object) -> bool:
    if frame:  # a wide frame is mostly measurements
        measured = getattr(getattr(value, "dtype", None), "kind", "") in ("f", "b")
        return measured and any(number(each) is None for each in tables.take(value, [0]))
    code = (types.FunctionType, types.MethodType, bool, float, *loaded("torch.nn", "Module"))
    return issubclass(type(value), code)
