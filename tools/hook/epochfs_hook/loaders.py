"""Watches DataLoader's iterators. This is all that the hook knows of their private attributes.

No method of torch is wrapped, because a wrapper would show in the script's tracebacks and shift the
place that warnings name. Instead the hook is called from the side, in two ways:

- Iterators set `_num_yielded` to 0 when an epoch begins (after taking the workers' seed and before
  starting them) and add 1 for each batch that they return. A descriptor hears those assignments.
- They draw indices from `_sampler_iter`. That is passed through map(), which has no frame.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any, Callable

from . import report, workers
from .datasets import files_of
from .epoch import Epoch
from .forecast import Forecast
from .mounts import Mounts
from .plans import Plans
from .report import Unfollowable

torch = sys.modules["torch"]

_COUNTER = "_num_yielded"
_FOLLOWER = "_epochfs_follower"
_DEFAULT_PREFETCH_FACTOR = 2


def watch() -> None:
    module = sys.modules.get("torch.utils.data.dataloader")
    base: Any = getattr(module, "_BaseDataLoaderIter", None)
    if base is not None and _COUNTER in base.__next__.__code__.co_names:
        setattr(base, _COUNTER, _Counter())
        workers.watch()
    elif Mounts():
        raise Unfollowable(f"the DataLoader of torch {torch.__version__} is not known")


class _Counter:
    """Without __get__, reading the attribute goes straight to the iterator's dictionary."""

    def __set__(self, iterator: Any, value: int) -> None:
        vars(iterator)[_COUNTER] = value
        try:
            if value == 0:
                _epoch_begins(iterator)
            elif _FOLLOWER in vars(iterator):
                vars(iterator)[_FOLLOWER].batch_returned(iterator)
        except Exception as error:
            report.explain(error)


def _epoch_begins(iterator: Any) -> None:
    state = vars(iterator)
    follower = state.pop(_FOLLOWER, None)
    # A new iterator with workers begins twice: before it starts them, and after.
    if follower is None or not follower.is_unused:
        if follower is not None:
            follower.stop()
        follower = _follow(iterator)
    if follower is not None:
        state[_FOLLOWER] = follower
        follower.begin(iterator)


def _follow(iterator: Any) -> _Follower | None:
    if torch.utils.data.get_worker_info() is not None:
        return None
    mounts = Mounts()
    if not mounts:
        return None
    files = files_of(iterator._dataset, mounts)
    if not files.on_a_mount:
        return None
    plans = Plans()
    epoch = Epoch(Forecast(iterator._index_sampler), files, plans)
    return _Follower(iterator, epoch, plans)


class _Follower:
    """Relays an iterator's events to an Epoch, until it ends or fails.

    It holds no reference to the iterator, whose workers must stop as soon as the script drops it.
    """

    def __init__(self, iterator: Any, epoch: Epoch, plans: Plans) -> None:
        self._epoch: Epoch | None = epoch
        self._plans = plans
        # Also runs at exit. It is given only the plans: a dataset may refer back to the iterator.
        self._close_plans = weakref.finalize(iterator, _close, plans)

    @property
    def is_unused(self) -> bool:
        return self._epoch is not None and self._epoch.batches_drawn == 0

    def begin(self, iterator: Any) -> None:
        # Newer versions of torch set this only after the first beginning.
        factor = getattr(iterator, "_prefetch_factor", None) or _DEFAULT_PREFETCH_FACTOR
        self._relay(Epoch.begin, factor * iterator._num_workers)
        # For each item, map() advances its iterables from left to right and then calls.
        before_each = iter(self._before_draw, True)
        iterator._sampler_iter = map(self._after_draw, before_each, iterator._sampler_iter)

    def batch_returned(self, iterator: Any) -> None:
        if self._epoch is None:
            return
        # The counter leaves out batches that raised. This table holds, by number and in order,
        # the batches that workers have been given and the script has not.
        pending = getattr(iterator, "_task_info", ())
        if not self._relay(Epoch.received, next(iter(pending), self._epoch.batches_drawn)):
            self.stop()

    def stop(self) -> None:
        self._epoch = None
        self._close_plans()

    def _before_draw(self) -> None:
        self._relay(Epoch.before_draw)

    def _after_draw(self, _: object, drawn: Any) -> Any:
        self._relay(Epoch.after_draw, drawn)
        return drawn

    def _relay(self, event: Callable[..., Any], *arguments: Any) -> Any:
        # An event cut short, by Ctrl-C too, leaves the epoch half updated: it is not put back.
        epoch, self._epoch = self._epoch, None
        try:
            if epoch is None or self._plans.inherited:
                return None
            result = event(epoch, *arguments)
        except Exception as error:
            report.explain(error)
            self.stop()
            return None
        self._epoch = epoch
        return result


def _close(plans: Plans) -> None:
    try:
        plans.close()
    except Exception as error:
        report.explain(error)
