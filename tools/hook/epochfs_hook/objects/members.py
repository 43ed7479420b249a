"""Looks inside a dataset object without running any of its code."""

from __future__ import annotations

import contextlib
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
    return attributes(holder)


def attributes(holder: Any) -> dict[str, Any]:
    """What an object keeps in its __dict__ and its slots."""
    kind = type(holder)
    if issubclass(kind, (type, types.ModuleType)):
        return {}
    found: dict[str, Any] = {}
    with contextlib.suppress(AttributeError):
        found = object.__getattribute__(holder, "__dict__")
    for base in kind.__mro__[:-1]:
        if vars(base).get("__slots__"):
            found = {**_slots(holder, base), **found}
    return found


def _slots(holder: Any, base: type) -> dict[str, Any]:
    found = {}
    for name, slot in vars(base).items():
        if type(slot) is types.MemberDescriptorType:
            with contextlib.suppress(AttributeError):  # it was never set
                found[name] = slot.__get__(holder)
    return found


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
