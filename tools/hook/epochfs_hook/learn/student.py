"""Learns a dataset from its samples in one process: which to watch, and what to make of them."""

from __future__ import annotations

import functools
import os
from typing import Any

from epochfs_hook.mount.plans import Entry
from epochfs_hook.report import Unfollowable
from epochfs_hook.sight.arrays import Read
from epochfs_hook.sight.chunk_index import with_chunks
from epochfs_hook.sight.layouts import Chunked, Ranges
from epochfs_hook.sight.witness import Example, Witness

from .archive import MAX_INDICES
from .examples import Fitter, Verdict, is_sparse, kind_of, split, without_shared
from .files import Files
from .learned import Learned
from .lessons import Layout, Lesson

# Samples to watch: to confirm a new lesson, before taking a dataset for local, and before giving up
# on whatever follows no rule.
_TO_CONFIRM = 3
_BLANKS = 4
_TO_GIVE_UP = 8
# After so many examples a lesson that leaves something unexplained is fitted again.
_MILESTONES = frozenset([1, 2, 3, 4, 6, 8, 16, 32, 64, 128, 256])
_MAX_EXAMPLES = 16
_GLIMPSED_READS = 4
_WRONG_MEMORIES = 2
_LAST_ERA = 2
_REMEDY = "name them with epochfs.register_resolver"


