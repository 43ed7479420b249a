"""Works out what a dataset reads for an index.

torch's own wrappers are taken apart. For each part the first of these holds: the user's resolver,
what is known of its class, an adapter, and what its first samples are seen to read.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections import deque
from typing import Any, Callable, Iterator, Sequence

from epochfs_hook import report
from epochfs_hook.fit.adapters import known_paths
from epochfs_hook.mount import mappings
from epochfs_hook.mount.mounts import Mounts
from epochfs_hook.mount.plans import Entry
from epochfs_hook.report import Unfollowable
from epochfs_hook.resolvers import resolver_of
from epochfs_hook.sight import arrays

from . import courses, stock
from .courses import ByIdentity, Course
from .files import Files
from .learned import Learned, size_of, suggest_twins
from .lessons import Lesson, key_of
from .watcher import Watcher

__all__ = ["Files", "files_of", "learned_parts"]

torch = sys.modules["torch"]

# A plan may be revised this often in an epoch at once. After that, revisions are spaced out.
_FREE_REVISIONS = 4
_LONGEST_GAP = 64
# Where the caller marks each sample, this many count as a batch.
_SAMPLES_A_STEP = 32
_MAX_IN_HAND = 16384  # samples, with all of a loader's workers

_dropped: ByIdentity[str] = ByIdentity()  # "resolver" or "adapter", if that has raised


def files_of(dataset: Any, mounts: Mounts) -> Files:
    """Calls none of the dataset's sample code. Reports the parts that cannot be followed."""
    course: Course | None = None
    notebooks = {}
    parts: list[Learned] = []

    def describe(part: Any, number: int) -> Files:
        nonlocal course
        known = _known(part, mounts)
        if known is not None:
            return known
        course = course or courses.lead(dataset)
        base = _as_its_base(part, mounts)
        first_lesson = Lesson(stock=base.on_a_mount)
        notebook = courses.notebook_of(part, first_lesson, (size_of(part), mounts.points))
        notebooks[number] = course.notebooks[number] = notebook
        parts.append(Learned(part, mounts, base, course, number))
        return parts[-1]

    files = _assemble(dataset, describe, itertools.count(), lambda d: _resolved(d, mounts))
    if course is None:
        courses.dismiss(dataset)
    else:
        course.begin_epoch(notebooks)
    return _Whole(files, parts, course)


def learned_parts(dataset: Any, mounts: Mounts, course: Course) -> tuple[Files, list[Learned]]:
    """For a fetcher: the parts that the main process wants learned, and their files alone."""
    parts: list[Learned] = []

    def describe(part: Any, number: int) -> Files:
        if number not in course.notebooks:
            return Files()
        parts.append(Learned(part, mounts, _as_its_base(part, mounts), course, number))
        parts[-1].on_a_mount = True
        return parts[-1]

    return _assemble(dataset, describe, itertools.count()), parts


def _assemble(
    dataset: Any,
    describe: Callable[[Any, int], Files],
    numbers: Iterator[int],
    resolved: Callable[[Any], Files | None] = lambda _: None,
) -> Files:
    files = resolved(dataset)
    if files is not None:
        # Its parts keep their numbers, as a spawned worker may not have the resolver.
        _assemble(dataset, lambda *_: Files(), numbers)
        return files
    data = torch.utils.data
    try:
        if _is_exactly(dataset, data.Subset):
            return stock.Subset(dataset, _assemble(dataset.dataset, describe, numbers, resolved))
        if _is_exactly(dataset, data.ConcatDataset):
            parts = [_assemble(part, describe, numbers, resolved) for part in dataset.datasets]
            return stock.Concatenation(dataset, parts)
        return describe(dataset, next(numbers))
    except Unfollowable as error:
        report.explain(error)
    return Files()


def _is_exactly(dataset: Any, kind: type) -> bool:
    """Whether it is of that class, or of a subclass that makes its samples in the same way."""
    return isinstance(dataset, kind) and all(
        getattr(type(dataset), name, None) is getattr(kind, name, None)
        for name in ("__getitem__", "__getitems__")
    )


def _resolved(dataset: Any, mounts: Mounts) -> Files | None:
    return _ask("resolver", resolver_of, dataset, mounts)


def _known(dataset: Any, mounts: Mounts) -> Files | None:
    """None if it has to be learned by example."""
    if type(dataset) in (list, tuple, range, dict, str):
        return Files()
    files = _stock(dataset, mounts, _is_exactly)
    if files is not None and files.on_a_mount:
        report.note(f"files of {type(dataset).__name__}: known by its class")
    return files or _ask("adapter", _adapter_of, dataset, mounts)


