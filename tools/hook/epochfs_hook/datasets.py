"""Works out which file a dataset reads for an index, without asking it for the sample.

Each kind of dataset has a subclass of Files, and a line in files_of().
"""

from __future__ import annotations

import bisect
import os
import sys
from typing import Any

from . import report
from .mounts import Mounts
from .report import Unfollowable
from .sequences import integers, pick, plain

torch = sys.modules["torch"]

_PROBED_SAMPLES = 32


class Files:
    """The files behind a dataset. This base stands for one with nothing to read ahead."""

    on_a_mount = False

    def paths(self, indices: list[int]) -> list[str | None]:
        """For each index, the path as the dataset will open it, or None."""
        return [None] * len(indices)


def files_of(dataset: Any, mounts: Mounts) -> Files:
    """Reports the parts of the dataset that cannot be followed, and describes the rest."""
    data = torch.utils.data
    # If the script has not imported torchvision, this is none of its datasets.
    folder = sys.modules.get("torchvision.datasets.folder")
    try:
        if isinstance(dataset, data.IterableDataset):
            raise Unfollowable(f"dataset {type(dataset).__name__} is iterable, and has no sampler")
        if isinstance(dataset, data.Subset):
            return _Subset(dataset, mounts)
        if isinstance(dataset, data.ConcatDataset):
            return _Concatenation(dataset, mounts)
        if folder and isinstance(dataset, folder.DatasetFolder) and "samples" in vars(dataset):
            return _Folder(dataset, mounts)
        if type(dataset) is not data.TensorDataset:
            raise Unfollowable(f"the files of dataset {type(dataset).__name__} are not known")
    except Unfollowable as error:
        report.explain(error)
    return Files()


class _Folder(Files):
    def __init__(self, dataset: Any, mounts: Mounts) -> None:
        self._name = type(dataset).__name__
        self._samples = plain(vars(dataset)["samples"], f"{self._name}.samples")
        size = len(self._samples)
        probes = self._paths(list(range(0, size, size // _PROBED_SAMPLES + 1)))
        self.on_a_mount = any(map(mounts.locate, probes)) or _has_mounted_class(dataset, mounts)
        if not self.on_a_mount and any(_links_to_a_mount(path, mounts) for path in probes):
            raise Unfollowable(
                f"each file of dataset {self._name} is a link (link its class directories instead)"
            )

    def paths(self, indices: list[int]) -> list[str | None]:
        return list(self._paths(indices)) if self.on_a_mount else super().paths(indices)

    def _paths(self, indices: list[int]) -> list[str]:
        try:
            samples = pick(self._samples, indices)
            return [os.fsdecode(s if isinstance(s, (str, os.PathLike)) else s[0]) for s in samples]
        except (LookupError, TypeError):
            raise Unfollowable(
                f"{self._name}.samples does not hold a path for each index"
            ) from None


def _has_mounted_class(dataset: Any, mounts: Mounts) -> bool:
    """A local root may hold a few classes that are links to a mount."""
    root, classes = vars(dataset).get("root"), vars(dataset).get("classes")
    if not isinstance(root, (str, os.PathLike)) or not isinstance(classes, list):
        return False
    directory = os.path.expanduser(root)
    return any(mounts.locate(f"{directory}/{name}/") for name in classes if isinstance(name, str))


def _links_to_a_mount(path: str, mounts: Mounts) -> bool:
    return os.path.islink(path) and mounts.locate(os.path.realpath(path)) is not None


class _Subset(Files):
    def __init__(self, dataset: Any, mounts: Mounts) -> None:
        self._whole = files_of(dataset.dataset, mounts)
        self.on_a_mount = self._whole.on_a_mount
        if self.on_a_mount:
            self._indices = plain(dataset.indices, f"{type(dataset).__name__}.indices")

    def paths(self, indices: list[int]) -> list[str | None]:
        if not self.on_a_mount:
            return super().paths(indices)
        return self._whole.paths(integers(pick(self._indices, indices)))


class _Concatenation(Files):
    def __init__(self, dataset: Any, mounts: Mounts) -> None:
        self._parts = [files_of(part, mounts) for part in dataset.datasets]
        self._starts: list[int] = [0, *dataset.cumulative_sizes]
        self.on_a_mount = any(part.on_a_mount for part in self._parts)

    def paths(self, indices: list[int]) -> list[str | None]:
        # Each part is asked once: (where its paths go in the result, its own indices).
        shares: dict[int, tuple[list[int], list[int]]] = {}
        for slot, index in enumerate(indices):
            if index < 0:
                index += self._starts[-1]
            part = bisect.bisect_right(self._starts, index) - 1
            slots, own = shares.setdefault(part, ([], []))
            slots.append(slot)
            own.append(index - self._starts[part])
        paths = super().paths(indices)
        for part, (slots, own) in shares.items():
            for slot, path in zip(slots, self._parts[part].paths(own)):
                paths[slot] = path
        return paths
