"""What the constants in a dataset's code suggest, where examples leave a choice. No code is run."""

from __future__ import annotations

import functools
import itertools
import opcode
import re
import types
from typing import Any, Iterator, NamedTuple

from epochfs_hook.objects.scalars import text

_MAX_FUNCTIONS = 16
_PADDING = re.compile(r"(?:^|[%:])0>?(\d\d?)(?:[di}]|$)")
_DIRECTORY_WITH_DIGITS = re.compile(r"/[^/]*\d|\d[^/]*/")
_REMAINDER = 6  # BINARY_OP's argument for %, from Python 3.11


class Hints(NamedTuple):
    numbers: tuple[int, ...]  # that it may divide by
    widths: frozenset[int]  # to which it may pad numbers
    texts: tuple[str, ...]  # whose digits are therefore no look-up
    names: frozenset[str]  # of the attributes that it uses, among others
    wraps: bool  # it takes a remainder


def widths_in(template: str) -> set[int]:
    return {int(width) for width in _PADDING.findall(template)}


@functools.lru_cache(maxsize=64)
def hints_of(kind: type) -> Hints:
    numbers: list[int] = []
    widths: set[int] = set()
    texts: list[str] = []
    names: set[str] = set()
    wraps = False
    for code, module in itertools.islice(_sample_code(kind), _MAX_FUNCTIONS):
        constants = [*code.co_consts, *map(module.get, code.co_names)]
        constants += [_inherited(kind, name) for name in code.co_names]
        steps = set(zip(code.co_code[::2], code.co_code[1::2]))
        whole = [value for value in constants if type(value) is int and value > 1]
        whole += [n for step, n in steps if step == opcode.opmap.get("LOAD_SMALL_INT") and n > 1]
        numbers += whole
        names.update(code.co_names)
        own = [value for value in map(text, constants) if value]
        widths.update(*map(widths_in, own))
        texts += [value for value in own if _DIRECTORY_WITH_DIGITS.search(value)]
        if {"zfill", "rjust"} & set(code.co_names):
            widths.update(whole)
        wraps |= (opcode.opmap.get("BINARY_OP"), _REMAINDER) in steps
        wraps |= any(step == opcode.opmap.get("BINARY_MODULO") for step, _ in steps)
    return Hints(
        tuple(dict.fromkeys(numbers)), frozenset(widths), tuple(texts), frozenset(names), wraps
    )


def _sample_code(kind: type) -> Iterator[tuple[types.CodeType, dict[str, Any]]]:
    """__getitem__, the methods that it names, and their comprehensions, each with its globals."""
    wanted = ["__getitem__"]
    for name in wanted:
        for base in kind.__mro__:
            function = vars(base).get(name)
            if type(function) is types.FunctionType:
                codes = [function.__code__]
                for code in codes:
                    yield code, function.__globals__
                    codes += [each for each in code.co_consts if type(each) is types.CodeType]
                    wanted += [each for each in code.co_names if each not in wanted]


def _inherited(kind: type, name: str) -> object:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
