"""What is known of a dataset that is learned by example."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple, Tuple, Union

from epochfs_hook.fit.paths import PathRule, PlaceRule
from epochfs_hook.fit.rules import Rule
from epochfs_hook.mount.plans import Entry
from epochfs_hook.sight.layouts import Chunked, Contiguous

Layout = Union[Contiguous, Chunked]
Kind = Tuple[str, int]  # of like arrays in several files: the name within each, and a row's bytes


class Track(NamedTuple):
    """One read that every sample makes, from one array."""

    layout: Layout
    rule: Rule
    rows: int = 1


class Spread(NamedTuple):
    """One read that every sample makes, from one of many files."""

    kind: Kind
    rule: PlaceRule
    rows: int = 1


class Lesson(NamedTuple):
    stock: bool = False  # it reads what the class that it derives from would
    paths: tuple[PathRule, ...] = ()
    tracks: tuple[Track, ...] = ()
    spreads: tuple[Spread, ...] = ()
    links: bool = False  # its paths may be links to a mount
    hidden: bool = False  # a file may be read without the hook seeing it
    remembers: bool = False  # what no rule explains is kept for each index
    era: int = 0  # how often those memories have proved wrong
    elsewhere: bool = False  # no sample has read from a mount
    causes: tuple[str, ...] = ()  # of whatever is not followed

    @property
    def has_rules(self) -> bool:
        return bool(self.stock or self.paths or self.tracks or self.spreads)

    @property
    def is_settled(self) -> bool:
        """Whether samples have taught anything, if only that there is nothing to follow."""
        return self.has_rules or self.remembers or self.elsewhere or bool(self.causes)


class Notebook:
    """One dataset's, in one process. It outlasts epochs, and does not refer to the dataset."""

    def __init__(self, lesson: Lesson, circumstances: Any) -> None:
        self.lesson = lesson
        self.circumstances = circumstances
        self.generation = 0  # of the lesson; of two with the same, the first to be posted holds
        self.planned = -1  # the generation by which the main process plans this epoch
        self.layouts: dict[Kind, dict[str, Layout]] = {}  # of spread arrays, by path
        self.memories: dict[Any, tuple[Entry, ...]] = {}  # by key_of() the index
        self.archive: Any = None  # where those are kept between runs, once that has been asked

    def take(self, topic: str, content: Any) -> bool:
        """Takes in a message. True if what has been planned so far is out of date."""
        if topic == "lesson":
            return self._adopt(*content)
        if topic == "layout":
            kind, layout = content
            assumed = self.layout(kind, layout.path)
            self.layouts.setdefault(kind, {})[layout.path] = layout
            return assumed is None or (
                isinstance(layout, Contiguous) and not _alike(assumed, layout)
            )
        if topic == "memory" and content[0] == self.lesson.era:
            self.memories[content[1]] = content[2]
        if topic == "planned":
            self.planned = content
        return False

    def layout(self, kind: Kind, path: str) -> Layout | None:
        """A file that has not been seen is taken to be like the others, if those are alike."""
        known = self.layouts.get(kind, {})
        if path in known:
            return known[path]
        model = self.model(kind)
        return model and model._replace(path=path, rows=_ANY_ROWS)

    def model(self, kind: Kind) -> Contiguous | None:
        layouts = self.layouts.get(kind, {}).values()
        first = next(iter(layouts), None)
        alike = isinstance(first, Contiguous) and all(_alike(first, other) for other in layouts)
        return first if alike and isinstance(first, Contiguous) else None

    def _adopt(self, generation: int, lesson: Lesson) -> bool:
        if generation <= self.generation:
            return False
        before, self.lesson, self.generation = self.lesson, lesson, generation
        if lesson.era != before.era:
            self.memories = {}
        return before._replace(causes=(), elsewhere=lesson.elsewhere) != lesson._replace(causes=())


_ANY_ROWS = 1 << 32


def _alike(one: Layout, other: Layout) -> bool:
    if not isinstance(one, Contiguous) or not isinstance(other, Contiguous):
        return False
    return (one.origin, one.stride) == (other.origin, other.stride)


def key_of(index: Any) -> Any:
    """An index as an integer, a string or a tuple of those. None if it is something else."""
    if isinstance(index, str):
        return str(index)
    if isinstance(index, tuple):
        parts = tuple(map(key_of, index))
        return None if None in parts else parts
    try:
        return operator.index(index)
    except TypeError:
        return None


def batch_in(index: Any) -> list[Any] | None:
    """With batch_size=None, a sampler may hand the dataset a whole batch as one index."""
    if isinstance(index, (list, range)):
        return list(index)
    return list(index.tolist()) if getattr(index, "ndim", 0) == 1 else None
