"""Lists the texts and numbers that a dataset could have looked up for the examples' indices.

The index is the first key. A key is tried in each table of its dataset and handed to each inner
dataset, and what it finds may be the next key. The likeliest keys go first. The search pauses once
a dataset has yielded a clue, which is a name or number that shows in the examples' paths, and it
ends when the work allowed is spent.
"""

from __future__ import annotations

import heapq
import itertools
import re
from typing import Any, Iterator, NamedTuple, Sequence

from epochfs_hook.objects import records, tables
from epochfs_hook.objects.scalars import number, text

from . import divisions
from .formulas import DATASET, INDEX, evaluate
from .hints import widths_in
from .holdings import OPEN_FILE_COST, Holdings, Table, Term, is_dataset, table_of

_MAX_WORK = 1200  # in look-ups, each for all the examples
_MAX_STEPS = 3  # look-ups in a row within one dataset
_MAX_FIELD_DEPTH = 3
_MAX_FIELDS = 96
_MAX_INNER_FIELDS = 32
_MAX_LEADING_FIELDS = 3
_DETOUR = 5  # how much later than its cost a key is tried if it is seldom the one
_LEAST_SHARE = 16  # a table so many times shorter than another is one of classes, not samples
_NO_CLUE_COST = 1
_LEAST_COST = -2
_WORD = re.compile(r"[^\W\d_]+|\d+")


class _Visit:
    """One key's way into one dataset, and all that it finds there."""

    def __init__(self, scope: Holdings, repeated: bool, cost: float) -> None:
        self.cost = cost  # of the way in
        self.scope = scope
        self.repeated = repeated  # a wrapper around it takes a remainder
        self.wraps = repeated or scope.hints.wraps
        self.found: list[Term] = []
        self.clue_steps: int | None = None  # the look-ups that led to the key of its first clue


class _Key(NamedTuple):
    term: Term
    visit: _Visit
    used: tuple[object, ...] = ()  # the frames that it came through
    siblings: Sequence[Term] = ()  # keys for the table or dataset that it may select
    derived: bool = False  # by arithmetic, which is not done twice in a row
    reach: int = 0  # the length of the first table on its way from the index
    to_divide: bool = False  # it has been tried as it is


