"""Plans one pass over an IterableDataset, from the indices or paths that it goes through."""

from __future__ import annotations

import multiprocessing.util
import os
import sys
import threading
from typing import Any, Callable, Iterator, Sequence

from epochfs_hook import report
from epochfs_hook.learn.datasets import Files, files_of
from epochfs_hook.mount.mounts import Mounts
from epochfs_hook.mount.plans import Entry, Plans
from epochfs_hook.objects.members import members
from epochfs_hook.report import Unfollowable

from .epoch import Epoch
from .forecast import Forecast
from .scout import Source
from .taps import Relay

torch = sys.modules["torch"]

# Samples whose reads are watched: at least, and at most while some have no known files.
_FEWEST_WATCHED = 64
_MOST_WATCHED = 1024

_running = threading.local()  # `files`, of the sample that this thread has begun


def sample_is_over() -> None:
    """Ends the watch, also where no further draw would: its patches must not outlast the sample."""
    files = vars(_running).pop("files", None)
    if files is not None:
        files.watch(None)


class Stream:
    """Lives in the process that reads the samples, for as long as `owner` does."""

    def __init__(
        self, owner: object, dataset: Any, files: Files, draws: Callable[[], Iterator[list[Any]]]
    ) -> None:
        self._files = files
        worker = torch.utils.data.get_worker_info()
        source = Source(lambda: _without_samples(draws), dataset)
        forecast = Forecast(type(dataset).__name__, source, None, wary=False)
        plans = Plans()
        epoch = Epoch(forecast, files, plans, worker.num_workers if worker else 1)
        self._relay = Relay(owner, epoch, plans)
        if worker:  # which will not run atexit's functions
            multiprocessing.util.Finalize(owner, self._relay.close_plans, exitpriority=0)

    @property
    def is_over(self) -> bool:
        return self._relay.epoch is None

    @property
    def is_learning(self) -> bool:
        epoch = self._relay.epoch
        if epoch is None:
            return False
        return epoch.batches_drawn < (_FEWEST_WATCHED if epoch.knows_most_files else _MOST_WATCHED)

    def will_read(self, indices: list[Any]) -> None:
        sample_is_over()
        if len(indices) == 1:
            _running.files = self._files
            self._files.watch(indices[0])

    def has_read(self, indices: list[Any]) -> None:
        """Call it only while the dataset is not drawing."""
        sample_is_over()
        self._relay.send(Epoch.passed, indices)
        epoch = self._relay.epoch
        if epoch is not None and not epoch.reads_a_mount and not self.is_learning:
            self.stop()

    def stop(self) -> None:
        self._relay.stop()
        sample_is_over()


def files_behind(dataset: Any, indices: list[Any], tables: frozenset[str]) -> Files:
    """What such indices stand for. The dataset looks them up in the attributes named `tables`."""
    mounts = Mounts()
    if indices and all(type(index) is int for index in indices):
        return files_of(_indexed_by(dataset, tables), mounts)
    if len(indices) == 1 and isinstance(indices[0], (str, os.PathLike)):
        paths = _Paths(mounts)
        if any(paths.entries(indices)) and os.path.isfile(indices[0]):
            report.note(f"files of {type(dataset).__name__}: the paths that it loops over")
            return paths
    return Files()


def _indexed_by(dataset: Any, tables: frozenset[str]) -> Any:
    """The map-style dataset inside, if the indices go straight to it, or else the dataset."""
    held = members(dataset)
    names = [
        name for name, part in held.items() if issubclass(type(part), torch.utils.data.Dataset)
    ]
    return held[names[0]] if len(names) == 1 and tables <= set(names) else dataset


class _Paths(Files):
    on_a_mount = True

    def __init__(self, mounts: Mounts) -> None:
        self._mounts = mounts

    def entries(self, indices: list[Any]) -> list[Sequence[Entry]]:
        places = (self._mounts.locate(os.fsdecode(path)) for path in indices)
        return [() if place is None else ((*place, 0, 0),) for place in places]


def _without_samples(draws: Callable[[], Iterator[list[Any]]]) -> Iterator[list[Any]]:
    """In the child. What yields the indices is the dataset's own code, so it might read as well."""
    mounts = Mounts()

    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        opens_path = event == "open" and not isinstance(arguments[0], int)
        if opens_path and mounts.locate(os.fsdecode(arguments[0])):
            raise Unfollowable("it reads samples")

    sys.addaudithook(refuse)
    return draws()
