"""Fits rules from a dataset's index to the files that it reads, given a few examples.

Nothing here does I/O or runs the dataset's code. docs/rules.md lists what is recognised.
"""

from __future__ import annotations

import functools
import itertools
import math
import posixpath
import re
from typing import Any, Iterator, NamedTuple, Sequence

from epochfs_hook.objects.scalars import number

from .formulas import Formula, evaluate
from .holdings import Term
from .lines import GUESSED
from .survey import Survey
from .templates import Speller, Template

_MAX_EXAMPLES = 12
_MAX_PATHS = 64  # of a sample
_MAX_ATTEMPTS = 96


class PathRule(NamedTuple):
    path: Formula

    def paths(self, dataset: Any, indices: Sequence[Any]) -> list[str | None]:
        return evaluate(self.path, dataset, indices)

    def describe(self) -> str:
        return str(self.path)


class PlaceRule(NamedTuple):
    path: Formula
    row: Formula

    def places(self, dataset: Any, indices: Sequence[Any]) -> list[tuple[str, int] | None]:
        rows = map(number, evaluate(self.row, dataset, indices))
        return [
            None if path is None or row is None or row < 0 else (path, row)
            for path, row in zip(evaluate(self.path, dataset, indices), rows)
        ]

    def describe(self) -> str:
        return f"row {self.row} of {self.path}"


def fit_paths(dataset: Any, examples: dict[Any, list[str]]) -> list[PathRule]:
    """A rule for each path of a sample that can be explained, in the order of their use."""
    indices = _some([index for index, paths in examples.items() if paths])
    if len(indices) < 2:
        return []
    shared = set.intersection(*(set(examples[index]) for index in indices))
    opened = {
        index: [path for path in dict.fromkeys(examples[index]) if path not in shared][:_MAX_PATHS]
        for index in indices
    }
    if not all(opened.values()):
        return []
    formulas, survey = _fit(dataset, opened)
    if not formulas and survey.parts:
        formulas = _fit_each_part(dataset, opened, survey.parts[0])
    return list(map(PathRule, formulas))


def fit_places(dataset: Any, examples: dict[Any, tuple[str, int]]) -> PlaceRule | None:
    """The rule for a read of one row, or window of rows, from one of many files."""
    indices = _some(list(examples))
    if len({examples[index][0] for index in indices}) < 2:
        return None  # nothing shows where one file ends
    paths, rows = zip(*(examples[index] for index in indices))
    survey = Survey(dataset, indices, [[path] for path in paths], _rows_per_file(indices, rows))
    rule, sure = _place(Speller(survey), paths, rows)
    while not sure and survey.widen():
        rule, sure = _place(Speller(survey), paths, rows)
    if rule is None:
        return None
    # Several ways to divide the index may give the examples' files. The row tells which is meant.
    for leading in (0, 1):
        path = _divided_as(rule.path, rule.row, leading)
        if tuple(evaluate(path, dataset, indices)) == paths:
            return rule._replace(path=path)
    return rule


def _divided_as(path: Formula, row: Formula, leading: int) -> Formula:
    while row.operation in ("+", "*"):
        row = row.operands[0]
    if path.operation in ("which", "//") and row.operation in ("within", "%"):
        operation, setting = ("//", None) if row.operation == "%" else ("which", leading)
        return Formula(operation, setting, row.operands)
    return path._replace(operands=tuple(_divided_as(each, row, leading) for each in path.operands))


def _place(
    speller: Speller, paths: Sequence[str], rows: Sequence[int]
) -> tuple[PlaceRule | None, bool]:
    """A rule, and whether a wider survey is unlikely to better it."""
    path, row = speller.spell(paths), speller.lines.fit(rows)
    if path is None:
        return None, False
    if len(set(rows)) == 1 and (row is None or row.formula.operation == "//"):
        # Rows may change once every file has had its turn.
        steady = not (rows[0] or path.doubtful or "%" in _operations(path.formula))
        return PlaceRule(path.formula, Formula("constant", 0)) if steady else None, False
    if row is None:
        return None, False
    return PlaceRule(path.formula, row.formula), not path.doubtful and row.cost < GUESSED


