"""One pass over a loader: decides when to tell the mounts more, and how much."""

from __future__ import annotations

import time
from collections import deque
from typing import Any

from .datasets import Files
from .forecast import Forecast
from .mounts import Mounts
from .plans import Plans

# Samples that go out on their own first, so that fetching starts while the rest is worked out.
_FIRST_PAGE = 64
# Samples planned beyond those that workers may be reading: always, and at most if a mount asks.
_MIN_LEAD = 256
_MAX_LEAD = 65536
# How far a mount's wish for more may lengthen the lead at one batch: most of one request.
_LEAD_STEP = 256
# Tiny batches in quick succession share a report.
_REPORT_SAMPLES = 32
_REPORT_SECONDS = 0.01


class Epoch:
    def __init__(self, forecast: Forecast, files: Files, mounts: Mounts, plans: Plans) -> None:
        self._forecast = forecast
        self._files = files
        self._mounts = mounts
        self._plans = plans
        self._outstanding_batches = 0
        self._batch_ends: deque[int] = deque()  # of batches drawn and not yet received
        self.batches_drawn = 0
        # Positions in the epoch.
        self._finished = 0
        self._reported = 0
        self._planned = 0
        self._reported_at = 0.0

    def begin(self, outstanding_batches: int) -> None:
        """Sends the first window. The loader keeps that many batches with its workers."""
        self._outstanding_batches = outstanding_batches
        # Without workers a shuffle is settled only by the first next(), and the script may use
        # the generator until then. Waiting for it avoids fetching for the wrong order.
        if outstanding_batches or not self._forecast.depends_on_generator:
            self._top_up()

    def before_draw(self) -> None:
        self._forecast.before_draw()

    def after_draw(self, drawn: Any) -> None:
        if not self._forecast.confirm(drawn):
            self._plans.close()
            self._planned = self._finished
        self.batches_drawn += 1
        self._batch_ends.append(self._forecast.drawn)
        if self._planned < self._forecast.drawn:
            self._top_up()

    def received(self, batches: int) -> bool:
        """Notes that the first so many batches have been read. False if they were the last."""
        while len(self._batch_ends) > self.batches_drawn - batches:
            self._finished = self._batch_ends.popleft()
        self._plans.finish_before(self._finished)
        self._forecast.forget_before(self._finished)
        if not self._forecast.between(self._finished, self._finished + 1):
            return False
        if (
            self._finished - self._reported >= _REPORT_SAMPLES
            or time.monotonic() - self._reported_at >= _REPORT_SECONDS
        ):
            self._top_up()
        return True

    def _top_up(self) -> None:
        if self._planned == self._finished:
            self._plan_up_to(self._planned + _FIRST_PAGE)
        batch_size = self._forecast.batch_size
        # The loader dispatches one more batch before the hook next hears from it.
        dispatched = self._finished + (self._outstanding_batches + 1) * batch_size
        dispatched = max(dispatched, self._forecast.drawn)
        step = max(self._finished - self._reported, batch_size) + _LEAD_STEP
        asked = min(self._planned + min(self._plans.wanted, step), dispatched + _MAX_LEAD)
        self._plan_up_to(max(dispatched + _MIN_LEAD, asked))
        self._reported = self._finished
        self._reported_at = time.monotonic()

    def _plan_up_to(self, stop: int) -> None:
        indices = self._forecast.between(self._planned, stop)
        for position, path in enumerate(self._files.paths(indices), self._planned):
            place = None if path is None else self._mounts.locate(path)
            if place is not None:
                self._plans.add(position, *place)
        self._planned += len(indices)
        self._plans.send()
