"""Fits a lesson to examples of what samples read, and judges a lesson by them."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any, Callable, NamedTuple, Sequence

from epochfs_hook.fit.paths import fit_paths, fit_places
from epochfs_hook.fit.rules import Rule, fit
from epochfs_hook.report import Unfollowable
from epochfs_hook.sight.arrays import Read
from epochfs_hook.sight.witness import Example

from .lessons import Kind, Lesson, Spread, Track

# Whole rows are read ahead, unless they are long and a sample takes little of them.
_LONG_BYTES = 256 << 10
_LEAST_SHARE = 1 / 8
_MAX_LINES = 128
# With fewer examples than this, nearly any table and line would fit.
_ENOUGH_FOR_A_LINE = 3


class Verdict(NamedTuple):
    missing: int  # reads that the lesson foretold and the sample did not make
    rest: Example  # what the sample read besides

    @property
    def is_refutation(self) -> bool:
        """A sample that reads less than was foretold may just have had the rest at hand."""
        return bool(self.missing and self.unexplained)

    @property
    def unexplained(self) -> int:
        return len(self.rest.files) + len(self.rest.reads) + bool(self.rest.parts)


class Fitter:
    def __init__(self, dataset: Any, size: int, stock: Callable[[Any], list[str]]) -> None:
        """stock() gives the paths that the dataset's base class would read for an index."""
        self._dataset, self._size, self._stock = dataset, size, stock

    def judge(self, lesson: Lesson, index: Any, example: Example) -> Verdict:
        paths, places = self._foretold(lesson, index)
        reads, missing = list(example.reads), 0
        for place in places:
            found = next((read for read in reads if (read.array.path, read.row) == place), None)
            if found is None:
                missing += 1
            else:
                reads.remove(found)
        seen = {*map(os.path.realpath, example.files), *(array.path for array in example.arrays)}
        missing += len(paths - seen)
        covered = paths | {place[0] for place in places if place}
        rest = example._replace(
            files=[path for path in example.files if os.path.realpath(path) not in covered],
            reads=[read for read in reads if read.array.path not in paths and not _is_whole(read)],
            parts=[part for part in example.parts if part[0] not in paths],
        )
        return Verdict(missing, rest)

    def _foretold(self, lesson: Lesson, index: Any) -> tuple[set[str], list[Any]]:
        dataset = self._dataset
        paths: list[str | None] = [*self._stock(index)] if lesson.stock else []
        places: list[Any] = []
        try:
            paths += [rule.paths(dataset, [index])[0] for rule in lesson.paths]
            for layout, rule, _ in lesson.tracks:
                places.append((layout.path, rule.rows(dataset, [index], layout.rows)[0]))
            for spread in lesson.spreads:
                place = spread.rule.places(dataset, [index])[0]
                places.append(place and (os.path.realpath(place[0]), place[1]))
        except (LookupError, TypeError, Unfollowable):  # a table is no longer what it was
            places.append(None)
        return {os.path.realpath(path) for path in paths if path}, places

    def fit(self, examples: dict[Any, Example], stock: bool) -> Lesson:
        """Explains as much as it can. `stock` says that the base class may be believed."""
        lesson = Lesson(stock=stock)
        if stock and any(self.judge(lesson, *item).missing for item in examples.items()):
            lesson = Lesson()
        if self._size and all(type(index) is int for index in examples):
            lesson = lesson._replace(tracks=self._tracks(self._rest(lesson, examples)))
        if len(examples) > 1:
            lesson = lesson._replace(spreads=self._spreads(self._rest(lesson, examples)))
            files = without_shared(self._rest(lesson, examples))
            opened = {index: example.files for index, example in files.items() if example.files}
            if len(opened) > 1:
                lesson = lesson._replace(paths=tuple(fit_paths(self._dataset, opened)))
        return lesson._replace(hidden=any(example.hidden for example in examples.values()))

    def _rest(self, lesson: Lesson, examples: dict[Any, Example]) -> dict[Any, Example]:
        return {i: self.judge(lesson, i, example).rest for i, example in examples.items()}

    def _tracks(self, examples: dict[Any, Example]) -> tuple[Track, ...]:
        tracks = []
        for reads in _lines(examples, lambda read: read.array):
            layout = reads[0].array.layout
            rule = layout and self._row_rule(list(examples), reads, layout.rows)
            if layout and rule:
                tracks.append(Track(layout, rule, max(read.rows for read in reads)))
        return tuple(tracks)

    def _row_rule(self, indices: list[int], reads: list[Read], of: int) -> Rule | None:
        rows = [read.row for read in reads]
        rule = fit(self._dataset, self._size, indices, rows, of)
        if rule is None or len(indices) >= min(_ENOUGH_FOR_A_LINE, self._size):
            return rule
        if self._size * reads[0].rows > of:  # other samples may well read other files
            return None
        if rule.scale == 1 and (rule.shift == 0 or (len(indices) > 1 and not rule.table)):
            return rule
        return Rule(self._size) if rows == indices else None

    def _spreads(self, examples: dict[Any, Example]) -> tuple[Spread, ...]:
        spreads = []
        for reads in _lines(examples, kind_of):
            places = {index: (read.array.path, read.row) for index, read in zip(examples, reads)}
            if len({path for path, _ in places.values()}) > 1:
                rule = fit_places(self._dataset, places)
                if rule is not None:
                    spreads.append(Spread(kind_of(reads[0]), rule, max(r.rows for r in reads)))
        return tuple(spreads)


