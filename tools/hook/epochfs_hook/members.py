"""Looks inside a dataset object without running any of its code."""

from __future__ import annotations

import types
from collections import deque
from typing import Any, Iterator, Tuple

Route = Tuple[Any, ...]  # names and positions, from the dataset down

_MAX_DEPTH = 3
_MAX_ITEMS = 64  # a larger container holds samples, not settings
_MAX_VISITS = 2000


def members(holder: Any) -> dict[Any, Any]:
    """The attributes of an object, or the items of a small container."""
    if type(holder) is dict:
        return holder if len(holder) <= _MAX_ITEMS else {}
    if type(holder) in (list, tuple) or (isinstance(holder, tuple) and hasattr(holder, "_fields")):
        return dict(enumerate(holder)) if len(holder) <= _MAX_ITEMS else {}
    if issubclass(type(holder), (type, types.ModuleType)):
        return {}
    try:
        attributes: dict[str, Any] = object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}
    return attributes


def walk(dataset: Any) -> Iterator[tuple[Route, Any]]:
    """What the dataset holds, and what that holds, nearest first."""
    queue: deque[tuple[Route, Any]] = deque([((), dataset)])
    visits = 0
    while queue and visits < _MAX_VISITS:
        route, holder = queue.popleft()
        for key, value in list(members(holder).items()):
            if type(key) in (str, int):
                visits += 1
                yield (*route, key), value
                if len(route) + 1 < _MAX_DEPTH:
                    queue.append(((*route, key), value))


def follow(holder: Any, route: Route) -> Any:
    """What lies at the end of a route now, or None."""
    for key in route:
        holder = members(holder).get(key)
    return holder
