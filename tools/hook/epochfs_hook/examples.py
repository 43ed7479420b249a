"""Learns by example which rows a dataset reads. This runs in the probe's child."""

from __future__ import annotations

import random
from collections import Counter
from typing import Any, NamedTuple

from .chunk_index import with_chunks
from .layouts import Chunked, Contiguous
from .mounts import Mounts
from .report import Unfollowable
from .rules import Rule, fit
from .spy import Array, Read, Spy

_EXAMPLES = 8
# A sample that makes more reads is probably looking for a row that is not all zeros.
_MAX_READS = 128
# Whole rows are read ahead, unless they are long and a sample takes little of them.
_LONG_BYTES = 256 << 10
_LEAST_SHARE = 1 / 8


class Track(NamedTuple):
    """One read that every sample makes."""

    layout: Contiguous | Chunked
    rule: Rule
    rows: int = 1


class Lesson(NamedTuple):
    tracks: list[Track]
    causes: list[str]  # of whatever is not followed


class Learner:
    def __init__(self, mounts: Mounts) -> None:
        self._spy = Spy(mounts)
        self._tables: dict[Chunked, Chunked] = {}

    def learn(self, dataset: Any) -> Lesson:
        name = type(dataset).__name__
        if not hasattr(dataset, "__len__"):
            raise Unfollowable(f"the files of dataset {name} are not known")
        size, sightings = len(dataset), self._spy.mounted_sightings
        examples = self._examples(dataset, size)
        lesson = Lesson([], [])
        for (array, _), reads in _line_up(list(examples.values())).items():
            try:
                if array.drawback:
                    lesson.causes.append(f"dataset {name} reads an array {array.drawback}")
                if array.layout and not _is_fixture(array.layout, reads, len(examples)):
                    track = _track(dataset, size, array.layout, list(examples), reads)
                    lesson.tracks.append(track._replace(layout=self._complete(track.layout)))
            except Unfollowable as error:
                lesson.causes.append(str(error))
        if self._spy.mounted_sightings > sightings and not any(lesson):
            lesson.causes.append(f"dataset {name} does not index its arrays by row")
        return lesson

    def _examples(self, dataset: Any, size: int) -> dict[int, list[Read]]:
        """Raises Unfollowable if the dataset has nothing to do with arrays."""
        name = type(dataset).__name__
        indices = _indices(size)
        examples: dict[int, list[Read]] = {}
        sightings, most_reads = self._spy.sightings, _MAX_READS + 1
        for number, index in enumerate(indices):
            if number <= 1:
                self._spy.expose_views(dataset)
            reads, error = self._spy.watch(dataset, index, number == 0, most_reads)
            if len(reads) > _MAX_READS:
                raise Unfollowable(f"dataset {name} made over {_MAX_READS} reads when probed")
            if error is not None and not reads:
                raise Unfollowable(f"dataset {name} raised {error!r} when probed")
            if self._spy.sightings == sightings:
                raise Unfollowable(f"the files of dataset {name} are not known")
            # The first sample opens files and may read more than the others. The second shows how
            # many reads there are, so that the rest can be spared their transforms.
            if number > 0:
                examples[index] = reads
            if number == 1:
                if not reads:
                    break
                most_reads = len(reads)
        return examples

    def _complete(self, layout: Contiguous | Chunked) -> Contiguous | Chunked:
        if not isinstance(layout, Chunked):
            return layout
        if layout not in self._tables:
            self._tables[layout] = with_chunks(layout)
        return self._tables[layout]


def _indices(size: int) -> list[int]:
    """One to begin with, then both ends and some between. The first is repeated only if few."""
    if size <= _EXAMPLES + 1:
        return [size - 1, *range(size)] if size else []
    first, *between = random.Random(0).sample(range(1, size - 1), _EXAMPLES - 1)
    return [first, 0, *sorted(between), size - 1]


def _line_up(examples: list[list[Read]]) -> dict[tuple[Array, int], list[Read]]:
    """Gathers each sample's first read of an array, each one's second, and so on."""
    lines: dict[tuple[Array, int], list[Read]] = {}
    for reads in examples:
        seen: Counter[Array] = Counter()
        for read in reads:
            lines.setdefault((read.array, seen[read.array]), []).append(read)
            seen[read.array] += 1
    return lines


def _is_fixture(layout: Contiguous | Chunked, reads: list[Read], samples: int) -> bool:
    """Whether every sample reads all of the array, as it might a mean to subtract."""
    whole = layout.span_bytes(layout.rows)
    return len(reads) == samples > 1 and all(read.used_bytes >= whole for read in reads)


def _track(
    dataset: Any, size: int, layout: Contiguous | Chunked, indices: list[int], reads: list[Read]
) -> Track:
    name = type(dataset).__name__
    rows = max(read.rows for read in reads)
    span_bytes = layout.span_bytes(rows)
    if span_bytes > _LONG_BYTES and max(r.used_bytes for r in reads) < span_bytes * _LEAST_SHARE:
        raise Unfollowable(f"dataset {name} reads small parts of long rows")
    rule = None
    if len(reads) == len(indices):
        rule = fit(dataset, size, indices, [read.row for read in reads], layout.rows)
    if rule is None:
        raise Unfollowable(f"the rows that dataset {name} reads do not follow from its index")
    return Track(layout, rule, rows)