def kind_of(read: Read) -> Kind:
    return read.array.name, read.array.layout.row_bytes if read.array.layout else 0


def is_sparse(read: Read) -> bool:
    """Whether it takes so little of its rows that they are not worth fetching."""
    span_bytes = read.array.layout.span_bytes(read.rows) if read.array.layout else 0
    return span_bytes > _LONG_BYTES and read.used_bytes < span_bytes * _LEAST_SHARE


def _is_whole(read: Read) -> bool:
    """Such an array is a mean to subtract or the like, or else its file is the sample."""
    return read.array.layout is not None and read.rows == read.array.layout.rows > 1


def without_shared(examples: dict[Any, Example]) -> dict[Any, Example]:
    """Leaves out the files that every sample opens. The page cache keeps those."""
    if len(examples) < 2:
        return examples
    shared = set.intersection(*(set(example.files) for example in examples.values()))
    return {
        index: example._replace(files=[path for path in example.files if path not in shared])
        for index, example in examples.items()
    }


def _lines(examples: dict[Any, Example], group: Callable[[Read], Any]) -> list[list[Read]]:
    """Each sample's first read of a group, each one's second, and so on, where all have one."""
    lines: dict[tuple[Any, int], list[Read]] = {}
    for example in examples.values():
        seen: Counter[Any] = Counter()
        for read in example.reads:
            lines.setdefault((group(read), seen[group(read)]), []).append(read)
            seen[group(read)] += 1
    full = [line for line in lines.values() if len(line) == len(examples)]
    return [line for line in full if not any(map(is_sparse, line))][:_MAX_LINES]


def split(indices: Sequence[Any], batch: Example) -> dict[Any, Example]:
    """Shares out the reads of a call that made a whole batch, as far as they divide evenly."""
    count = len(indices)
    examples = {index: batch._replace(files=[], reads=[], parts=[]) for index in indices}
    arrays = {read.array.path for read in batch.reads}
    files = [path for path in batch.files if os.path.realpath(path) not in arrays]
    if len(files) % count:
        files = batch.files
    for index, share in zip(indices, _shares(files, count, lambda p: os.path.splitext(p)[1])):
        examples[index].files.extend(share)
    single = [read for read in batch.reads if len(read.listed) != count or count == 1]
    for index, reads in zip(indices, _shares(single, count, kind_of)):
        examples[index].reads.extend(reads)
    for read in (read for read in batch.reads if len(read.listed) == count > 1):
        # h5py takes rows only in rising order, so scripts sort their indices for it.
        order = sorted(indices) if list(read.listed) == sorted(read.listed) else indices
        for index, row in zip(order, read.listed):
            examples[index].reads.append(Read(read.array, row, 1, read.used_bytes // count))
    return examples


def _shares(items: list[Any], count: int, group: Callable[[Any], Any]) -> list[list[Any]]:
    """Either each sample's items come together, or all the images come before all the masks."""
    each, left = divmod(len(items), count)
    if left:
        return []
    if len(set(map(group, items[:count]))) == 1 < len(set(map(group, items))):
        return [items[n::count] for n in range(count)]
    return [items[n * each : (n + 1) * each] for n in range(count)]
