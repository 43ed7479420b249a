"""One pass over a loader: decides when to tell the mounts more, and how much."""

from __future__ import annotations

import math
import time
from collections import deque
from typing import Any

from .datasets import Files
from .forecast import Forecast
from .plans import Plans

# Samples that go out on their own first, so that fetching starts while the rest is worked out.
_FIRST_PAGE = 64
# Samples planned beyond those that workers may be reading: always, and at most if a mount asks.
_MIN_LEAD = 256
_MAX_LEAD = 65536
# How far a mount's wish for more may lengthen the lead at one batch: most of one request.
_LEAD_STEP = 256
# A wish for more entries than this is met at once. A mount that is short of memory needs them to
# choose which rows of a chunk to keep.
_URGENT_WISH = 512
# Tiny batches in quick succession share a report.
_REPORT_SAMPLES = 32
_REPORT_SECONDS = 0.01
# A mount that is far ahead lets more do so, for this long at most.
_PATIENT_SECONDS = 0.25


class Epoch:
    def __init__(self, forecast: Forecast, files: Files, plans: Plans) -> None:
        self._forecast = forecast
        self._files = files
        self._plans = plans
        self._outstanding_batches = 0
        self._batch_ends: deque[int] = deque()  # of batches drawn and not yet received
        self.batches_drawn = 0
        # Positions in the epoch.
        self._finished = 0
        self._reported = 0
        self._planned = 0
        self._reported_at = 0.0
        self._entries_per_sample = 1.0  # of late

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
            self._files.start_over()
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
        if self._report_is_due():
            self._top_up()
        return True

    def _report_is_due(self) -> bool:
        samples = self._finished - self._reported
        seconds = time.monotonic() - self._reported_at
        if samples * max(self._entries_per_sample, 1) < self._plans.patience:
            return seconds >= _PATIENT_SECONDS
        return samples >= _REPORT_SAMPLES or seconds >= _REPORT_SECONDS

    def _top_up(self) -> None:
        if self._planned == self._finished:
            self._plan_up_to(self._planned + _FIRST_PAGE)
        batch_size = self._forecast.batch_size
        # The loader dispatches one more batch before the hook next hears from it.
        dispatched = self._finished + (self._outstanding_batches + 1) * batch_size
        dispatched = max(dispatched, self._forecast.drawn)
        step = max(self._finished - self._reported, batch_size) + _LEAD_STEP
        asked = self._planned + min(self._samples_wanted(), step)
        self._plan_up_to(max(dispatched + _MIN_LEAD, min(asked, dispatched + _MAX_LEAD)))
        # The answer to that may be the first to show the wish. Where few samples have an entry, as
        # with small rows, no lead would meet it.
        if self._plans.wanted > _URGENT_WISH and self._entries_per_sample >= 1 / 2:
            self._plan_up_to(min(self._planned + self._samples_wanted(), dispatched + _MAX_LEAD))
        self._reported = self._finished
        self._reported_at = time.monotonic()

    def _samples_wanted(self) -> int:
        return math.ceil(self._plans.wanted / max(math.floor(self._entries_per_sample), 1))

    def _plan_up_to(self, stop: int) -> None:
        indices = self._forecast.between(self._planned, stop)
        samples = self._files.entries(indices)
        self._plans.add(self._planned, samples)
        if samples:
            self._entries_per_sample = sum(map(len, samples)) / len(samples)
        self._planned += len(indices)
        self._plans.send()
