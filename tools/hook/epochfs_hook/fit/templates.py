"""Spells one path of each example with the same row of pieces: literals, texts and numbers.

It is a search for the cheapest way through all the paths at once. Literals are dear, so what the
dataset can explain is taken from the dataset, even if the examples happen to agree on it.
"""

from __future__ import annotations

import heapq
import itertools
import re
from typing import Iterator, NamedTuple, Sequence, Tuple

from epochfs_hook.objects.scalars import text

from .cuts import pieces_of
from .formulas import Formula
from .holdings import Term
from .lines import GUESSED, Lines
from .survey import Survey

_Places = Tuple[int, ...]  # how far each path has been spelled

_DIGITS = re.compile(r"[0-9]{1,30}")
_PIECE_COST = 1.2  # a literal character costs 1
_DIGIT_COST = 3
_NUMBER_COST = 0.4
_TERM_WEIGHT = 0.1
_MAX_TEXTS = 48  # that are cut into pieces, for one path
_MAX_WORK = 20_000  # in steps of the search, for all paths


class Template(NamedTuple):
    formula: Formula
    doubtful: bool  # arithmetic on the index might explain it better


class _Step(NamedTuple):
    piece: Formula | str
    to: _Places
    cost: float
    doubtful: bool = False


class Speller:
    def __init__(self, survey: Survey) -> None:
        found = survey.found()
        self.lines = Lines(found, survey.factors)
        self.texts = _distinct(found)
        self._settings = [
            term.then("tidy", ()) if "/" in term.values[0] else term
            for term in _distinct(survey.settings())
        ]
        self._widths = survey.widths
        self._work = 0

    def spell(self, targets: Sequence[str]) -> Template | None:
        """A path that all the examples share shows nothing of how others would be spelled."""
        if self._work >= _MAX_WORK or not _varies(targets):
            return None
        pieces = self._pieces(targets)
        start, end = (0,) * len(targets), tuple(map(len, targets))
        order = itertools.count(1)
        queue: list[tuple[float, int, _Places, tuple[_Step, ...]]] = [(0, 0, start, ())]
        done = set()
        while queue and self._work < _MAX_WORK:
            cost, _, places, steps = heapq.heappop(queue)
            if places == end:
                return _template(steps)
            if places not in done:
                done.add(places)
                for step in self._steps(targets, places, pieces.get(places[0], [])):
                    self._work += 1
                    if step.to not in done:
                        entry = cost + step.cost, next(order), step.to, (*steps, step)
                        heapq.heappush(queue, entry)
        return None

    def _pieces(self, targets: Sequence[str]) -> dict[int, list[Term]]:
        """By where they start in the first path."""
        found = [term for term in self._settings if term.values[0]]
        related = (term for term in self.texts if _is_related(term, targets))
        for term in itertools.islice(related, _MAX_TEXTS):
            self._work += 20
            to_cut = _varies(term.values) and list(targets) != term.values
            found += pieces_of(term, targets) if to_cut else _whole(term, targets)
        by_start: dict[int, list[Term]] = {}
        for term in found:
            start = targets[0].find(term.values[0])
            while start >= 0:
                by_start.setdefault(start, []).append(term)
                start = targets[0].find(term.values[0], start + 1)
        return by_start

    def _steps(
        self, targets: Sequence[str], places: _Places, pieces: list[Term]
    ) -> Iterator[_Step]:
        for term in pieces:
            if all(map(str.startswith, targets, term.values, places)):
                to = tuple([place + len(value) for place, value in zip(places, term.values)])
                if _stands_alone(term, targets, places, to):
                    cost = _PIECE_COST + _TERM_WEIGHT * term.cost
                    yield _Step(term.formula, to, cost)
        runs = [_DIGITS.match(target, place) for target, place in zip(targets, places)]
        digits = [run.group() for run in runs if run]
        if len(digits) == len(targets):
            yield from self._numbers(digits, targets[0], places)
        elif not digits:
            letters = {target[place : place + 1] for target, place in zip(targets, places)}
            if len(letters) == 1 and "" not in letters:
                yield _Step(letters.pop(), tuple([place + 1 for place in places]), 1)

    def _numbers(self, digits: list[str], first: str, places: _Places) -> Iterator[_Step]:
        """A run of digits is one number, even if the examples share its leading digits."""
        to = tuple([place + len(run) for place, run in zip(places, digits)])
        if not _varies(digits):
            yield _Step(digits[0], to, _DIGIT_COST + len(digits[0]) - 1)
            if not _may_be_a_label(first, places[0], to[0]):
                return
        padded = [len(run) for run in digits if run[0] == "0" and len(run) > 1]
        shortest = min(map(len, digits))
        width = padded[0] if padded else shortest if shortest in self._widths else 0
        if all(str(int(run)).zfill(width) == run for run in digits):
            term = self.lines.fit([int(run) for run in digits])
            if term is not None:
                cost = _PIECE_COST + _NUMBER_COST + _TERM_WEIGHT * term.cost
                formula = Formula("digits", width, (term.formula,))
                doubtful = term.formula.operation == "+" or term.cost >= GUESSED
                yield _Step(formula, to, cost, doubtful)


