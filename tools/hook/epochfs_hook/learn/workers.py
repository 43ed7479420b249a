"""Has the fetcher of a map-style dataset watch its first samples, in a worker or without one.

While there is nothing to watch, `fetcher.fetch` is torch's own method. Otherwise the class of each
learned part has its __getitem__ wrapped for the length of the batch, which shows where one sample
ends and the next begins, through any wrappers and __getitems__ above it.
"""

from __future__ import annotations

import os
import sys
import threading
from typing import Any, Callable

from epochfs_hook import report
from epochfs_hook.mount.mounts import Mounts
from epochfs_hook.mount.plans import Plans
from epochfs_hook.sight.patches import Patches, Preceded

from . import courses
from .datasets import learned_parts
from .lessons import batch_in, key_of
from .watcher import Watcher

_ATTENDANT = "_epochfs_attendant"


def watch() -> None:
    fetcher = getattr(sys.modules.get("torch.utils.data._utils.fetch"), "_MapDatasetFetcher", None)
    if fetcher is not None and not isinstance(vars(fetcher).get("fetch"), _Fetch):
        fetcher.fetch = _Fetch(fetcher.fetch)


class _Fetch:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __get__(self, fetcher: Any, kind: Any = None) -> Any:
        fetch = self._real.__get__(fetcher, kind)
        if fetcher is None:
            return fetch
        state = vars(fetcher)
        try:
            if _ATTENDANT not in state:
                state[_ATTENDANT] = None
                course = courses.attended(fetcher.dataset)
                if course is not None and course.notebooks:
                    state[_ATTENDANT] = _Attendant(fetcher, course)
            if state[_ATTENDANT] is not None and state[_ATTENDANT].has_work():
                return Preceded(fetch, state[_ATTENDANT].batch_begins)
        except Exception as error:
            state[_ATTENDANT] = None
            report.explain(error)
        return fetch


class _Attendant:
    """Goes with a fetcher, and so lasts for one epoch."""

    # The patches are the whole process's, so one thread at a time has them.
    patched: Patches | None = None
    turn = threading.Lock()

    def __init__(self, fetcher: Any, course: courses.Course) -> None:
        self._course = course
        self._is_batched = fetcher.auto_collation
        self._files, self._parts = learned_parts(fetcher.dataset, Mounts(), course)
        self._watcher = Watcher(self._parts)
        self._is_watching = False
        self._thread: int | None = None
        # Of the batch in hand.
        self._indices: list[Any] = []
        self._done = 0
        self._plans = Plans()
        self._planned_revision: int | None = None

    def has_work(self) -> bool:
        self._is_watching = self._watcher.step(len(self._indices))
        if not self._is_watching and not self._is_on_its_own() and not self._course.skipped:
            return False
        self._course.catch_up()
        return True

    def batch_begins(self, index: Any) -> Callable[[bool], None] | None:
        if not _Attendant.turn.acquire(blocking=False):
            return None
        try:
            _Attendant.patched = patches = Patches()
            self._thread, self._watcher.on_news = threading.get_ident(), self._plan
            batch = index if self._is_batched and isinstance(index, tuple) else batch_in(index)
            self._indices = [index] if batch is None else list(batch)
            self._done, self._planned_revision = 0, None
            if not self._indices or key_of(self._indices[0]) not in self._course.skipped:
                self._course.skipped = frozenset()
            self._plan()
            kinds = {type(part.dataset) for part in self._parts} if self._is_watching else set()
            for kind in kinds:
                patches.precede(kind, "__getitem__", self._sample_begins)
                patches.precede(kind, "__getitems__", self._sample_begins)
        except BaseException:
            self._batch_ends(False)
            raise
        return self._batch_ends

    def _batch_ends(self, _: bool) -> None:
        self._thread = self._watcher.on_news = None
        try:
            self._watcher.end(False)
        finally:
            _release()
        self._plans.close()

    def _sample_begins(self, dataset: Any, *index: Any, **_: Any) -> Any:
        if self._thread != threading.get_ident() or len(index) != 1:
            return None
        return self._sample_ends if self._watcher.begin(dataset, index[0]) else None

    def _sample_ends(self, returned: bool) -> None:
        self._done += 1
        self._watcher.end(returned)

    def _is_on_its_own(self) -> bool:
        """Whether there is a lesson that the main process does not plan by."""
        notebooks = (part.notebook for part in self._parts)
        return any(
            n.planned < n.generation and (n.lesson.has_rules or n.lesson.remembers)
            for n in notebooks
        )

    def _plan(self) -> None:
        """Plans the rest of the batch in hand, again if the lesson has changed."""
        if self._planned_revision == self._course.revision:
            return
        if not self._course.skipped and not self._is_on_its_own():
            return
        self._planned_revision = self._course.revision
        self._files.start_over()
        # The new plan is opened first, so that what both name is not dropped in between.
        outdated, self._plans = self._plans, Plans()
        try:
            self._plans.add(0, self._files.entries(self._indices[self._done :]))
            self._plans.send()
        finally:
            outdated.close()


def _release() -> None:
    patches, _Attendant.patched = _Attendant.patched, None
    if patches is not None:
        patches.undo()
        _Attendant.turn.release()


os.register_at_fork(after_in_child=_release)
