"""The indices of one epoch: those that have been drawn, and as many more as can be foretold.

A position is the number of indices that come before, in this epoch. A stock sampler is replayed,
and any other is scouted. When neither works, the drawn indices are still known.
"""

from __future__ import annotations

from typing import Any

from epochfs_hook import report
from epochfs_hook.report import Unfollowable

from .replay import Replay
from .scout import Scout, Source, Trust

# A new prediction costs a fork or a new plan. That stops paying if several in a row are short.
_SHORT_LIFE = 1024
_MAX_SHORT_LIVES = 3
# Indices to let pass before trying again. It doubles each time.
_FIRST_REST = 16384


class Forecast:
    def __init__(self, name: str, source: Source, replay: Replay | None, wary: bool) -> None:
        """`wary` holds back what a global generator decides. It suits a draw known before use."""
        self._name = name
        self._source = source
        self._seer: Replay | Scout | None = replay
        self._trust = Trust(wary)
        self.batch_size = replay.batch_size if replay else 0  # of late
        self.depends_on_generator = replay is not None and replay.depends_on_generator
        self.drawn = 0
        self._recent: list[Any] = []  # the last of those drawn
        self._revised_at = 0
        self._short_lives = 0
        self._rest_until = 0
        self._rest = _FIRST_REST
        if replay:
            report.note(f"order of {name}: worked out from its state")

    @property
    def is_replayed(self) -> bool:
        """If so, it is also known where the epoch ends."""
        return isinstance(self._seer, Replay)

    @property
    def ended(self) -> bool:
        """Whether no further draw is expected."""
        return self._seer is not None and self._seer.ended

    def between(self, start: int, stop: int) -> list[Any]:
        """The indices at these positions, as far as they are known now."""
        first = self.drawn - len(self._recent)
        indices = self._recent[start - first : max(stop - first, 0)]
        if self._seer is not None and stop > self.drawn:
            indices += self._seer.ahead(max(start - self.drawn, 0), stop - self.drawn)
        return indices

    def forget_before(self, position: int) -> None:
        del self._recent[: position - self.drawn + len(self._recent)]

    def before_draw(self) -> None:
        if isinstance(self._seer, Replay):
            self._seer.before_draw()

    def confirm(self, batch: list[Any]) -> bool:
        """Takes the indices that have been drawn. False means that what was foretold is void."""
        try:
            as_expected = self._seer is None or self._seer.confirm(batch)
        except Unfollowable:
            as_expected, self._seer = False, None
        self._recent += batch
        self.drawn += len(batch)
        seer = self._seer
        if not isinstance(seer, Replay):
            self.batch_size = len(batch)
        if isinstance(seer, Scout) and seer.is_spent:
            self._seer = None
            self._revise(seer.failure)
        elif not as_expected:
            self._revise(None)
        return as_expected

    def look_ahead(self) -> None:
        """Sends out a scout if there is need. Call it only between draws."""
        if self._seer is not None or self.drawn < self._rest_until:
            return
        self._revised_at = self.drawn
        try:
            self._seer = Scout(self._source, self._trust)
        except Unfollowable as error:
            self._pause(str(error))
        else:
            report.note(f"order of {self._name}: a forked copy runs ahead")

    def _revise(self, failure: str | None) -> None:
        short = self.drawn - self._revised_at < _SHORT_LIFE
        self._short_lives = self._short_lives + 1 if short else 0
        self._revised_at = self.drawn
        if self._short_lives > (_MAX_SHORT_LIVES if failure is None else 1):
            self._pause(failure or "its order keeps changing")

    def _pause(self, cause: str) -> None:
        self._seer = None
        self._rest_until = self.drawn + self._rest
        self._rest *= 2
        report.say_once(
            f"cannot foresee the order of {self._name}: {cause}; "
            "only what it has drawn is read ahead"
        )
