"""Replaces attributes of other libraries for a short while, and puts them back as they were."""

from __future__ import annotations

import functools
import operator
from typing import Any, Callable

from epochfs_hook import report

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undoing: list[Callable[[], None]] = []

    def precede(self, owner: Any, name: str, before: Callable[..., Any]) -> None:
        """Has `before` called ahead of a function of a module, or a method of a class.

        It gets the same arguments, and may return something to call afterwards.
        What the script then assigns to the attribute stays.
        """
        real = _function(owner, name)
        if real is None:
            return
        original, stand_in = vars(owner).get(name, _ABSENT), Preceded(real, before)

        def undo() -> None:
            if vars(owner).get(name) is stand_in:
                _set(owner, name, original)

        self._undoing.append(undo)
        _set(owner, name, stand_in)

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


class Preceded:
    """Passes for a function or method: it binds, pickles and has attributes as that does.

    `before` may return a function, which is then told whether `real` returned or raised.
    """

    __slots__ = ("__wrapped__", "_before")

    def __init__(self, real: Any, before: Callable[..., Any]) -> None:
        self.__wrapped__, self._before = real, before

    def __get__(self, instance: Any, kind: Any = None) -> Any:
        real = self.__wrapped__
        if not hasattr(type(real), "__get__"):
            return real
        bound = type(real).__get__(real, instance, kind)
        if instance is None:  # libraries compare these to see what a subclass overrides
            return bound
        return Preceded(bound, functools.partial(self._before, instance))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce_ex__(self, protocol: object) -> Any:
        return operator.getitem, ((self.__wrapped__,), 0)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        after, returned = None, False
        try:
            after = self._before(*arguments, **options)
        except Exception as fault:
            report.explain(fault)
        try:
            result = self.__wrapped__(*arguments, **options)
            returned = True
            return result
        except BaseException as error:
            # From Python 3.11 on, this takes this call out of the script's traceback.
            error.__traceback__ = getattr(error.__traceback__, "tb_next", None)
            raise
        finally:
            try:
                if after is not None:
                    after(returned)
            except Exception as fault:
                report.explain(fault)


def _function(owner: Any, name: str) -> Any:
    """None unless the attribute is a function, or a method that can be replaced."""
    if not isinstance(owner, type):
        found = getattr(owner, "__dict__", {}).get(name)
        return found if callable(found) else None
    found = next((vars(kind)[name] for kind in owner.__mro__ if name in vars(kind)), None)
    is_method = hasattr(type(found), "__get__")
    is_mutable = owner.__flags__ & 0x300 == 0x200  # a heap type, and not an immutable one
    return found if is_mutable and is_method else None


def _set(owner: Any, name: str, value: Any) -> None:
    # Past any __setattr__ of a metaclass or a lazy module.
    if not isinstance(owner, type):
        vars(owner)[name] = value
    elif value is not _ABSENT:
        type.__setattr__(owner, name, value)
    else:
        type.__delattr__(owner, name)
