"""Works out what a dataset reads for an index.

Each kind of dataset has a subclass of Files, and a line in _describe(). A kind that is not known by
its class goes to the probe.
"""

from __future__ import annotations

import bisect
import os
import sys
from typing import Any, Iterator, Sequence

from . import report
from .examples import Lesson
from .layouts import Chunked, Ranges
from .lessons import lessons_of
from .mounts import Mounts
from .plans import Entry
from .report import Unfollowable
from .sequences import integers, pick, plain

torch = sys.modules["torch"]

_PROBED_SAMPLES = 32


class Files:
    """The files behind a dataset. This base stands for one with nothing to read ahead."""

    on_a_mount = False

    def entries(self, indices: list[int]) -> list[Sequence[Entry]]:
        """For each index in turn, what a plan should gain. That depends on the earlier ones."""
        return [()] * len(indices)

    def start_over(self) -> None:
        """Forgets the earlier indices, for a new plan."""

    def refresh(self) -> bool:
        """Takes in what has been learned since. True if entries() now says something else."""
        return False

    def watch(self, index: Any) -> None:
        """What this thread reads until the next call belongs to this index, or to none."""


def files_of(dataset: Any, mounts: Mounts) -> Files:
    """Reports the parts of the dataset that cannot be followed, and describes the rest."""
    return _describe(dataset, mounts, lessons_of(list(_strangers(dataset)), mounts))


def _strangers(dataset: Any) -> Iterator[Any]:
    data = torch.utils.data
    if isinstance(dataset, data.Subset):
        yield from _strangers(dataset.dataset)
    elif isinstance(dataset, data.ConcatDataset):
        for part in dataset.datasets:
            yield from _strangers(part)
    elif not isinstance(dataset, data.IterableDataset) and not _is_folder(dataset):
        yield dataset


def _is_folder(dataset: Any) -> bool:
    # If the script has not imported torchvision, this is none of its datasets.
    folder = sys.modules.get("torchvision.datasets.folder")
    if folder is None or not isinstance(dataset, folder.DatasetFolder):
        return False
    return "samples" in vars(dataset)


def _describe(dataset: Any, mounts: Mounts, lessons: dict[int, Lesson]) -> Files:
    data = torch.utils.data
    try:
        if isinstance(dataset, data.IterableDataset):
            raise Unfollowable(f"dataset {type(dataset).__name__} is iterable, and has no sampler")
        if isinstance(dataset, data.Subset):
            return _Subset(dataset, _describe(dataset.dataset, mounts, lessons))
        if isinstance(dataset, data.ConcatDataset):
            parts = [_describe(part, mounts, lessons) for part in dataset.datasets]
            return _Concatenation(dataset, parts)
        if _is_folder(dataset):
            return _Folder(dataset, mounts)
        return _Rows(dataset, mounts, lessons[id(dataset)])
    except Unfollowable as error:
        report.explain(error)
    return Files()


class _Rows(Files):
    def __init__(self, dataset: Any, mounts: Mounts, lesson: Lesson) -> None:
        self._dataset = dataset
        places = [mounts.locate(track.layout.path) for track in lesson.tracks]
        self._tracks = [(track, place) for track, place in zip(lesson.tracks, places) if place]
        self.on_a_mount = bool(self._tracks)
        self.start_over()
        for cause in lesson.causes:
            report.cannot_follow(cause)
        if any(isinstance(t.layout, Chunked) and t.layout.filtered for t, _ in self._tracks):
            report.say_once(
                "h5py decodes a whole chunk to read a row; mount with --flat-hdf5 to have each "
                "chunk decoded once for all workers"
            )

    def entries(self, indices: list[int]) -> list[Sequence[Entry]]:
        entries: list[list[Entry]] = [[] for _ in indices]
        for ((layout, rule, _), place), ranges in zip(self._tracks, self._ranges):
            rows = rule.rows(self._dataset, indices, layout.rows)
            for own, named in zip(entries, ranges.of(rows)):
                for extent in named:
                    own.append(place + extent)
        return list(entries)

    def start_over(self) -> None:
        self._ranges = [Ranges(track.layout, track.rows) for track, _ in self._tracks]


class _Folder(Files):
    def __init__(self, dataset: Any, mounts: Mounts) -> None:
        self._name = type(dataset).__name__
        self._mounts = mounts
        self._samples = plain(vars(dataset)["samples"], f"{self._name}.samples")
        size = len(self._samples)
        probes = self._paths(list(range(0, size, size // _PROBED_SAMPLES + 1)))
        self.on_a_mount = any(map(mounts.locate, probes)) or _has_mounted_class(dataset, mounts)
        if not self.on_a_mount and any(_links_to_a_mount(path, mounts) for path in probes):
            raise Unfollowable(
                f"each file of dataset {self._name} is a link (link its class directories instead)"
            )

    def entries(self, indices: list[int]) -> list[Sequence[Entry]]:
        if not self.on_a_mount:
            return super().entries(indices)
        places = map(self._mounts.locate, self._paths(indices))
        return [() if place is None else ((*place, 0, 0),) for place in places]

    def _paths(self, indices: list[int]) -> list[str]:
        try:
            samples = pick(self._samples, indices)
            return [os.fsdecode(s if isinstance(s, (str, os.PathLike)) else s[0]) for s in samples]
        except (LookupError, TypeError):
            raise Unfollowable(
                f"{self._name}.samples does not hold a path for each index"
            ) from None


def _has_mounted_class(dataset: Any, mounts: Mounts) -> bool:
    """A local root may hold a few classes that are links to a mount."""
    root, classes = vars(dataset).get("root"), vars(dataset).get("classes")
    if not isinstance(root, (str, os.PathLike)) or not isinstance(classes, list):
        return False
    directory = os.path.expanduser(root)
    return any(mounts.locate(f"{directory}/{name}/") for name in classes if isinstance(name, str))


def _links_to_a_mount(path: str, mounts: Mounts) -> bool:
    return os.path.islink(path) and mounts.locate(os.path.realpath(path)) is not None


class _Subset(Files):
    def __init__(self, dataset: Any, whole: Files) -> None:
        self._whole = whole
        self.on_a_mount = whole.on_a_mount
        if self.on_a_mount:
            self._indices = plain(dataset.indices, f"{type(dataset).__name__}.indices")

    def entries(self, indices: list[int]) -> list[Sequence[Entry]]:
        if not self.on_a_mount:
            return super().entries(indices)
        return self._whole.entries(integers(pick(self._indices, indices)))

    def start_over(self) -> None:
        self._whole.start_over()


class _Concatenation(Files):
    def __init__(self, dataset: Any, parts: list[Files]) -> None:
        self._parts = parts
        self._starts: list[int] = [0, *dataset.cumulative_sizes]
        self.on_a_mount = any(part.on_a_mount for part in self._parts)

    def entries(self, indices: list[int]) -> list[Sequence[Entry]]:
        # Each part is asked once: (where its entries go in the result, its own indices).
        shares: dict[int, tuple[list[int], list[int]]] = {}
        for slot, index in enumerate(indices):
            if index < 0:
                index += self._starts[-1]
            part = bisect.bisect_right(self._starts, index) - 1
            slots, own = shares.setdefault(part, ([], []))
            slots.append(slot)
            own.append(index - self._starts[part])
        entries = super().entries(indices)
        for part, (slots, own) in shares.items():
            for slot, found in zip(slots, self._parts[part].entries(own)):
                entries[slot] = found
        return entries

    def start_over(self) -> None:
        for part in self._parts:
            part.start_over()