def _operations(formula: Formula) -> set[str]:
    return {formula.operation}.union(*map(_operations, formula.operands))


def _fit(dataset: Any, examples: dict[Any, list[str]]) -> tuple[list[Formula], Survey]:
    opened = list(examples.values())
    survey = Survey(dataset, list(examples), opened)
    templates = _explain(Speller(survey), opened)
    count = min(map(len, opened))
    while (len(templates) < count or any(t.doubtful for t in templates)) and survey.widen():
        templates = max(_explain(Speller(survey), opened), templates, key=len)
    return [template.formula for template in templates], survey


def _fit_each_part(dataset: Any, examples: dict[Any, list[str]], which: Term) -> list[Formula]:
    """For a concatenation of unlike datasets. A part with fewer than two examples gets no paths."""
    shares: dict[int, dict[Any, list[str]]] = {}
    for part, (index, paths) in zip(which.values, examples.items()):
        shares.setdefault(part, {})[index] = paths
    enough = [part for part, own in shares.items() if 1 < len(own) < len(examples)]
    fitted = {part: _fit(dataset, shares[part])[0] for part in enough}
    chosen = []
    for slot in range(max(map(len, fitted.values()), default=0)):
        own = {part: each[slot] for part, each in fitted.items() if slot < len(each)}
        chosen.append(Formula("choose", tuple(own), (which.formula, *own.values())))
    return chosen


def _some(indices: list[Any]) -> list[Any]:
    """The latest stay, since they are the ones that an earlier rule got wrong."""
    half = _MAX_EXAMPLES // 2
    return indices if len(indices) <= _MAX_EXAMPLES else indices[:half] + indices[-half:]


def _explain(speller: Speller, opened: list[list[str]]) -> list[Template]:
    found: dict[tuple[str, ...], Template] = {}
    tried: set[tuple[str, ...]] = set()
    for targets in _line_ups(speller, opened):
        if len(found) == min(map(len, opened)) or len(tried) == _MAX_ATTEMPTS:
            break
        if targets not in tried and not any(targets[0] == done[0] for done in found):
            tried.add(targets)
            template = speller.spell(targets)
            if template is not None:
                found[targets] = template
    return [found[targets] for targets in sorted(found, key=lambda t: opened[0].index(t[0]))]


def _line_ups(speller: Speller, opened: list[list[str]]) -> Iterator[tuple[str, ...]]:
    """One path of each example, that may follow the same rule."""
    yield from zip(*opened)
    yield from zip(*map(reversed, opened))
    # Extras may come anywhere, so the rest are matched by a name or a number that they contain.
    for term in speller.texts[:_MAX_ATTEMPTS]:
        stems = [posixpath.basename(value).partition(".")[0] for value in term.values]
        if len(set(stems)) > 1:
            yield from zip(*([p for p in own if stem in p] for stem, own in zip(stems, opened)))
    numbered = [[(path, _numbers_in(path)) for path in own] for own in opened]
    for xs in itertools.islice(speller.lines.inputs(), _MAX_ATTEMPTS):
        for shift in (0, 1):
            yield from zip(
                *([p for p, held in own if x + shift in held] for x, own in zip(xs, numbered))
            )


def _numbers_in(path: str) -> set[int]:
    return set(map(int, re.findall("[0-9]{1,30}", posixpath.basename(path))))


def _rows_per_file(indices: list[Any], rows: Sequence[int]) -> list[int]:
    """If files are of one size, each example's file starts at a multiple of it."""
    whole = [n for n in map(number, indices) if n is not None]
    divisors = []
    for stride in {1, functools.reduce(math.gcd, rows) or 1} if whole else ():
        common = functools.reduce(math.gcd, (i - row // stride for i, row in zip(whole, rows)))
        sizes = (common // parts for parts in range(1, 17) if common % parts == 0)
        divisors += [size for size in sizes if size > max(rows) // stride]
    return divisors
