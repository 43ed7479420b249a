"""Reads what a sampler yields, without using it up. An index may be any object."""

from __future__ import annotations

import operator
from typing import Any

from epochfs_hook.objects.members import members
from epochfs_hook.objects.sequences import is_plain

_MAX_DEPTH = 4


def indices_in(drawn: Any, batched: bool) -> list[Any]:
    """The indices of one draw. Whatever stands for an integer becomes one."""
    if type(drawn) is int:
        return [drawn]
    # Without batching, a tuple is one index, and a list or array is for a dataset that takes many.
    is_sequence = is_plain(drawn) and getattr(drawn, "ndim", 1) > 0
    if is_sequence and (batched or not isinstance(drawn, tuple)):
        items = drawn.tolist() if hasattr(drawn, "tolist") else drawn
        return [item if type(item) is int else _index(item) for item in items]
    if not batched:
        return [_index(drawn)]
    # Any other batch may be an iterator, which only the loader may run.
    return list(map(_index, drawn)) if type(drawn) in (set, frozenset) else []


def same(left: list[Any], right: list[Any]) -> bool:
    """Whether they are equal, though one is a copy and may hold objects that have no equality."""
    return len(left) == len(right) and all(
        a == b if type(a) is type(b) is int else _value(a) == _value(b) for a, b in zip(left, right)
    )


def _index(item: Any) -> Any:
    try:
        return operator.index(item)
    except TypeError:
        return item


def _value(item: Any, depth: int = 0) -> Any:
    if isinstance(item, (int, float, str, bytes, slice)):
        return item
    if depth == _MAX_DEPTH:
        return None
    if hasattr(type(item), "tolist"):
        return item.tolist()
    if hasattr(type(item), "__fspath__"):
        return item.__fspath__()
    return {key: _value(part, depth + 1) for key, part in members(item).items()}
