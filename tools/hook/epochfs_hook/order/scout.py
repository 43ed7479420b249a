"""Foretells any sampler's indices: a forked child runs ahead on its copy of the live iterator."""

from __future__ import annotations

import contextlib
import functools
import pickle
import sys
from collections import deque
from typing import Any, Callable, Iterator, NamedTuple, NoReturn

from epochfs_hook.objects.members import walk
from epochfs_hook.report import Unfollowable

from .child import Child
from .indices import same

torch = sys.modules["torch"]

_STRETCH_INDICES = 64
# A child that has not caught up after this many is stuck, or too slow to be of use.
_MAX_OWED = 16384


class Source(NamedTuple):
    # Called in the child. Yields the indices of each draw that the real iterator has yet to make.
    draws: Callable[[], Iterator[list[Any]]]
    dataset: Any  # whose samples the child must not ask for


class _Stretch(NamedTuple):
    indices: list[Any]
    used_global_generator: bool
    is_last: bool


class Trust:
    """Whether the script leaves the global generators to the sampler, as far as has been seen.

    If it does not, whatever the child draws from them is wrong. So such draws are held back until
    a few have come true. The first may do so only because no training step has run yet.
    """

    _NEEDED = 3

    def __init__(self, wary: bool) -> None:
        self._wary = wary
        self.confirmations = 0

    def __bool__(self) -> bool:
        return not self._wary or self.confirmations >= self._NEEDED


class Scout:
    """One child. Make it only between draws. Positions count from then."""

    def __init__(self, source: Source, trust: Trust) -> None:
        self._trust = trust
        self._child: Child | None = Child(functools.partial(_explore, source))
        self._coming: list[Any] = []  # foretold and not yet drawn
        self._owed: list[Any] = []  # drawn and not yet foretold
        self._doubtful: deque[range] = deque()  # stretches that used a global generator
        self._settled = 0  # the position at which both lists begin
        self._is_complete = False
        self.is_wrong = False
        self.failure: str | None = None

    @property
    def ended(self) -> bool:
        self._listen(1)
        return self._is_complete and not self._coming and not self.is_wrong

    @property
    def is_spent(self) -> bool:
        """Whether a new child would know more."""
        return self.is_wrong or (self.failure is not None and not self._coming)

    def ahead(self, start: int, stop: int) -> list[Any]:
        """A slice of the indices not yet drawn, as far as the child has come."""
        self._listen(stop)
        if self._doubtful and not self._trust:
            stop = min(stop, max(self._doubtful[0].start - self._settled, 0))
        return self._coming[start:stop]

    def confirm(self, batch: list[Any]) -> bool:
        """Takes what the sampler has yielded. False means that what was foretold is void."""
        self._owed += batch
        self._settle()
        self._listen(0)
        if len(self._owed) > _MAX_OWED:
            self.failure = "it is slow or stuck in a child"
        return not self.is_wrong

    def _listen(self, count: int) -> None:
        while self._child is not None and (self._owed or len(self._coming) < count):
            try:
                stretch: _Stretch | None = self._child.receive()
            except Unfollowable as error:
                self.failure, self._child = str(error), None
                return
            if stretch is None:
                return
            start = self._settled + len(self._coming)
            if stretch.used_global_generator and stretch.indices:
                self._doubtful.append(range(start, start + len(stretch.indices)))
            self._coming += stretch.indices
            if stretch.is_last:
                self._is_complete, self._child = True, None
            self._settle()

    def _settle(self) -> None:
        count = min(len(self._owed), len(self._coming))
        overrun = self._is_complete and len(self._owed) > count
        if overrun or not same(self._owed[:count], self._coming[:count]):
            self.is_wrong, self._child = True, None
            self._trust.confirmations = 0
            self._coming.clear()
            return
        del self._owed[:count], self._coming[:count]
        self._settled += count
        while self._doubtful and self._doubtful[0].stop <= self._settled:
            self._doubtful.popleft()
            self._trust.confirmations += 1


def _explore(source: Source) -> Iterator[_Stretch]:
    _forbid_samples(source.dataset)
    indices: list[Any] = []
    states = _global_states()
    for drawn in source.draws():
        indices += drawn
        if len(indices) >= _STRETCH_INDICES:
            earlier, states = states, _global_states()
            yield _Stretch(indices, states != earlier, False)
            indices = []
    yield _Stretch(indices, _global_states() != states, True)


def _global_states() -> list[Any]:
    numpy_random = sys.modules.get("numpy.random")
    return [
        sys.modules["random"].getstate(),
        torch.get_rng_state().tolist(),
        numpy_random and pickle.dumps(numpy_random.get_state()),
    ]


def _forbid_samples(dataset: Any) -> None:
    """Some samplers look at samples, for their labels or sizes. The child ends there instead."""
    data = torch.utils.data

    def refuse(*_: Any) -> NoReturn:
        raise Unfollowable("it reads samples")

    # torch's wrappers also take objects that are of no class of its own.
    held = {
        type(part)
        for route, part in walk(dataset)
        if issubclass(type(part), data.Dataset)
        or route[-1] == "dataset"
        or route[-2:-1] == ("datasets",)
    }
    for kind in held | {type(dataset)}:
        for name in ("__getitem__", "__getitems__"):
            if hasattr(kind, name):
                with contextlib.suppress(TypeError):  # a built-in type has no code of the script's
                    setattr(kind, name, refuse)
