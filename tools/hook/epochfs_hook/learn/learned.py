"""Turns a dataset's lesson into the entries of a plan."""

from __future__ import annotations

from typing import Any, Sequence

from epochfs_hook import report
from epochfs_hook.mount.mounts import Mounts
from epochfs_hook.mount.plans import Entry
from epochfs_hook.report import Unfollowable
from epochfs_hook.sight.layouts import Chunked, Ranges

from .archive import Archive
from .courses import Course
from .files import Files
from .lessons import Layout, Lesson, Notebook, Spread, Track, key_of

# Opening an array's file reads its beginning.
_HEAD_BYTES = 4096


class Learned(Files):
    def __init__(
        self, dataset: Any, mounts: Mounts, stock: Files, course: Course, number: int
    ) -> None:
        self.dataset, self.mounts, self.stock = dataset, mounts, stock
        self.name = type(dataset).__name__
        self.size = size_of(dataset)
        self._course, self._number = course, number
        self._ranges: dict[Any, Ranges] = {}
        self._opened: set[str] = set()
        self._lesson: Lesson | None = None  # that the two above belong to
        self._failed: Lesson | None = None
        self.notebook: Notebook = course.notebooks[number]
        self.on_a_mount = not self.notebook.lesson.elsewhere

    def post(self, topic: str, content: Any) -> None:
        self._course.post(self._number, topic, content)

    def entries(self, indices: list[Any]) -> list[Sequence[Entry]]:
        lesson = self.notebook.lesson
        if lesson is self._failed or not (lesson.has_rules or lesson.remembers):
            return super().entries(indices)
        if lesson is not self._lesson:
            self.start_over()
            self._lesson = lesson
        try:
            return self._entries(lesson, list(map(self.key, indices)))
        except Unfollowable as error:
            self._failed = lesson
            # A subclass need not keep the tables of its base. Its samples will show what it does.
            if self._course.leads and not lesson.stock:
                report.explain(error)
            return super().entries(indices)

    def start_over(self) -> None:
        self._ranges, self._opened = {}, set()
        self.stock.start_over()

    def key(self, index: Any) -> Any:
        key = key_of(index)
        return key + self.size if type(key) is int and key < 0 else key

    def take_over(self) -> None:
        """Tells the workers that they need not plan their batches themselves."""
        notebook = self.notebook
        is_in_use = self._lesson is notebook.lesson and self._failed is not self._lesson
        if is_in_use and notebook.planned < notebook.generation:
            self.post("planned", notebook.generation)

    def recall(self) -> None:
        """Adds the memories of earlier runs, once it is clear that they are needed."""
        notebook = self.notebook
        if notebook.lesson.remembers and notebook.archive is None:
            notebook.archive = Archive(self.dataset, self.size, self.mounts)
            notebook.archive.load(notebook)

    def announce(self) -> None:
        """Tells the user how the dataset is followed, and what is not."""
        lesson = self.notebook.lesson
        for cause in lesson.causes:
            report.cannot_follow(cause)
        ways = ["as its base class"] * lesson.stock
        ways += [rule.describe() for rule in lesson.paths]
        ways += [f"rows of {track.layout.path}" for track in lesson.tracks]
        ways += [spread.rule.describe() for spread in lesson.spreads]
        ways += ["what each index read before"] * lesson.remembers
        if ways:
            report.note(f"files of {self.name}: learned by example: {'; '.join(ways)}")
        layouts = [track.layout for track in lesson.tracks]
        layouts += [next(iter(known.values())) for known in self.notebook.layouts.values()]
        suggest_twins(layouts)

    def _entries(self, lesson: Lesson, keys: list[Any]) -> list[Sequence[Entry]]:
        self.recall()
        memories = self.notebook.memories if lesson.remembers else {}
        entries = [list(memories.get(key, ())) for key in keys]
        indices = [key for key in keys if key is not None]
        columns = [self.stock.entries(indices)] if lesson.stock else []
        locate = self.mounts.locate_link if lesson.links else self.mounts.locate
        for rule in lesson.paths:
            places = [locate(path) if path else None for path in rule.paths(self.dataset, indices)]
            columns.append([((*place, 0, 0),) if place else () for place in places])
        columns += [self._track(n, track, indices) for n, track in enumerate(lesson.tracks)]
        columns += [self._spread(n, spread, indices) for n, spread in enumerate(lesson.spreads)]
        keyed = [own for own, key in zip(entries, keys) if key is not None]
        for column in columns:
            for own, found in zip(keyed, column):
                own += found
        return list(entries)

    def _track(self, number: int, track: Track, indices: list[int]) -> list[Sequence[Entry]]:
        place = self.mounts.locate(track.layout.path)
        if place is None:
            return []
        if number not in self._ranges:
            self._ranges[number] = Ranges(track.layout, track.rows)
        rows = track.rule.rows(self.dataset, indices, track.layout.rows)
        return [[place + extent for extent in named] for named in self._ranges[number].of(rows)]

    def _spread(self, number: int, spread: Spread, indices: list[int]) -> list[Sequence[Entry]]:
        column: list[Sequence[Entry]] = []
        for found in spread.rule.places(self.dataset, indices):
            place = found and self.mounts.locate_link(found[0])
            if not found or not place:
                column.append(())
                continue
            path = "/".join(place)
            extents = [] if path in self._opened else [(0, _HEAD_BYTES)]
            self._opened.add(path)
            if (number, path) not in self._ranges:
                layout = self.notebook.layout(spread.kind, path)
                if layout is not None:
                    self._ranges[number, path] = Ranges(layout, spread.rows)
            if (number, path) in self._ranges:
                extents += self._ranges[number, path].of([found[1]])[0]
            column.append([place + extent for extent in extents if extent[1] > 0])
        return column


def size_of(dataset: Any) -> int:
    try:
        return len(dataset)
    except (TypeError, NotImplementedError):  # its sampler knows the keys
        return 0


def suggest_twins(layouts: Sequence[Layout]) -> None:
    if any(isinstance(layout, Chunked) and layout.filtered for layout in layouts):
        report.say_once(
            "h5py decodes a whole chunk to read a row; mount with --flat-hdf5 to have each "
            "chunk decoded once for all workers"
        )