def _distinct(terms: list[Term]) -> list[Term]:
    """Those that are texts, the first of each value."""
    found: dict[tuple[str | None, ...], Term] = {}
    for term in terms:
        values = tuple(map(text, term.values))
        if None not in values and values not in found:
            found[values] = Term(Formula("text", None, (term.formula,)), list(values), term.cost)
    return list(found.values())


def _varies(values: Sequence[str]) -> bool:
    return len(set(values)) > 1


def _is_related(term: Term, targets: Sequence[str]) -> bool:
    """Whether the targets have some of what tells the term's values apart."""
    if not _varies(term.values) or _all_in(term, targets):
        return bool(term.values[0])
    words = [set(re.split(r"[\W_]+", value)) for value in term.values]
    shared = set.intersection(*words)
    return all(
        own == shared or any(word in target for word in own - shared)
        for own, target in zip(words, targets)
    )


def _all_in(term: Term, targets: Sequence[str]) -> bool:
    return all(value in target for value, target in zip(term.values, targets))


def _whole(term: Term, targets: Sequence[str]) -> list[Term]:
    if not _all_in(term, targets):
        term = term.then("tidy", (), cost=0.5)
    return [term] if term.values[0] and _all_in(term, targets) else []


def _stands_alone(term: Term, targets: Sequence[str], starts: _Places, ends: _Places) -> bool:
    """A cut or a constant that begins or ends inside a word is there by chance."""
    if term.formula.operation != "cut" and _varies(term.values):
        return True
    if term.formula.operation == "cut" and not term.formula.setting[0]:
        return targets[0][starts[0] - 1] + targets[0][ends[0] : ends[0] + 1] == "//"
    if _varies(term.values) and min(map(len, term.values)) > 3:
        return True
    return not any(
        0 < place < len(target) and target[place - 1 : place + 1].isalnum()
        for target, start, end in zip(targets, starts, ends)
        for place in (start, end)
    )


def _may_be_a_label(path: str, start: int, end: int) -> bool:
    """A number that the examples share is taken for a look-up only near the end of the path."""
    in_extension = "." in path[path.rfind("/", 0, start) + 1 : start]
    whole_name = path[start - 1] + path[end : end + 1] == "//"
    near = path.count("/", end) <= 1 + whole_name
    return near and not in_extension and not path[end : end + 1].isalnum()


def _template(steps: tuple[_Step, ...]) -> Template:
    pieces: list[Formula] = []
    for literal, run in itertools.groupby((step.piece for step in steps), key=type):
        group = list(run)
        if literal is str:
            pieces.append(Formula("constant", "".join(map(str, group))))
        else:
            pieces += [piece for piece in group if isinstance(piece, Formula)]
    formula = pieces[0] if len(pieces) == 1 else Formula("join", None, tuple(pieces))
    return Template(formula, any(step.doubtful for step in steps))