def _stock(dataset: Any, mounts: Mounts, is_a: Callable[[Any, Any], bool]) -> Files | None:
    # If the script has not imported a library, this is none of its datasets.
    folder, numpy, h5py = map(sys.modules.get, ("torchvision.datasets.folder", "numpy", "h5py"))
    if folder and is_a(dataset, folder.DatasetFolder) and "samples" in vars(dataset):
        return stock.Folder(dataset, mounts)
    if is_a(dataset, torch.utils.data.TensorDataset) or type(dataset) is torch.Tensor:
        mapped = mappings.under(mounts.points)
        found = [arrays.of_tensor(each, mapped) for each in getattr(dataset, "tensors", [dataset])]
    elif numpy and type(dataset) in (numpy.ndarray, numpy.memmap):
        found = [arrays.of_numpy(dataset, mounts)]
    elif h5py and type(dataset) is h5py.Dataset:
        found = [arrays.of_hdf5(dataset, mounts)]
    else:
        return None
    for drawback in (array.drawback for array in found if array and array.drawback):
        report.cannot_follow(f"dataset {type(dataset).__name__} reads an array {drawback}")
    layouts = [array.layout for array in found if array and array.layout]
    suggest_twins(layouts)
    return stock.Rows(layouts, mounts)


def _as_its_base(dataset: Any, mounts: Mounts) -> Files:
    """What a subclass with a __getitem__ of its own is taken to read, until a sample shows more."""

    def describe(part: Any, _: int = 0) -> Files:
        known = _stock(part, mounts, isinstance) or _ask("adapter", _adapter_of, part, mounts)
        return known or Files()

    def inner(part: Any) -> Files:
        return _assemble(part, describe, itertools.count(), lambda d: _resolved(d, mounts))

    try:
        if isinstance(dataset, torch.utils.data.Subset):
            return stock.Subset(dataset, inner(dataset.dataset))
        if isinstance(dataset, torch.utils.data.ConcatDataset):
            return stock.Concatenation(dataset, list(map(inner, dataset.datasets)))
        return _stock(dataset, mounts, isinstance) or Files()
    except (AttributeError, Unfollowable):  # it keeps its samples in a way of its own
        return Files()


def _adapter_of(dataset: Any) -> stock.Resolver | None:
    paths_of = known_paths(dataset)
    if paths_of is None:
        return None
    return lambda indices: [[(path, 0, 0) for path in paths] for paths in paths_of(indices)]


def _ask(
    role: str, find: Callable[[Any], stock.Resolver | None], dataset: Any, mounts: Mounts
) -> Files | None:
    if _dropped.get(dataset) == role:
        return None
    try:
        resolve = find(dataset)
    except Exception as error:
        report.explain(error)
        return None
    if resolve is None:
        return None
    report.note(f"files of {type(dataset).__name__}: named by its {role}")
    return stock.Resolved(resolve, mounts, functools.partial(_drop, role, dataset))


def _drop(role: str, dataset: Any, error: Exception) -> None:
    """From the next epoch on, the dataset is learned by example."""
    report.explain(error)
    _dropped.put(dataset, role)


class _Whole(Files):
    """A loader's dataset, in the process that plans the epoch."""

    def __init__(self, files: Files, parts: list[Learned], course: Course | None) -> None:
        self._files, self._parts, self._course = files, parts, course
        self.on_a_mount = files.on_a_mount
        self._revision = course.revision if course else 0
        self._revisions = 0
        self._is_revising = False
        self._asked: deque[Any] = deque(maxlen=_MAX_IN_HAND)
        self._gap = 0  # calls of refresh() before the next revision may come
        self._announced: list[int | None] = [None] * len(parts)
        self._watcher: Watcher | None = None
        self._samples = 0
        self._is_watching = False
        self._announce()

    def entries(self, indices: list[Any]) -> list[Sequence[Entry]]:
        entries = self._files.entries(indices)
        if self._course is not None:
            self._take_over(self._course, indices)
        return entries

    def _take_over(self, course: Course, indices: list[Any]) -> None:
        if self._is_revising:
            self._is_revising = False
            skipped = frozenset(map(key_of, self._asked)) - frozenset(map(key_of, indices))
            course.post(-1, "skipped", skipped)
        self._asked.extend(indices)
        if self._revision == course.revision:
            for part in self._parts:
                part.take_over()

    def start_over(self) -> None:
        self._files.start_over()

    def refresh(self) -> bool:
        if self._course is None:
            return False
        self._course.catch_up()
        self._announce()
        self._gap -= 1
        if self._revision == self._course.revision or self._gap > 0:
            return False
        self._revision = self._course.revision
        self._revisions += 1
        self._is_revising = True
        self._gap = min(1 << max(self._revisions - _FREE_REVISIONS, 0), _LONGEST_GAP)
        return True

    def watch(self, index: Any) -> None:
        if not self._parts:
            return
        if self._watcher is None:
            self._watcher = Watcher(self._parts)
        self._watcher.end(True)
        if index is not None:
            if self._samples % _SAMPLES_A_STEP == 0:
                self._is_watching = self._watcher.step(min(self._samples, _SAMPLES_A_STEP))
            self._samples += 1
            if self._is_watching:
                self._watcher.begin_at(self._files, index)

    def _announce(self) -> None:
        for number, part in enumerate(self._parts):
            notebook = part.notebook
            if self._announced[number] != notebook.generation:
                self._announced[number] = notebook.generation
                part.announce()
                part.recall()
            if notebook.archive is not None and notebook.archive.is_due(notebook):
                notebook.archive.save(notebook)
