"""Watches the samples of a dataset's learned parts, in the process that runs them."""

from __future__ import annotations

import functools
import itertools
import os
from collections import deque
from typing import Any, Callable

from epochfs_hook.sight.witness import Witness

from .files import Files
from .learned import Learned
from .lessons import batch_in
from .student import Student

# A lesson is checked at gaps that double from the first number of samples to the second.
_SHORTEST_GAP = 32
_LONGEST_GAP = 2048
_PARTS_A_CHECK = 8


class Watcher:
    """Lasts for one epoch. After a fault it watches no more."""

    def __init__(self, parts: list[Learned]) -> None:
        self.students = {id(part.dataset): Student(part) for part in parts}
        self.on_news: Callable[[], None] | None = None  # called when a lesson may have changed
        self._open: tuple[Student, list[Any], Witness] | None = None
        self._samples = 0
        self._next_check = _SHORTEST_GAP
        # Each process begins with other parts, so that all get their turn.
        self._turns = deque(self.students.values())
        self._turns.rotate(os.getpid())
        self._check_some(2)
        self._is_busy = True

    def step(self, samples: int) -> bool:
        """Counts those since the last call. False if none until the next needs to be watched."""
        self._samples += samples
        if self._samples >= self._next_check:
            self._next_check = self._samples + min(self._samples, _LONGEST_GAP)
            self._is_busy = True
            self._check_some(1)
        elif self._is_busy:
            self._is_busy = any(student.is_busy for student in self.students.values())
        return self._is_busy and bool(self.students)

    def begin(self, dataset: Any, index: Any) -> bool:
        """True if the sample, or the batch, is now watched. Then end() must follow."""
        student = self.students.get(id(dataset))
        if student is None:
            return False
        batch = batch_in(index)
        if self._open is not None:
            # A call for a batch may well ask for its samples one by one, which tells more.
            if batch is not None or self._open[0] is not student or len(self._open[1]) == 1:
                return False
            self.end(False)
        indices = [index] if batch is None else batch
        if not any(map(student.wants, indices)):
            return False
        witness = Witness(
            student.learned.mounts, functools.partial(self._glimpse, student, indices)
        )
        if not witness.start(dataset if student.may_hold_mapped_arrays else None):
            return False
        self._open = student, indices, witness
        return True

    def begin_at(self, files: Files, index: Any) -> None:
        part, own = files.route(index)
        if isinstance(part, Learned):
            self.begin(part.dataset, own)

    def end(self, completed: bool) -> None:
        if self._open is None:
            return
        (student, indices, witness), self._open = self._open, None
        witness.stop()
        if completed:
            self._unless_it_fails(lambda: student.learn(indices, witness.example()))

    def _check_some(self, samples: int) -> None:
        for student in itertools.islice(self._turns, _PARTS_A_CHECK):
            student.check(samples)
        self._turns.rotate(-_PARTS_A_CHECK)

    def _glimpse(self, student: Student, indices: list[Any], witness: Witness) -> None:
        self._unless_it_fails(lambda: student.glimpse(indices, witness))

    def _unless_it_fails(self, action: Callable[[], None]) -> None:
        students, self.students = self.students, {}
        if students:
            action()
            if self.on_news is not None:
                self.on_news()
        self.students = students