class Student:
    """Lasts for one epoch."""

    def __init__(self, learned: Learned) -> None:
        self.learned = learned
        self._notebook = learned.notebook
        self._fitter = Fitter(
            learned.dataset, learned.size, functools.partial(_paths_by, learned.stock)
        )
        self._examples: dict[Any, Example] = {}
        self._recent: list[Any] = []  # the indices of those since the lesson was last wrong
        self._layouts: dict[Layout, Layout | None] = {}
        self._causes: dict[str, None] = {}
        self._blanks = 0
        self._wrong_memories = 0
        lesson = self._notebook.lesson
        # A lesson from an earlier epoch, or from another process, is only checked.
        self._is_learning = self._notebook.generation == 0 or not lesson.is_settled
        self._wanted = int(self._is_learning)

    @property
    def is_busy(self) -> bool:
        """False if wants() would be for every index."""
        notebook = self._notebook
        if self._wanted > 0 or self._untried() is not None:
            return True
        if any(not notebook.model(spread.kind) for spread in notebook.lesson.spreads):
            return True
        room = min(self.learned.size or MAX_INDICES, MAX_INDICES)
        return notebook.lesson.remembers and len(notebook.memories) < room

    @property
    def may_hold_mapped_arrays(self) -> bool:
        """Looking for them takes too long to be done for every sample without cause."""
        arrays = (array for example in self._examples.values() for array in example.arrays)
        return len(self._recent) < _TO_GIVE_UP or any(not array.name for array in arrays)

    def check(self, samples: int) -> None:
        self._wanted = max(self._wanted, samples)

    def wants(self, index: Any) -> bool:
        key, notebook = self.learned.key(index), self._notebook
        if key is None or self._wanted > 0:
            return key is not None
        untried = self._untried()
        if untried is not None and key >= untried:
            return True
        if notebook.lesson.remembers:
            self.learned.recall()
            return key not in notebook.memories and len(notebook.memories) < MAX_INDICES
        for spread in notebook.lesson.spreads:
            place = spread.rule.places(self.learned.dataset, [key])[0]
            if place and notebook.layout(spread.kind, os.path.realpath(place[0])) is None:
                return True
        return False

    def _untried(self) -> int | None:
        """The index at which a rule starts its array over, if no example lies beyond it.

        In a sequential order, the first of many files looks like the only one.
        """
        for layout, rule, _ in self._notebook.lesson.tracks:
            end = -((rule.shift - layout.rows) // max(rule.scale, 1)) * rule.divisor
            if not rule.table and max(self._examples, default=end) < end < self.learned.size:
                return end
        return None

    def glimpse(self, indices: list[Any], witness: Witness) -> None:
        """Guesses from a sample that is under way, where waiting for its end would cost much."""
        lesson = self._notebook.lesson
        if self._examples or not self._is_learning or lesson._replace(tracks=()).is_settled:
            return
        keys = list(map(self.learned.key, indices))
        sofar = Example(list(witness.opened), list(witness.reads), [], set())
        if not sofar.reads:
            # A call for a whole batch has opened one file, or two, for each of its first samples.
            if len(keys) <= _TO_CONFIRM or len(sofar.files) not in (_TO_CONFIRM, 2 * _TO_CONFIRM):
                return
            keys = keys[:_TO_CONFIRM]
        elif len(sofar.reads) > (_GLIMPSED_READS if len(keys) == 1 else 1):
            return
        elif len(sofar.reads[0].listed) != len(keys):
            keys = keys[:1]
        if None not in keys:
            guess = self._fitter.fit(split(keys, sofar), stock=False)
            if guess.paths or len(guess.tracks) > len(lesson.tracks):
                self._publish(guess)

    def learn(self, indices: list[Any], example: Example) -> None:
        """Takes what one call read, for one index or for a batch."""
        keys = list(map(self.learned.key, indices))
        if len(keys) == 1:
            self._learn(keys[0], example)
        elif keys and None not in keys:
            for key, share in split(keys, example).items():
                if self.wants(key):
                    self._learn(key, share)

    def _learn(self, key: Any, example: Example) -> None:
        self._wanted = max(self._wanted - 1, 0)
        if example.is_blank:
            self._nothing_was_read()
            return
        self._blanks = 0
        self._keep(key, example)
        was_remembering = self._notebook.lesson.remembers
        count = len(self._recent)
        if not was_remembering or (count >= _TO_GIVE_UP and count in _MILESTONES):
            for array in (array for array in example.arrays if array.drawback):
                self._causes[f"dataset {self.learned.name} reads an array {array.drawback}"] = None
            self._publish(self._revised(self._notebook.lesson, key))
        if self._notebook.lesson.remembers:
            for each in [key] if was_remembering else self._recent[-_TO_GIVE_UP:]:
                self._remember(each)

    def _revised(self, lesson: Lesson, key: Any) -> Lesson:
        """In the light of the latest example. Asks for another if that is not enough."""
        (verdict,) = self._judge(lesson, [key])
        if verdict.is_refutation and not any(
            earlier.is_refutation for earlier in self._judge(lesson, self._recent[-2:-1])
        ):
            self._recent = [key]
        if verdict.is_refutation or not lesson.is_settled or lesson.elsewhere:
            self._is_learning = True
        count = len(self._recent)
        is_due = count in _MILESTONES and (self._is_learning or count >= _TO_GIVE_UP)
        if verdict.is_refutation or (verdict.unexplained and is_due):
            lesson = self._refit(lesson, verdict.is_refutation)
            (verdict,) = self._judge(lesson, [key])
        if not self._is_learning:
            return lesson
        is_complete = lesson.has_rules and not verdict.unexplained
        if count < (_TO_CONFIRM if is_complete else _TO_GIVE_UP):
            self._wanted = max(self._wanted, 1)
        if count < min(_TO_GIVE_UP, self.learned.size or _TO_GIVE_UP):
            return lesson
        self._is_learning = False
        verdicts = self._judge(lesson, self._recent[-_TO_GIVE_UP:])
        return self._conclude(lesson, [each.rest for each in verdicts[1:] or verdicts])

    def _nothing_was_read(self) -> None:
        """That refutes no lesson: the sample may have come from a cache."""
        self._blanks += 1
        lesson = self._notebook.lesson
        if lesson.has_rules or lesson.remembers or lesson.elsewhere:
            return
        if self._blanks < min(_BLANKS, self.learned.size or _BLANKS):
            self._wanted = max(self._wanted, 1)
        elif not self._examples and not lesson.causes:
            self._publish(lesson, elsewhere=True)

    def _keep(self, key: Any, example: Example) -> None:
        self._examples.pop(key, None)
        self._examples[key] = example
        if key not in self._recent[-_TO_GIVE_UP:] or self.learned.size < _TO_GIVE_UP:
            self._recent.append(key)
        # The oldest stay, since neighbours in a sequential order have too much in common.
        if len(self._examples) > _MAX_EXAMPLES:
            recent = self._recent[-_TO_GIVE_UP:]
            del self._examples[[k for k in self._examples if k not in recent][-1]]

    def _judge(self, lesson: Lesson, keys: list[Any]) -> list[Verdict]:
        examples = without_shared(self._examples)
        verdicts = [self._fitter.judge(lesson, key, self._examples[key]) for key in keys]
        return [
            v._replace(rest=v.rest._replace(files=[f for f in v.rest.files if f in own.files]))
            for v, own in zip(verdicts, (examples[key] for key in keys))
        ]

    def _refit(self, lesson: Lesson, is_wrong: bool) -> Lesson:
        """The better of the present lesson and a new one."""
        kept, recent = list(self._examples), self._recent[-_TO_GIVE_UP:]
        # A process's first sample opens files, and may read more than the others.
        judged = recent[1:] if len(recent) > 2 else recent

        def faults(candidate: Lesson) -> int:
            verdicts = self._judge(candidate, judged)
            return sum(v.unexplained + v.missing * (not candidate.hidden) for v in verdicts)

        best, least = lesson, faults(lesson)
        choices = (
            [judged] if lesson.is_settled and not is_wrong else [kept, kept[1:], recent, judged]
        )
        for keys in dict.fromkeys(map(tuple, choices)):
            if keys and least and (len(keys) > 1 or len(kept) == 1 or is_wrong):
                examples = {key: self._examples[key] for key in keys}
                candidate = self._fitter.fit(examples, self.learned.stock.on_a_mount)
                if faults(candidate) < least:
                    best, least = candidate._replace(era=lesson.era), faults(candidate)
        if best is lesson or not lesson.remembers:
            return best
        return best._replace(era=0) if least == 0 else lesson

    def _conclude(self, lesson: Lesson, rests: list[Example]) -> Lesson:
        """Falls back on memory for what the rules leave out, unless that is a sample's extras."""
        name = self.learned.name
        others = [self._ruleless(lesson, rest) for rest in rests]
        reads = [read for rest in others for read in rest.reads]
        if any(map(is_sparse, reads)):
            cause = f"dataset {name} reads small parts of long rows"
        elif reads or any(rest.files or rest.parts for rest in others):
            what = "rows" if reads else "files"
            cause = f"the {what} that dataset {name} reads do not follow from its index ({_REMEDY})"
            lesson = lesson._replace(remembers=lesson.era < _LAST_ERA)
        elif not lesson.has_rules and any(a.layout for rest in rests for a in rest.arrays):
            cause = f"dataset {name} does not index its arrays by row"
        else:
            return lesson
        if not self._causes:
            self._causes[cause] = None
        return lesson

    def _ruleless(self, lesson: Lesson, rest: Example) -> Example:
        """Leaves out reads of the sort that a rule explains: they are extras, as in a mosaic."""
        followed = {(track.layout.path, track.layout.row_bytes) for track in lesson.tracks}
        kinds = {spread.kind for spread in lesson.spreads}
        reads = [
            read
            for read in rest.reads
            if (read.array.path, kind_of(read)[1]) not in followed and kind_of(read) not in kinds
        ]
        if lesson.stock or lesson.paths:
            return rest._replace(files=[], reads=[], parts=[])
        arrays = {read.array.path for read in rest.reads}
        files = [path for path in rest.files if os.path.realpath(path) not in arrays]
        return rest._replace(files=files, reads=reads)

    def _publish(self, lesson: Lesson, elsewhere: bool = False) -> None:
        tracks = [(track, self._complete(track.layout)) for track in lesson.tracks]
        for kind in {spread.kind for spread in lesson.spreads}:
            reads = [r for e in self._examples.values() for r in e.reads if kind_of(r) == kind]
            for read in reads:
                if read.array.path not in self._notebook.layouts.get(kind, ()):
                    layout = self._complete(read.array.layout)
                    if layout is not None:
                        self.learned.post("layout", (kind, layout))
        paths = [path for example in self._examples.values() for path in example.files]
        lesson = lesson._replace(
            tracks=tuple(track._replace(layout=layout) for track, layout in tracks if layout),
            links=lesson.links or not all(map(self.learned.mounts.locate, paths)),
            elsewhere=elsewhere,
            causes=tuple({**dict.fromkeys(lesson.causes), **self._causes}),
        )
        if lesson != self._notebook.lesson:
            self.learned.post("lesson", (self._notebook.generation + 1, lesson))

    def _complete(self, layout: Layout | None) -> Layout | None:
        """With its table of chunks. None if that cannot be had."""
        if not isinstance(layout, Chunked) or layout.bands != ():
            return layout
        if layout not in self._layouts:
            try:
                self._layouts[layout] = with_chunks(layout)
            except Unfollowable as error:
                self._layouts[layout] = None
                self._causes[str(error)] = None
        return self._layouts[layout]

    def _remember(self, key: Any) -> None:
        self.learned.recall()
        lesson = self._notebook.lesson
        rest = self._ruleless(lesson, self._judge(lesson, [key])[0].rest)
        extents = [(path, 0, 0) for path in rest.files] + rest.parts
        extents += [extent for read in rest.reads for extent in self._extents(read)]
        places = [(self.learned.mounts.locate_link(path), at, size) for path, at, size in extents]
        entries: tuple[Entry, ...] = tuple((*p, at, size) for p, at, size in places if p)
        before = self._notebook.memories.get(key)
        if before is None:
            if len(self._notebook.memories) < MAX_INDICES:
                self.learned.post("memory", (lesson.era, key, entries))
        elif not entries or not before or _overlap(before, entries):
            self._wrong_memories = 0
        elif self._wrong_memories + 1 < _WRONG_MEMORIES:
            self._wrong_memories += 1
            self._wanted = max(self._wanted, 1)
        else:
            # Either the memories are stale, or the reads are random. The next era tells which.
            self._wrong_memories = 0
            self._publish(lesson._replace(era=lesson.era + 1, remembers=lesson.era + 1 < _LAST_ERA))

    def _extents(self, read: Read) -> list[tuple[str, int, int]]:
        layout = None if is_sparse(read) else self._complete(read.array.layout)
        ranges = Ranges(layout, read.rows).of([read.row])[0] if layout else []
        return [(read.array.path, offset, length) for offset, length in ranges]


def _paths_by(stock: Files, index: Any) -> list[str]:
    stock.start_over()
    try:
        return [f"{mount}/{path}" for mount, path, _, _ in stock.entries([index])[0]]
    except (LookupError, TypeError, Unfollowable):  # the subclass has more indices than its base
        return ["/"]


def _overlap(some: tuple[Entry, ...], others: tuple[Entry, ...]) -> bool:
    return any(
        a[:2] == b[:2] and (not a[3] or not b[3] or (a[2] < b[2] + b[3] and b[2] < a[2] + a[3]))
        for a in some
        for b in others
    )
