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

from .formulas import Formula, evaluate
from .scalars import number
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
    opened = [list(dict.fromkeys(examples[index]))[:_MAX_PATHS] for index in indices]
    survey = Survey(dataset, indices)
    templates = _explain(Speller(survey), opened)
    settled = len(templates) >= min(map(len, opened)) and not any(t.doubtful for t in templates)
    if not settled and survey.widen():
        templates = max(_explain(Speller(survey), opened), templates, key=len)
    return [PathRule(template.formula) for template in templates]


def fit_places(dataset: Any, examples: dict[Any, tuple[str, int]]) -> PlaceRule | None:
    """The rule for a read of one row, or window of rows, from one of many files."""
    indices = _some(list(examples))
    if len(indices) < 2:
        return None
    paths, rows = zip(*(examples[index] for index in indices))
    survey = Survey(dataset, indices, _rows_per_file(indices, rows))
    survey.widen()
    speller = Speller(survey)
    path, row = speller.spell(paths), speller.lines.fit(rows)
    if path is None:
        return None
    if len(set(rows)) == 1 and len(set(paths)) > 2 and (row is None or row.cost > 2):
        return PlaceRule(path.formula, Formula("constant", rows[0]))
    return None if row is None else PlaceRule(path.formula, row.formula)


def _some(indices: list[Any]) -> list[Any]:
    """The latest stay, since they are the ones that an earlier rule got wrong."""
    half = _MAX_EXAMPLES // 2
    return indices if len(indices) <= _MAX_EXAMPLES else indices[:half] + indices[-half:]


def _explain(speller: Speller, opened: list[list[str]]) -> list[Template]:
    found: dict[tuple[str, ...], Template] = {}
    tried = set()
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
