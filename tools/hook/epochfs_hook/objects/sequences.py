"""Reads the containers that scripts keep indices and paths in, without running their code."""

from __future__ import annotations

import array
import operator
import sys
from typing import Any, Iterable

from epochfs_hook.report import Unfollowable

_BUILT_IN = (list, tuple, range, array.array)
_classes: dict[tuple[str, tuple[str, ...]], tuple[type, ...]] = {}


def is_plain(sequence: object) -> bool:
    """Whether indexing and iterating it is known to have no side effects."""
    kind = type(sequence)
    return _is_array(sequence) or any(
        all(
            getattr(kind, name, None) is getattr(known, name)
            for name in ("__getitem__", "__iter__")
        )
        for known in _BUILT_IN
    )


def plain(sequence: object, what: str) -> Any:
    if not is_plain(sequence):
        raise Unfollowable(f"{what} is a {type(sequence).__name__}, not a list, array or tensor")
    return sequence


def pick(sequence: Any, positions: list[int]) -> list[Any]:
    if _is_array(sequence):
        return list(sequence[positions].tolist())
    return [sequence[position] for position in positions]


def integers(values: Iterable[Any]) -> list[int]:
    """Indices may also be numpy integers or tensors of one element."""
    return list(map(operator.index, values))


def loaded(module: str, *names: str) -> tuple[type, ...]:
    """These classes of a module, or none if the script has not imported it."""
    known = _classes.get((module, names))
    if known is None:
        if module not in sys.modules:
            return ()
        held = vars(sys.modules[module])
        known = tuple(held[name] for name in names if name in held)
        if len(known) == len(names):  # or it is being imported
            _classes[module, names] = known
    return known


def _is_array(sequence: object) -> bool:
    return type(sequence) in loaded("numpy", "ndarray", "memmap") + loaded("torch", "Tensor")
