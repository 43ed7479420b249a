"""Finds in a function's bytecode the loop that takes an index and yields its sample."""

from __future__ import annotations

import dis
import functools
import gc
import sys
from types import CodeType
from typing import Any, Iterator, NamedTuple

from epochfs_hook.report import Unfollowable

_FILLERS = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP", "NOT_TAKEN")


class Loop(NamedTuple):
    variable: str
    body: range  # of offsets
    work: frozenset[int]  # offsets of the calls and subscripts in it, which may read a sample
    tables: frozenset[str]  # attributes that are indexed with the variable
    slot: int | None = None  # where the variable is in each item, if those are unpacked
    counter: str | None = None  # the variable that enumerate() fills
    local: str | None = None  # the iterator of `variable = next(local)`; None for a `for` loop


class _Step(NamedTuple):
    offset: int
    kind: str
    operand: Any


def loop_at(code: CodeType, offset: int) -> Loop | None:
    return next((loop for loop in loops_in(code) if offset in loop.body), None)


@functools.lru_cache(maxsize=256)
def loops_in(code: CodeType) -> list[Loop]:
    """Those that yield and use their variable: first any that call next(), then the innermost."""
    steps = list(_steps(code))
    kinds = [step.kind for step in steps]
    by_next, by_for = [], []
    for at, step in enumerate(steps):
        if step[1:] == ("global", "next") and kinds[at + 1 : at + 4] == ["load", "call", "store"]:
            loop = _loop(steps[at + 4 :], steps[at + 3].operand, len(code.co_code))
            by_next.append(loop and loop._replace(local=steps[at + 1].operand))
        elif kinds[at : at + 2] == ["FOR_ITER", "store"]:
            by_for.append(_loop(steps[at + 2 :], steps[at + 1].operand, step.operand))
        elif kinds[at : at + 4] == ["FOR_ITER", "UNPACK_SEQUENCE", "store", "store"]:
            slot = int("enumerate" in code.co_names)
            loop = _loop(steps[at + 4 :], steps[at + 2 + slot].operand, step.operand)
            counter = steps[at + 2].operand if slot else None
            by_for.append(loop and loop._replace(slot=slot, counter=counter))
    return [loop for loop in by_next + by_for[::-1] if loop]


@functools.lru_cache(maxsize=256)
def attribute_advanced_in(code: CodeType) -> str | None:
    """The NAME of a `next(self.NAME)` in a method."""
    steps = [step[1:] for step in _steps(code)]
    for at, (kind, name) in enumerate(steps[2:]):
        if kind == "attribute" and steps[at : at + 2] == [("global", "next"), ("load", "self")]:
            return str(name)
    return None


def iterator_of(generator: Any, loop: Loop) -> Iterator[Any]:
    """What a generator, suspended in this loop, takes its items from."""
    held = [generator.gi_frame.f_locals[loop.local]] if loop.local else _stack_of(generator)
    for candidate in reversed(held):
        # The subject of a `with`, such as a file, may lie above it.
        if hasattr(type(candidate), "__next__") and not hasattr(type(candidate), "__exit__"):
            return candidate  # type: ignore[no-any-return]
    raise Unfollowable("the iterator of its loop cannot be found")


def _stack_of(generator: Any) -> list[Any]:
    """A `for` loop keeps its iterator on the stack, which the garbage collector lists last."""
    return gc.get_referents(generator if sys.version_info >= (3, 11) else generator.gi_frame)


def _loop(following: list[_Step], variable: str, end: int) -> Loop | None:
    body = [step for step in following if step.offset < end]
    uses = [at for at, step in enumerate(body) if step[1:] == ("load", variable)]
    if not uses or all(step.kind != "YIELD_VALUE" for step in body):
        return None
    work = frozenset(step.offset for step in body if step.kind in ("call", "subscript"))
    tables = frozenset(
        body[at - 1].operand
        for at in uses
        if [step.kind for step in body[at - 1 : at + 2]] == ["attribute", "load", "subscript"]
    )
    return Loop(variable, range(body[0].offset, end), work, tables)


def _steps(code: CodeType) -> Iterator[_Step]:
    """The instructions, in terms that are the same for each version of Python."""
    for instruction in dis.get_instructions(code):
        name, operand = instruction.opname, instruction.argval
        if "_FAST" in name or name in ("LOAD_DEREF", "STORE_DEREF"):
            # One instruction may load or store two variables.
            verbs = [word.lower() for word in name.split("_") if word in ("LOAD", "STORE")]
            names = operand if isinstance(operand, tuple) else (operand,)
            yield from (_Step(instruction.offset, *pair) for pair in zip(verbs, names))
        elif name not in _FILLERS:
            yield _Step(instruction.offset, _kind_of(instruction), operand)


def _kind_of(instruction: dis.Instruction) -> str:
    name = instruction.opname
    if name.startswith("CALL") and not name.startswith("CALL_INTRINSIC"):
        return "call"
    if name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
        return "subscript"
    return {"LOAD_GLOBAL": "global", "LOAD_ATTR": "attribute"}.get(name, name)
