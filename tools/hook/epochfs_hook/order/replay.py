"""Foretells a stock sampler's indices by repeating its draws on a copy of its generator."""

from __future__ import annotations

from itertools import islice
from typing import Any, Iterator

from epochfs_hook.report import Unfollowable

from .samplers import order_of


class Replay:
    """Positions count from the start of the epoch. Raises Unfollowable for another sampler."""

    def __init__(self, sampler: Any, batched: bool) -> None:
        self._sampler = sampler
        self._order = order_of(sampler)
        if batched and self._order.batch_size is None:
            raise Unfollowable("the sampler's batches are of an unknown kind")
        self.batch_size = self._order.batch_size or 1
        self.depends_on_generator = self._order.generator is not None
        self._drawn = 0
        # The latest position at which the sampler turns to its generator, and the state there.
        self._anchor = (0, self._order.generator_state())
        self._coming: Iterator[int] | None = None
        self._known: list[int] = []  # those that follow the drawn ones

    @property
    def ended(self) -> bool:
        return self._drawn >= self._order.length

    def ahead(self, start: int, stop: int) -> list[int]:
        """A slice of the indices not yet drawn."""
        if self._coming is None:
            self._coming = self._order.indices(*self._anchor)
        self._known.extend(islice(self._coming, max(stop - len(self._known), 0)))
        return self._known[start:stop]

    def before_draw(self) -> None:
        """Notes the generator's state if the coming draw will use it: the script may have, too."""
        next_use = self._drawn + -self._drawn % self._order.block
        if next_use < min(self._drawn + self.batch_size, self._order.length):
            self._anchor = (next_use, self._order.generator_state())

    def confirm(self, batch: list[Any]) -> bool:
        """Takes what the sampler has yielded. False means that what was foretold is void.

        Raises Unfollowable if no state of the sampler explains it.
        """
        as_expected = batch == self.ahead(0, len(batch))
        if as_expected:
            del self._known[: len(batch)]
        else:
            self._revise(batch)
        self._drawn += len(batch)
        return as_expected

    def _revise(self, batch: list[Any]) -> None:
        # Describing the sampler anew picks up a late set_epoch() or a list shuffled in place.
        self._order = order_of(self._sampler)
        start, state = self._anchor
        self._coming = self._order.indices(start, state)
        skipped = max(self._drawn - start, 0)
        since_anchor = batch[max(start - self._drawn, 0) :]
        if list(islice(self._coming, skipped, skipped + len(since_anchor))) != since_anchor:
            raise Unfollowable("the sampler drew other indices than its state foretold")
        self._known.clear()
