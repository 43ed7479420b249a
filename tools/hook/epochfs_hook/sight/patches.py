"""Replaces attributes of other libraries for a short while, and puts them back as they were."""

from __future__ import annotations

import functools
from typing import Any, Callable

from epochfs_hook import report

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undoing: list[Callable[[], None]] = []

    def precede(self, owner: Any, name: str, before: Callable[..., Any]) -> None:
        """Has `before` called ahead of a function of a module, or a method of a class.

        It gets the same arguments, and may return something to call afterwards.
        """
        real = _function(owner, name)
        if real is not None:
            original = vars(owner).get(name, _ABSENT)
            self._undoing.append(functools.partial(_set, owner, name, original))
            _set(owner, name, preceded(real, before))

    def swap(self, container: Any, key: Any, stand_in: Any) -> None:
        """Replaces an item of a list or dictionary. What the script then assigns to it stays."""
        original = container[key]

        def undo() -> None:
            present = container.get(key) if isinstance(container, dict) else container[key:][:1]
            if present is stand_in or (type(present) is list and id(stand_in) in map(id, present)):
                container[key] = original

        self._undoing.append(undo)
        container[key] = stand_in

    def undo(self) -> None:
        while self._undoing:
            self._undoing[-1]()
            self._undoing.pop()


def preceded(real: Callable[..., Any], before: Callable[..., Any]) -> Callable[..., Any]:
    """`before` may return a function, which is then told whether `real` returned or raised."""

    @functools.wraps(real)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        after, returned = None, False
        try:
            after = before(*arguments, **options)
        except Exception as fault:
            report.explain(fault)
        try:
            result = real(*arguments, **options)
            returned = True
            return result
        except BaseException as error:
            # From Python 3.11 on, this takes the wrapper out of the script's traceback.
            error.__traceback__ = getattr(error.__traceback__, "tb_next", None)
            raise
        finally:
            try:
                if after is not None:
                    after(returned)
            except Exception as fault:
                report.explain(fault)

    return wrapper


def _function(owner: Any, name: str) -> Any:
    """None unless a plain function can stand in for the attribute."""
    if not isinstance(owner, type):
        found = getattr(owner, "__dict__", {}).get(name)
        return found if callable(found) else None
    found = next((vars(kind)[name] for kind in owner.__mro__ if name in vars(kind)), None)
    is_method = hasattr(type(found), "__get__") and not isinstance(found, staticmethod)
    is_mutable = owner.__flags__ & 0x300 == 0x200  # a heap type, and not an immutable one
    return found if is_mutable and is_method and callable(found) else None


def _set(owner: Any, name: str, value: Any) -> None:
    # Past any __setattr__ of a metaclass or a lazy module.
    if not isinstance(owner, type):
        vars(owner)[name] = value
    elif value is not _ABSENT:
        type.__setattr__(owner, name, value)
    elif name in vars(owner):
        type.__delattr__(owner, name)
