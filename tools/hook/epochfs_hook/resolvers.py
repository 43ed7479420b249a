"""Keeps the functions from an index to paths that a script has registered."""

from __future__ import annotations

import functools
import operator
import os
import weakref
from typing import Any, Callable, List, Sequence, Tuple

from . import report

Extent = Tuple[str, int, int]  # path, offset, length; a length of 0 reaches the end of the file
Resolver = Callable[[Any, Any], Any]
Resolved = Callable[[Sequence[Any]], List[List[Extent]]]

_MAX_EXTENTS = 4096  # of one sample, so that an endless generator cannot hang the script

# By id(), since datasets may define equality. The first of a pair keeps the id from being reused.
_registered: dict[int, tuple[object, Resolver]] = {}


def register(what: Any, resolver: Resolver) -> None:
    """For one dataset, or for a class and its subclasses. It replaces an earlier one."""
    if not callable(resolver):
        raise TypeError(
            f"a resolver is a function of (dataset, index), not a {type(resolver).__name__}"
        )
    try:
        keeper = weakref.ref(what, functools.partial(_registered.pop, id(what)))
    except TypeError:  # it is a list, or has __slots__
        keeper = what
    _registered[id(what)] = keeper, resolver


def resolver_of(dataset: Any) -> Resolved | None:
    """A function from indices to the extents of each. The dataset's own beats its class's."""
    for what in (dataset, *type(dataset).__mro__):
        if id(what) in _registered:
            return functools.partial(_resolve, dataset, _registered[id(what)][1])
    return None


def _resolve(dataset: Any, resolver: Resolver, indices: Sequence[Any]) -> list[list[Extent]]:
    resolved = []
    for index in indices:
        try:
            resolved.append(_extents(resolver(dataset, index)))
        except Exception as error:
            if report.raised_by_signal_handler(error):
                raise
            resolved.append([])
            report.say_once(
                f"the resolver of dataset {type(dataset).__name__} failed with "
                f"{type(error).__name__}, so some samples are not read ahead; it must return a "
                "path, a (path, offset, length), a list of those, or None"
            )
            report.note(f"the resolver of dataset {type(dataset).__name__} raised {error!r:.200}")
    return resolved


def _extents(answer: Any) -> list[Extent]:
    if answer is None:
        return []
    if _is_path(answer) or _is_range(answer):
        return [_extent(answer)]
    return [_extent(each) for each, _ in zip(answer, range(_MAX_EXTENTS)) if each is not None]


def _is_path(answer: Any) -> bool:
    return isinstance(answer, (str, bytes, os.PathLike))


def _is_range(answer: Any) -> bool:
    three = isinstance(answer, (tuple, list)) and len(answer) == 3
    return three and _is_path(answer[0]) and hasattr(answer[1], "__index__")


def _extent(answer: Any) -> Extent:
    path, offset, length = (answer, 0, 0) if _is_path(answer) else answer
    extent = os.fsdecode(path), operator.index(offset), operator.index(length)
    if not all(0 <= size < 1 << 63 for size in extent[1:]):
        raise ValueError("an offset or a length is out of range")
    return extent
