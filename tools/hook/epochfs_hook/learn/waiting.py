"""Lets the main process act on a worker's lesson while it waits for that worker's first batch.

A batch of cold rows can take seconds, and a mount that is short of memory must know the order far
ahead before it decodes their chunks. The hook has no thread, but the loader is idle just then.
"""

from __future__ import annotations

import sys
import time
from typing import Any, Callable

from epochfs_hook import report

from . import courses

_POLL_SECONDS = 0.002
_MAX_SECONDS = 2.0


def watch(on_lesson: Callable[[Any], None]) -> None:
    """on_lesson() is given the loader's iterator."""
    module = sys.modules.get("torch.utils.data.dataloader")
    kind = getattr(module, "_MultiProcessingDataLoaderIter", None)
    if kind is not None and "_get_data" in vars(kind):
        kind._get_data = _GetData(kind._get_data, on_lesson)


class _GetData:
    """Works when the method is looked up, and so is no part of the call."""

    def __init__(self, real: Any, on_lesson: Callable[[Any], None]) -> None:
        self._real, self._on_lesson = real, on_lesson

    def __get__(self, iterator: Any, kind: Any = None) -> Any:
        try:
            if iterator is not None and iterator._rcvd_idx == 0 < iterator._send_idx:
                self._wait(iterator)
        except Exception as error:
            report.explain(error)
        return self._real.__get__(iterator, kind)

    def _wait(self, iterator: Any) -> None:
        course = courses.attended(iterator._dataset)
        if course is None or not course.began_ignorant or iterator._timeout:
            return
        deadline, revision = time.monotonic() + _MAX_SECONDS, course.revision
        # Some news may have come already.
        self._on_lesson(iterator)
        while iterator._data_queue.empty() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            course.catch_up()
            if course.revision != revision:
                revision = course.revision
                self._on_lesson(iterator)
