"""Explains a number in each example as scale * x + shift, where x is a number of the survey."""

from __future__ import annotations

from typing import Iterator, Sequence

from epochfs_hook.objects.scalars import number

from .holdings import Term

_MAX_COST_TO_GUESS = 5.5  # among the many unlikely x, one would fit by chance
GUESSED = 8  # the cost of a scale or shift that the dataset does not hold


class Lines:
    def __init__(self, terms: list[Term], factors: set[int]) -> None:
        self._factors = factors
        self._terms: dict[tuple[int, ...], Term] = {}
        for term in terms:
            xs = [x for x in map(number, term.values) if x is not None]
            if len(xs) == len(term.values):
                self._terms.setdefault(tuple(xs), term)

    def inputs(self) -> Iterator[tuple[int, ...]]:
        """The values of each x that tells examples apart, likeliest first."""
        return (xs for xs in self._terms if len(set(xs)) > 1)

    def fit(self, ys: Sequence[int]) -> Term | None:
        """The likeliest formula for these numbers."""
        if len(set(ys)) == 1:
            return self._terms.get(tuple(ys))
        best = min(self._lines(ys), key=lambda line: line[0], default=None)
        if best is None:
            return None
        cost, term, scale, shift = best
        if scale != 1:
            term = term.then("*", None, term.constant(scale))
        if shift:
            term = term.then("+", None, term.constant(shift))
        return term._replace(cost=cost)

    def _lines(self, ys: Sequence[int]) -> Iterator[tuple[float, Term, int, int]]:
        other = next(k for k, y in enumerate(ys) if y != ys[0])
        rise, points = ys[other] - ys[0], len(set(ys))
        for xs, term in self._terms.items():
            run = xs[other] - xs[0]
            if not run or rise % run:
                continue
            scale = rise // run
            shift = ys[0] - scale * xs[0]
            if any(scale * x + shift != y for x, y in zip(xs, ys)):
                continue
            costs = [self._cost(scale, 1), self._cost(shift, 0)]
            # Some line goes through any two points. Each guess takes one more to be believed.
            guesses = costs.count(GUESSED)
            if guesses < points - 1 and (not guesses or term.cost < _MAX_COST_TO_GUESS):
                yield term.cost + sum(costs), term, scale, shift

    def _cost(self, factor: int, neutral: int) -> float:
        if factor == neutral:
            return 0
        if factor == 1:
            return 2
        return 3 if factor in self._factors else GUESSED
