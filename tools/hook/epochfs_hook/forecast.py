"""The indices of one epoch: predicted ahead of the loader, and checked as it draws them.

A position is the number of indices that come before, in this epoch.
"""

from __future__ import annotations

from itertools import islice
from typing import Any, Iterator

from .report import Unfollowable
from .samplers import order_of
from .sequences import integers

# A new prediction makes the mounts start over. That stops paying if several in a row are short.
_SHORT_LIFE = 1024
_MAX_SHORT_LIVES = 3


class Forecast:
    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self._order = order_of(sampler)
        self.batch_size = self._order.batch_size or 1
        self.depends_on_generator = self._order.generator is not None
        self.drawn = 0
        # The latest position at which the sampler turns to its generator, and the state there.
        self._anchor = (0, self._order.generator_state())
        self._coming: Iterator[int] | None = None
        self._known: list[int] = []
        self._known_from = 0
        self._revised_at = 0
        self._short_lives = 0

    def between(self, start: int, stop: int) -> list[int]:
        """The indices at these positions; fewer if the epoch ends first."""
        if self._coming is None:
            self._coming = self._order.indices(*self._anchor)
        missing = stop - self._known_from - len(self._known)
        self._known.extend(islice(self._coming, max(missing, 0)))
        return self._known[start - self._known_from : stop - self._known_from]

    def forget_before(self, position: int) -> None:
        del self._known[: position - self._known_from]
        self._known_from = position

    def before_draw(self) -> None:
        """Notes the generator's state if the coming draw will use it: the script may have, too."""
        next_use = self.drawn + -self.drawn % self._order.block
        if next_use < min(self.drawn + self.batch_size, self._order.length):
            self._anchor = (next_use, self._order.generator_state())

    def confirm(self, drawn: Any) -> bool:
        """Takes what the sampler has yielded. False means that the forecast had to change.

        Raises Unfollowable if no forecast explains it.
        """
        batch = integers([drawn] if self._order.batch_size is None else drawn)
        as_expected = batch == self.between(self.drawn, self.drawn + len(batch))
        if not as_expected:
            self._revise(batch)
        self.drawn += len(batch)
        return as_expected

    def _revise(self, batch: list[int]) -> None:
        short = self.drawn - self._revised_at < _SHORT_LIFE
        self._short_lives = self._short_lives + 1 if short else 0
        self._revised_at = self.drawn
        if self._short_lives > _MAX_SHORT_LIVES:
            raise Unfollowable(
                "the sampler's order keeps changing (give it a generator that nothing else uses)"
            )
        # Describing the sampler anew picks up a late set_epoch() or a list shuffled in place.
        self._order = order_of(self._sampler)
        start, state = self._anchor
        self._coming = self._order.indices(start, state)
        skipped = max(self.drawn - start, 0)
        since_anchor = batch[max(start - self.drawn, 0) :]
        if list(islice(self._coming, skipped, skipped + len(since_anchor))) != since_anchor:
            raise Unfollowable("the sampler drew other indices than its state foretold")
        self._known[self.drawn - self._known_from :] = batch
