"""The paths of mmengine's and detectron2's datasets, which need no example.

Both are known by their attributes, so neither is imported. Every path in a record is named, whether
or not the pipeline reads it; a rule from examples is more exact.
"""

from __future__ import annotations

import bisect
import functools
from typing import Any, Callable, List, Sequence

from epochfs_hook.objects.members import attributes
from epochfs_hook.objects.pickled import pickled_in
from epochfs_hook.objects.scalars import number, text
from epochfs_hook.objects.tables import MISFITS, is_a, length, take

Paths = Callable[[Sequence[Any]], List[List[str]]]

_PATH_FIELDS = ("_path", "file_name", "filename")
_MAX_DEPTH = 8
# The attribute that holds the inner dataset, and another by which the wrapper is known.
_WRAPPERS = (
    ("dataset", "repeat_indices"),  # mmengine's ClassBalancedDataset
    ("dataset", "_ori_len"),  # RepeatDataset
    ("_dataset", "_map_func"),  # detectron2's MapDataset
    ("_lst", "_copy"),  # DatasetFromList
    ("dataset", "shard_sampler"),  # ToIterableDataset
    ("dataset", "_buckets"),  # AspectRatioGroupedDataset
)


def known_paths(dataset: Any) -> Paths | None:
    """A function from indices to the paths of each, if the dataset is of a known shape."""
    try:
        known = bool(attributes(dataset)) and bool(_paths_in(_records(dataset, [0], 0)[0]))
    except MISFITS:  # it only looks like one
        return None
    return functools.partial(_paths, dataset) if known else None


def _paths(dataset: Any, indices: Sequence[Any]) -> list[list[str]]:
    try:
        return [_paths_in(record) for record in _records(dataset, list(map(number, indices)), 0)]
    except MISFITS:  # a damaged record costs only its own paths
        return [_paths(dataset, [index])[0] for index in indices] if len(indices) > 1 else [[]]


def _records(dataset: Any, indices: list[Any], depth: int) -> list[Any]:
    held = attributes(dataset)
    pickled = pickled_in(held)
    if pickled:
        return take(pickled, indices)
    if "serialize_data" in held and "data_list" in held:
        return take(held["data_list"], indices)
    if depth < _MAX_DEPTH:
        if {"datasets", "cumulative_sizes", "_fully_initialized"} <= held.keys():
            return [_in_concatenation(held, index, depth) for index in indices]
        for inner, mark in _WRAPPERS:
            if inner in held and mark in held:
                if mark == "_copy" and length(held[inner]) is not None:
                    return take(held[inner], indices)
                return _records(held[inner], _inner_indices(held, mark, indices), depth + 1)
    return [None] * len(indices)


def _inner_indices(held: dict[str, Any], mark: str, indices: list[Any]) -> list[Any]:
    if mark == "repeat_indices":
        return list(map(number, take(held[mark], indices)))
    if mark == "_ori_len":
        return [None if index is None else index % held[mark] for index in indices]
    return indices


def _in_concatenation(held: dict[str, Any], index: int | None, depth: int) -> Any:
    ends = held["cumulative_sizes"]
    if index is None or not 0 <= index < ends[-1]:
        return None
    part = bisect.bisect_right(ends, index)
    return _records(held["datasets"][part], [index - (ends[part - 1] if part else 0)], depth + 1)[0]


def _paths_in(record: Any) -> list[str]:
    if not is_a(record, dict):
        return []
    found: list[Any] = []
    for name, value in dict.items(record):
        if type(name) is str and name.endswith(_PATH_FIELDS):
            found += value if type(value) in (list, tuple) else [value]
    return list(dict.fromkeys(filter(None, map(text, found))))
