"""Keeps what the probe has learned of each dataset, for as long as the dataset stays the same."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from pathlib import PurePath
from typing import Any, Callable, NamedTuple

from . import mappings, probe
from .examples import Learner, Lesson, Track
from .members import members
from .mounts import Mounts
from .report import Unfollowable
from .rules import Rule
from .spy import tensor_layout

torch = sys.modules["torch"]


class _Memory(NamedTuple):
    dataset: Any  # a weak reference, whose callback forgets this
    circumstances: Any
    settings: dict[Any, Any]  # the attributes that the lesson may depend on
    lesson: Lesson


_memories: dict[int, _Memory] = {}  # by id(), since datasets may define equality


def lessons_of(
    datasets: list[Any], mounts: Mounts, start_worker: Callable[[], None]
) -> dict[int, Lesson]:
    """A lesson for each dataset, by id(). One child probes all those that need it."""
    lessons = _of_tensor_datasets(datasets, mounts)
    unknown = {}
    for dataset in datasets:
        name = type(dataset).__name__
        if id(dataset) in lessons:
            continue
        if type(dataset) in (list, tuple, range, dict, str):
            lessons[id(dataset)] = Lesson([], [f"the files of dataset {name} are not known"])
        elif _is_remembered(dataset, mounts):
            lessons[id(dataset)] = _memories[id(dataset)].lesson
        else:
            lessons[id(dataset)] = Lesson([], [f"not every dataset {name} has been probed yet"])
            unknown[id(dataset)] = dataset

    def prepare() -> Callable[[Any], Lesson]:
        learner = Learner(mounts)
        start_worker()
        return learner.learn

    try:
        outcomes = probe.run(prepare, list(unknown.values())) if unknown else []
    except Unfollowable as error:  # the next epoch may fare better
        return {**lessons, **dict.fromkeys(unknown, Lesson([], [str(error)]))}
    for dataset, outcome in zip(unknown.values(), outcomes):
        lesson = Lesson([], [str(outcome)]) if isinstance(outcome, Unfollowable) else outcome
        lessons[id(dataset)] = lesson
        _remember(dataset, mounts, lesson)
    return lessons


def _of_tensor_datasets(datasets: list[Any], mounts: Mounts) -> dict[int, Lesson]:
    """These need no probe: item i is row i of each tensor."""
    stock = [dataset for dataset in datasets if type(dataset) is torch.utils.data.TensorDataset]
    mapped = mappings.under(mounts.points) if stock else []
    lessons = {}
    for dataset in stock:
        layouts = filter(None, (tensor_layout(tensor, mapped) for tensor in dataset.tensors))
        lessons[id(dataset)] = Lesson([Track(each, Rule(each.rows)) for each in layouts], [])
    return lessons


def _is_remembered(dataset: Any, mounts: Mounts) -> bool:
    memory = _memories.get(id(dataset))
    if memory is None or memory.circumstances != _circumstances(dataset, mounts):
        return False
    return not _changed(dataset, memory)


def _remember(dataset: Any, mounts: Mounts, lesson: Lesson) -> None:
    key = id(dataset)
    settings = {name: _mark(value) for name, value in members(dataset).items() if value is not None}
    earlier = _memories.get(key)
    if earlier is not None and earlier.lesson == lesson:
        # What changed made no difference, so it is a counter or the like and will change again.
        steady = earlier.settings.keys() - _changed(dataset, earlier)
        settings = {name: mark for name, mark in settings.items() if name in steady}
    with contextlib.suppress(TypeError):  # its class has __slots__
        reference = weakref.ref(dataset, functools.partial(_memories.pop, key))
        _memories[key] = _Memory(reference, _circumstances(dataset, mounts), settings, lesson)


def _circumstances(dataset: Any, mounts: Mounts) -> Any:
    return len(dataset) if hasattr(type(dataset), "__len__") else None, mounts.points


def _changed(dataset: Any, memory: _Memory) -> set[Any]:
    now = members(dataset)
    return {name for name, mark in memory.settings.items() if _mark(now.get(name)) != mark}


def _mark(value: Any) -> Any:
    """Tells values apart without keeping a file or an array alive."""
    return value if type(value) in (int, str) or isinstance(value, PurePath) else (id(value),)
