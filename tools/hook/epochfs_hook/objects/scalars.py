"""Reads the numbers and texts in a dataset's tables, whichever types stand for them."""

from __future__ import annotations

import os
from pathlib import PurePath
from typing import Any

from .sequences import loaded

_MAX_CHARACTERS = 4096  # a longer text is no part of a path
_MAX_DIGITS = 30


def text(value: Any) -> str | None:
    kind = type(value)
    if kind is str:
        return value if len(value) <= _MAX_CHARACTERS else None
    if issubclass(kind, str):
        return text(str.__str__(value))
    if issubclass(kind, bytes):
        return os.fsdecode(value) if len(value) <= _MAX_CHARACTERS else None
    if issubclass(kind, PurePath):
        return PurePath.__str__(value)
    return text(value.path) if kind is os.DirEntry else None


def number(value: Any) -> int | None:
    """A whole number, also if it is spelled in digits, as in a row of a csv file."""
    kind = type(value)
    if kind is int:
        return int(value)
    if issubclass(kind, str):
        digits = len(value) <= _MAX_DIGITS and value.isascii() and value.isdigit()
        return int(value) if digits else None
    if issubclass(kind, float):
        return int(value) if value.is_integer() else None
    if issubclass(kind, loaded("numpy", "integer")):
        return int(value)
    if kind in loaded("torch", "Tensor") and value.device.type == "cpu" and value.ndim == 0:
        return number(value.item())
    return None
