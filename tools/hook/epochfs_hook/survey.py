"""Lists the texts and numbers that a dataset could have looked up for the examples' indices.

The index is the first key. A key is tried in each table of its dataset and handed to each inner
dataset, and what it finds may be the next key. The likeliest keys go first, until the work allowed
is spent.
"""

from __future__ import annotations

import heapq
import itertools
from typing import Any, Iterator, NamedTuple, Sequence

from . import divisions, records, tables
from .formulas import DATASET, INDEX, evaluate
from .hints import widths_in
from .holdings import Holdings, Table, Term, is_dataset, table_of
from .scalars import number, text

_PLAIN_WORK = 800  # in look-ups, each for all the examples
_ALL_WORK = 3000
_MAX_STEPS = 3  # look-ups in a row within one dataset
_MAX_FIELD_DEPTH = 3
_MAX_FIELDS = 96


class _Key(NamedTuple):
    term: Term
    scope: Holdings
    used: tuple[object, ...] = ()  # the frames that it came through
    siblings: Sequence[Term] = ()  # keys for the table or dataset that it may select
    derived: bool = False  # by arithmetic, which is not done twice in a row
    reach: int = 0  # the length of the first table on its way from the index


class Survey:
    def __init__(self, dataset: Any, indices: list[Any], divisors: Sequence[int] = ()) -> None:
        self.texts: list[Term] = []  # these two depend on the index
        self.numbers: list[Term] = []
        self.settings: list[Term] = []  # texts that a dataset holds, such as its root
        self.factors: set[int] = set()  # numbers that it holds
        self.widths: set[int] = set()
        self._dataset, self._divisors = dataset, divisors
        self._work = 0
        self._order = itertools.count()
        self._queue: list[tuple[float, int, _Key]] = []
        self._later: list[_Key] = []
        self._widened = False
        self._scopes: dict[Any, Holdings] = {}
        scope = self._scope(Term(DATASET, [dataset] * len(indices)))
        keys = list(self._scalars(Term(INDEX, indices)))
        for key in keys:
            self._note(key)
            self._push(_Key(key, scope, siblings=keys))
        self._run(_PLAIN_WORK)

    def widen(self) -> bool:
        """Goes on to keys that come of arithmetic. Says whether that found anything."""
        before = len(self.texts) + len(self.numbers)
        self._widened = True
        while self._later:
            self._divide(self._later.pop(0))
        self._run(_ALL_WORK)
        return len(self.texts) + len(self.numbers) > before

    def _run(self, work: int) -> None:
        while self._queue and self._work < work:
            key = heapq.heappop(self._queue)[2]
            self._work += 1
            if len(key.used) < _MAX_STEPS:
                for table in key.scope.tables:
                    if table.frame not in key.used and self._work < _ALL_WORK:
                        self._look_up(key, table)
            if number(key.term.values[0]) is not None:
                for inner in key.scope.datasets:
                    self._enter(inner, key.term, key)
                if not key.derived and len(key.used) < 2:
                    self._split(key)

    def _push(self, key: _Key) -> None:
        heapq.heappush(self._queue, (key.term.cost, next(self._order), key))

    def _scope(self, holder: Term) -> Holdings:
        if holder.formula not in self._scopes:
            scope = self._scopes[holder.formula] = Holdings(holder)
            self._work += scope.visits // 2
            self.settings += scope.texts
            self.factors.update(number(term.values[0]) or 1 for term in scope.numbers)
            templates = (widths_in(text(term.values[0]) or "") for term in scope.texts)
            self.widths.update(scope.hints.widths, *templates)
        return self._scopes[holder.formula]

    def _enter(self, inner: Term, term: Term, key: _Key) -> None:
        if self._work < _ALL_WORK:
            scope = self._scope(inner)
            if key.scope.hints.wraps:
                scope.hints = scope.hints._replace(wraps=True)
            self._push(_Key(term._replace(cost=term.cost + 0.2), scope, reach=key.reach))

    def _look_up(self, key: _Key, table: Table) -> None:
        term = key.term
        if not table.keyed:
            positions = [number(value) for value in term.values]
            if None in positions:
                return
            beyond = max(positions) >= table.rows  # type: ignore[type-var,operator]
            if key.scope.hints.wraps and not key.used and not (beyond and key.derived):
                rows = table.term.then("length", None)._replace(cost=0)
                term = term.then("%", None, rows, cost=beyond)
            elif beyond:
                return
        self._work += 1
        entry = table.term.then("entry", None, term, cost=1)
        if not entry.is_whole():
            return
        reach = key.reach or table.rows
        found = [self._weigh(each, key.term, table, reach) for each in self._scalars(entry)]
        used = (*key.used, table.frame)
        for each in found:
            self._note(each)
            if table.by_label:  # a position, for the other columns
                self._push(_Key(each, key.scope, (*key.used[1:], object()), derived=True))
            elif _may_be_key(each, key.scope):
                self._push(_Key(each, key.scope, used, found, reach=reach))
        self._descend(entry, key)

    def _descend(self, entry: Term, key: _Key) -> None:
        """What the key selected may be a dataset or a table, for one of the key's siblings."""
        siblings = [
            sibling
            for sibling in key.siblings
            if sibling is not key.term and number(sibling.values[0]) is not None
        ]
        if not siblings or text(entry.values[0]) is not None or number(entry.values[0]) is not None:
            return
        if is_dataset(entry.values[0]) or records.names(entry.values[0]) or table_of(entry):
            for sibling in siblings[:_MAX_STEPS]:
                self._enter(entry._replace(cost=entry.cost / 4), sibling, key)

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
                for name in records.names(first)[: max(0, _MAX_FIELDS - len(pending))]:
                    self._work += 1
                    cost = 2 if name == records.FILE else 0.05 + depth  # workers open files late
                    field = each.then("part", name, cost=cost)
                    if field.is_whole():
                        pending.append((field, depth + 1))

    def _weigh(self, found: Term, key: Term, table: Table, reach: int) -> Term:
        """A table that gives back its key may be in order only today, or only at its start.

        Then it beats the bare key, unless it stays small further on, as labels do.
        """
        if table.by_label or type(found.values[0]) is str:
            return found
        if list(map(number, found.values)) != list(map(number, key.values)):
            return found
        probes = [reach // 3, reach * 2 // 3, reach - 1]
        a, b, c = (number(n) or 0 for n in evaluate(found.formula, self._dataset, probes))
        return found._replace(cost=key.cost - 0.5) if a <= b < c >= reach // 4 else found

    def _note(self, term: Term) -> None:
        if text(term.values[0]) is not None:
            self.texts.append(term)
        if number(term.values[0]) is not None:
            self.numbers.append(term)

    def _split(self, key: _Key) -> None:
        self._add_pairs(key, divisions.by_bounds(key.term, key.scope))
        if self._widened:
            self._divide(key)
        else:
            self._later.append(key)

    def _divide(self, key: _Key) -> None:
        if self._work >= _ALL_WORK:
            return
        pairs = divisions.by_numbers(key.term, key.scope, self._divisors)
        if not key.used:
            pairs = itertools.chain(pairs, divisions.by_sizes(key.term, key.scope))
        self._add_pairs(key, pairs)

    def _add_pairs(self, key: _Key, pairs: Iterator[divisions.Division]) -> None:
        for terms, work in pairs:
            self._work += work
            for term in terms:
                if term.is_whole():
                    self._note(term)
                    self._push(_Key(term, key.scope, key.used, terms, True, key.reach))
            if self._work >= _ALL_WORK:
                return


def _may_be_key(term: Term, scope: Holdings) -> bool:
    if number(term.values[0]) is not None:
        return True
    return any(
        table.keyed and tables.take(table.term.values[0], term.values[:1])[0] is not None
        for table in scope.tables
    )
