"""The kinds of dataset whose reads are known without an example."""

from __future__ import annotations

import bisect
import os
from typing import Any, Callable, List, Sequence, Tuple

from epochfs_hook.mount.mounts import Mounts
from epochfs_hook.mount.plans import Entry
from epochfs_hook.objects.sequences import integers, pick, plain
from epochfs_hook.report import Unfollowable
from epochfs_hook.sight.chunk_index import with_chunks
from epochfs_hook.sight.layouts import Chunked, Ranges

from .files import Files
from .lessons import Layout

Resolver = Callable[[List[Any]], List[List[Tuple[str, int, int]]]]

_PROBED_SAMPLES = 32


class Folder(Files):
    def __init__(self, dataset: Any, mounts: Mounts) -> None:
        self._name = type(dataset).__name__
        self._samples = plain(vars(dataset)["samples"], f"{self._name}.samples")
        size = len(self._samples)
        probes = self._paths(list(range(0, size, size // _PROBED_SAMPLES + 1)))
        has_links = any(not mounts.locate(path) and mounts.locate_link(path) for path in probes)
        self._locate = mounts.locate_link if has_links else mounts.locate
        self.on_a_mount = any(map(self._locate, probes)) or _has_mounted_class(dataset, mounts)

    def entries(self, indices: list[Any]) -> list[Sequence[Entry]]:
        if not self.on_a_mount:
            return super().entries(indices)
        places = map(self._locate, self._paths(indices))
        return [() if place is None else ((*place, 0, 0),) for place in places]

    def _paths(self, indices: list[int]) -> list[str]:
        try:
            samples = pick(self._samples, integers(indices))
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


class Subset(Files):
    def __init__(self, dataset: Any, whole: Files) -> None:
        self._whole = whole
        self.on_a_mount = whole.on_a_mount
        if self.on_a_mount:
            self._indices = plain(dataset.indices, f"{type(dataset).__name__}.indices")

    def entries(self, indices: list[Any]) -> list[Sequence[Entry]]:
        if not self.on_a_mount:
            return super().entries(indices)
        return self._whole.entries(pick(self._indices, integers(indices)))

    def start_over(self) -> None:
        self._whole.start_over()

    def route(self, index: Any) -> tuple[Files, Any]:
        if not self.on_a_mount:
            return self, index
        return self._whole.route(pick(self._indices, integers([index]))[0])


class Concatenation(Files):
    def __init__(self, dataset: Any, parts: list[Files]) -> None:
        self._parts = parts
        self._starts: list[int] = [0, *dataset.cumulative_sizes]
        self.on_a_mount = any(part.on_a_mount for part in self._parts)

    def entries(self, indices: list[Any]) -> list[Sequence[Entry]]:
        # Each part is asked once: (where its entries go in the result, its own indices).
        shares: dict[int, tuple[list[int], list[int]]] = {}
        for slot, (part, index) in enumerate(map(self._find, integers(indices))):
            slots, own = shares.setdefault(part, ([], []))
            slots.append(slot)
            own.append(index)
        entries = super().entries(indices)
        for part, (slots, own) in shares.items():
            for slot, found in zip(slots, self._parts[part].entries(own)):
                entries[slot] = found
        return entries

    def start_over(self) -> None:
        for part in self._parts:
            part.start_over()

    def route(self, index: Any) -> tuple[Files, Any]:
        part, own = self._find(*integers([index]))
        return self._parts[part].route(own)

    def _find(self, index: int) -> tuple[int, int]:
        if index < 0:
            index += self._starts[-1]
        part = bisect.bisect_right(self._starts, index) - 1
        return part, index - self._starts[part]


class Rows(Files):
    """Item i is row i of each of some arrays."""

    def __init__(self, layouts: list[Layout], mounts: Mounts) -> None:
        self._layouts = [with_chunks(x) if isinstance(x, Chunked) else x for x in layouts]
        self._mounts = mounts
        self.on_a_mount = bool(layouts)
        self.start_over()

    def entries(self, indices: list[Any]) -> list[Sequence[Entry]]:
        entries: list[list[Entry]] = [[] for _ in indices]
        for layout, ranges in zip(self._layouts, self._ranges):
            place = self._mounts.locate(layout.path)
            rows = [index % layout.rows for index in integers(indices)]
            for own, named in zip(entries, ranges.of(rows)):
                own += [place + extent for extent in named if place]
        return list(entries)

    def start_over(self) -> None:
        self._ranges = [Ranges(layout, 1) for layout in self._layouts]


class Resolved(Files):
    """A resolver or an adapter names the ranges. One that raises is not asked again."""

    on_a_mount = True

    def __init__(self, resolve: Resolver, mounts: Mounts, drop: Callable[[Exception], None]):
        self._resolve: Resolver | None = resolve
        self._mounts, self._drop = mounts, drop
        self._has_links: bool | None = None

    def entries(self, indices: list[Any]) -> list[Sequence[Entry]]:
        try:
            samples = self._resolve(indices) if self._resolve else [[] for _ in indices]
        except Exception as error:
            self._resolve = None
            self._drop(error)
            return super().entries(indices)
        mounts = self._mounts
        if self._has_links is None and any(samples):
            paths = [path for ranges in samples[:_PROBED_SAMPLES] for path, _, _ in ranges]
            self._has_links = any(not mounts.locate(p) and mounts.locate_link(p) for p in paths)
        locate = mounts.locate_link if self._has_links else mounts.locate
        located = ([(locate(path), at, size) for path, at, size in ranges] for ranges in samples)
        return [[(*place, at, size) for place, at, size in own if place] for own in located]