class Survey:
    def __init__(
        self,
        dataset: Any,
        indices: list[Any],
        paths: Sequence[Sequence[str]],
        divisors: Sequence[int] = (),
    ) -> None:
        self.factors: set[int] = set()  # numbers that a dataset holds
        self.widths: set[int] = set()
        self.parts: list[Term] = []  # which part of a concatenation each example may be in
        self._dataset, self._divisors = dataset, divisors
        self._words = [_words("/".join(own)) for own in paths]
        self._work = 0
        self._order = itertools.count()
        self._queue: list[tuple[float, int, _Key]] = []
        self._scopes: dict[Any, Holdings] = {}
        root = _Visit(self._scope(Term(DATASET, [dataset] * len(indices))), False, 0)
        self._visits = [root]
        keys = list(self._scalars(Term(INDEX, indices)))
        root.found += keys
        for key in keys:
            self._push(_Key(key, root, siblings=keys))
        self._widened = False
        self._to_next_clue()

    def widen(self) -> bool:
        """Goes on to another clue, and the next time to the end. False if nothing was left."""
        was_open = self._is_open()
        self._to_next_clue()
        while self._widened and self._is_open():
            self._try(heapq.heappop(self._queue)[2])
        self._widened = True
        return was_open

    def found(self) -> list[Term]:
        """The texts and numbers that depend on the index, likeliest first."""
        return _ranked([(visit, visit.found) for visit in self._visits])

    def settings(self) -> list[Term]:
        """The texts that the datasets hold, such as a root, likeliest first."""
        return _ranked([(visit, visit.scope.texts) for visit in self._visits])

    def _is_open(self) -> bool:
        return bool(self._queue) and self._work < _MAX_WORK

    def _to_next_clue(self) -> None:
        self._has_clue = False
        while self._is_open() and not self._has_clue:
            self._try(heapq.heappop(self._queue)[2])
        # One more look-up beside the clue finds what goes with it, such as a class's name.
        waiting, self._queue = sorted(self._queue), []
        for entry in waiting:
            key, steps = entry[2], entry[2].visit.clue_steps
            near = steps is not None and len(key.used) <= steps + 1 and not key.to_divide
            if near and self._work < _MAX_WORK:
                self._try(key)
            else:
                heapq.heappush(self._queue, entry)

    def _try(self, key: _Key) -> None:
        scope = key.visit.scope
        self._work += 1
        if key.to_divide:
            self._add_pairs(key, divisions.by_numbers(key.term, scope, self._divisors))
            self._add_pairs(key, divisions.by_bounds(key.term, scope, key.visit.repeated, True))
            if not key.used:
                self._add_pairs(key, divisions.by_sizes(key.term, scope))
            return
        if len(key.used) < _MAX_STEPS:
            for table in scope.tables:
                if table.frame not in key.used and self._work < _MAX_WORK:
                    self._look_up(key, table)
        if number(key.term.values[0]) is not None:
            # A wrapper that holds a table or a number seldom passes the index on as it is.
            idle = not (key.used or key.derived) and bool(scope.tables or scope.numbers)
            # What a bisection here has given goes to the part that it selects.
            bisected = key.derived and key.term.formula.operation in ("which", "within")
            for inner in () if bisected else scope.datasets:
                self._enter(inner, key.term._replace(cost=key.term.cost + 2.5 * idle), key)
            if not key.derived and len(key.used) < 2 and _varies(key.term):
                self._add_pairs(
                    key, divisions.by_bounds(key.term, scope, key.visit.repeated, False)
                )
                self._push(key._replace(to_divide=True))

    def _push(self, key: _Key) -> None:
        """A wrapper is there to change the index. In other datasets, that is tried late."""
        if key.visit.scope.datasets:
            delay = _DETOUR * len(key.used) * (key.to_divide + key.derived)
            delay += 2 * key.to_divide * bool(key.visit.scope.tables)
        else:
            nested = key.visit is not self._visits[0]
            delay = len(key.used) + 2 * key.derived + _DETOUR * key.to_divide * (1 + nested)
            delay += _DETOUR * (len(key.used) > 1)
        heapq.heappush(self._queue, (key.term.cost + delay, next(self._order), key))

    def _scope(self, holder: Term) -> Holdings:
        if holder.formula not in self._scopes:
            scope = self._scopes[holder.formula] = Holdings(holder)
            self._work += scope.visits // 2
            self.factors.update(number(term.values[0]) or 1 for term in scope.numbers)
            templates = (widths_in(text(term.values[0]) or "") for term in scope.texts)
            self.widths.update(scope.hints.widths, *templates)
        return self._scopes[holder.formula]

    def _enter(self, inner: Term, term: Term, key: _Key) -> None:
        if self._work < _MAX_WORK:
            term = term._replace(cost=term.cost + 0.2 + inner.cost - key.visit.scope.cost)
            self._visits.append(_Visit(self._scope(inner), key.visit.wraps, term.cost + inner.cost))
            self._push(_Key(term, self._visits[-1], reach=key.reach))

    def _look_up(self, key: _Key, table: Table) -> None:
        term, visit = _position(key, table), key.visit
        if term is None:
            return
        self._work += 1
        entry = table.term.then("entry", None, term, cost=1)
        if not entry.is_whole():
            return
        if table.by_label:  # a position, for the frame's other columns
            for column in visit.scope.tables:
                if column.frame is table.frame and not column.keyed:
                    self._look_up(key._replace(term=entry, siblings=()), column)
            return
        reach = key.reach or table.rows
        found = [self._weigh(each, key, reach) for each in self._scalars(entry)]
        visit.found += found
        for each in found:
            if visit.clue_steps is None and self._is_clue(each):
                visit.clue_steps, self._has_clue = len(key.used), True
            if _may_be_key(each, visit.scope) and (_varies(key.term) or not key.used):
                self._push(_Key(each, visit, (*key.used, table.frame), found, reach=reach))
        self._descend(entry, key)

    def _is_clue(self, term: Term) -> bool:
        if not _varies(term):
            return False
        words = []
        for value, in_paths in zip(term.values, self._words):
            words.append(_words(text(value) or str(number(value))))
            if words[-1].isdisjoint(in_paths):
                return False
        shared = set.intersection(*words)
        telling = [(own - shared, in_paths) for own, in_paths in zip(words, self._words)]
        # A mask's path lacks some of the image's words, but not those that tell images apart.
        return all(own <= in_paths for own, in_paths in telling) and any(own for own, _ in telling)

    def _descend(self, entry: Term, key: _Key) -> None:
        """What the key selected may be a dataset or a table, for one of the key's siblings."""
        siblings = [
            sibling
            for sibling in key.siblings
            if sibling is not key.term and number(sibling.values[0]) is not None
        ]
        if not siblings or text(entry.values[0]) is not None or number(entry.values[0]) is not None:
            return
        if key.term.formula.operation == "which" and is_dataset(entry.values[0]):
            self.parts.append(key.term)
        if is_dataset(entry.values[0]) or records.names(entry.values[0]) or table_of(entry):
            for sibling in siblings[:_MAX_STEPS]:
                self._enter(entry._replace(cost=key.visit.scope.cost + 0.3), sibling, key)

    def _scalars(self, term: Term) -> Iterator[Term]:
        """The term itself, or the fields of the record that it is."""
        pending = [(term, 0)]
        for each, depth in pending:
            first = each.values[0]
            if text(first) is not None or number(first) is not None:
                yield each
            elif depth < _MAX_FIELD_DEPTH and type(first) is not float and not is_dataset(first):
                if records.is_frame(first):
                    continue
                names = records.names(first, _MAX_FIELDS if not depth else _MAX_INNER_FIELDS)
                if len(names) > _MAX_INNER_FIELDS and type(first) is list:
                    del names[_MAX_LEADING_FIELDS:]  # a row of attributes, or a video's frames
                for name in names[: max(0, _MAX_FIELDS - len(pending))]:
                    self._work += 1
                    cost = OPEN_FILE_COST if name == records.FILE else 0.05 + depth
                    field = each.then("part", name, cost=cost)
                    if field.is_whole():
                        pending.append((field, depth + 1))

    def _weigh(self, found: Term, key: _Key, reach: int) -> Term:
        """A table that gives back its key may be in order only today, or only at its start.

        Then it beats the bare key, unless it is short, or stays small further on as labels do.
        """
        if type(found.values[0]) is str:
            return found
        if list(map(number, found.values)) != list(map(number, key.term.values)):
            return found
        scope = key.visit.scope
        if not scope.datasets and reach * _LEAST_SHARE < max(table.rows for table in scope.tables):
            return found
        probes = [reach // 3, reach * 2 // 3, reach - 1]
        a, b, c = (number(n) or 0 for n in evaluate(found.formula, self._dataset, probes))
        return found._replace(cost=key.term.cost - 0.5) if a <= b < c >= reach // 4 else found

    def _add_pairs(self, key: _Key, pairs: Iterator[divisions.Division]) -> None:
        for terms, work in pairs:
            self._work += work
            for term in terms:
                if term.is_whole():
                    key.visit.found.append(term)
                    self._push(_Key(term, key.visit, key.used, terms, True, key.reach))
            if self._work >= _MAX_WORK:
                return


def _position(key: _Key, table: Table) -> Term | None:
    """The key as this table would take it. A repeated dataset's first pass looks like no repeat."""
    if table.keyed:
        return key.term
    positions = [p for p in map(number, key.term.values) if p is not None]
    if len(positions) < len(key.term.values):
        return None
    beyond = max(positions) >= table.rows
    if key.visit.wraps and not key.used and not key.derived:
        rows = table.term.then("length", None)._replace(cost=0)
        return key.term.then("%", None, rows, cost=beyond)
    return None if beyond else key.term


def _ranked(groups: list[tuple[_Visit, list[Term]]]) -> list[Term]:
    """The way into a dataset is no longer in doubt once a clue has been found there."""
    terms = []
    for visit, own in groups:
        change = _NO_CLUE_COST if visit.clue_steps is None else -visit.cost
        terms += [
            Term(term.formula, term.values, max(term.cost + change, _LEAST_COST)) for term in own
        ]
    return sorted(terms, key=lambda term: term.cost)


def _varies(term: Term) -> bool:
    return len({text(value) or number(value) for value in term.values}) > 1


def _words(whole: str) -> set[str]:
    return {word.lstrip("0") for word in _WORD.findall(whole)}


def _may_be_key(term: Term, scope: Holdings) -> bool:
    if number(term.values[0]) is not None:
        return True
    return any(
        table.keyed and tables.take(table.term.values[0], term.values[:1])[0] is not None
        for table in scope.tables
    )
