"""Keeps the notebooks of a loader's dataset the same in the main process and in its workers.

The parts of a dataset are known by their numbers, which are the same in each process.
"""

from __future__ import annotations

import multiprocessing
import os
import weakref
from typing import Any, Generic, TypeVar

from epochfs_hook import report

from .board import Board
from .lessons import Lesson, Notebook

Value = TypeVar("Value")

_ADVERTISEMENT = "epochfs"
_MAX_PINNED = 4


class ByIdentity(Generic[Value]):
    """Datasets may define equality, and must not be kept alive."""

    def __init__(self) -> None:
        self._values: dict[int, Value] = {}
        self._pinned: list[Any] = []  # the latest few of those that have no weak references

    def get(self, dataset: Any) -> Value | None:
        return self._values.get(id(dataset))

    def put(self, dataset: Any, value: Value) -> Value:
        if id(dataset) not in self._values:
            try:
                weakref.finalize(dataset, self._values.pop, id(dataset), None)
            except TypeError:
                self._pinned.append(dataset)
                if len(self._pinned) > _MAX_PINNED:
                    self._values.pop(id(self._pinned.pop(0)), None)
        self._values[id(dataset)] = value
        return value


_courses: ByIdentity[Course] = ByIdentity()
_notebooks: ByIdentity[Notebook] = ByIdentity()


class Course:
    def __init__(self, board: Board | None, leads: bool) -> None:
        self.notebooks: dict[int, Notebook] = {}
        self.revision = 0  # counts the news that puts a plan out of date
        self.began_ignorant = False  # some part had no lesson when this epoch began
        self.board = board
        # Indices that the workers had been given when the main process learned what they read.
        self.skipped: frozenset[Any] = frozenset()
        self._leader = os.getpid() if leads else None
        self._posted: dict[int, int] = {}  # the latest generation that the board has of each

    @property
    def leads(self) -> bool:
        """Whether this process plans the epoch, and speaks to the user."""
        return self._leader == os.getpid()

    def begin_epoch(self, notebooks: dict[int, Notebook]) -> None:
        self.notebooks, self.skipped = notebooks, frozenset()
        self.began_ignorant = not all(each.lesson.is_settled for each in notebooks.values())
        self.post(-1, "parts", list(notebooks))
        for number, notebook in notebooks.items():
            notebook.planned = -1
            if self._posted.get(number) != notebook.generation:
                self.post(number, "lesson", (notebook.generation, notebook.lesson))

    def post(self, number: int, topic: str, content: Any) -> None:
        if self.board is None or not self.board.post((number, topic, content)):
            self._take(number, topic, content)
        self.catch_up()

    def catch_up(self) -> None:
        for message in self.board.news() if self.board else []:
            self._take(*message)

    def end(self) -> None:
        """Saves what the last samples taught."""
        try:
            if self.leads:
                self.catch_up()
                for notebook in self.notebooks.values():
                    if notebook.archive is not None:
                        notebook.archive.save(notebook)
        except Exception as error:
            report.explain(error)

    def _take(self, number: int, topic: str, content: Any) -> None:
        if topic == "skipped":
            self.skipped = content
        elif topic == "parts" and not self.leads:
            self.skipped = frozenset()
            self.notebooks = {n: self.notebooks.get(n) or _unread() for n in content}
            for notebook in self.notebooks.values():
                notebook.planned = -1
        elif number in self.notebooks:
            if topic == "lesson":
                self._posted[number] = max(content[0], self._posted.get(number, 0))
            self.revision += self.notebooks[number].take(topic, content)


def _unread() -> Notebook:
    notebook = Notebook(Lesson(), None)
    notebook.generation = -1
    return notebook


def notebook_of(part: Any, first_lesson: Lesson, circumstances: Any) -> Notebook:
    """It is begun afresh when the circumstances have changed."""
    known = _notebooks.get(part)
    if known is not None and known.circumstances == circumstances:
        return known
    notebook = Notebook(first_lesson, circumstances)
    notebook.generation = 0 if known is None else known.generation + 1
    return _notebooks.put(part, notebook)


def lead(dataset: Any) -> Course:
    """The course of a dataset that this process is about to plan an epoch of."""
    course = _courses.get(dataset)
    if course is not None and course.leads:
        course.end()
    else:
        course = _courses.put(dataset, Course(Board.create(), leads=True))
        if type(dataset).__weakrefoffset__:
            weakref.finalize(dataset, course.end)
    # multiprocessing hands a copy of these settings to each process that it starts, by any method.
    _settings()[_ADVERTISEMENT] = _name(dataset), course.board and course.board.address
    return course


def dismiss(dataset: Any) -> None:
    """Says that the workers of the next epoch have nothing to learn."""
    _settings().pop(_ADVERTISEMENT, None)
    course = _courses.get(dataset)
    if course is not None and course.leads:
        course.begin_epoch({})


def attended(dataset: Any) -> Course | None:
    """The course of a dataset whose samples this process is about to run, if it has one."""
    course = _courses.get(dataset)
    name, address = _settings().get(_ADVERTISEMENT, (None, None))
    if course is None and multiprocessing.parent_process() and name == _name(dataset):
        board = Board.join(address)
        course = _courses.put(dataset, Course(board, leads=False)) if board else None
    if course is not None:
        course.catch_up()
    return course


def _name(dataset: Any) -> str:
    return type(dataset).__qualname__


def _settings() -> dict[str, Any]:
    settings: dict[str, Any] = vars(multiprocessing.current_process()).get("_config", {})
    return settings
