"""What is known of each dataset."""

from __future__ import annotations

import sys
from typing import Any

from . import mappings
from .examples import Lesson, Track
from .mounts import Mounts
from .rules import Rule
from .spy import tensor_layout

torch = sys.modules["torch"]


def lessons_of(datasets: list[Any], mounts: Mounts) -> dict[int, Lesson]:
    lessons = _of_tensor_datasets(datasets, mounts)
    for dataset in datasets:
        cause = f"the files of dataset {type(dataset).__name__} are not known"
        lessons.setdefault(id(dataset), Lesson([], [cause]))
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
