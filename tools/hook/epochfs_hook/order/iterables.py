"""Finds where an IterableDataset draws its indices, in the process that runs it.

The loader's sampler says nothing of such a dataset. The indices are taken from the innermost
dataset's own loop, after any sharding among workers: from the loop's variable while its generator
is suspended, or from an iterator in an attribute that it calls next() on.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import weakref
from types import FrameType
from typing import Any, Callable, Iterator

from epochfs_hook import report
from epochfs_hook.mount.mounts import Mounts
from epochfs_hook.objects.members import members

from .indices import indices_in
from .loops import Loop, attribute_advanced_in, iterator_of, loop_at, loops_in
from .streams import Stream, files_behind, sample_is_over
from .taps import Tap, items_of, tap

torch = sys.modules["torch"]

_MAX_NESTING = 16
_patched: weakref.WeakSet[type] = weakref.WeakSet()


def watch() -> None:
    sys.modules["torch.utils.data._utils.fetch"]._IterableDatasetFetcher.dataset = _Arrival()


class _Arrival:
    """Hears of a fetcher's dataset just before the fetcher calls iter() on it."""

    def __set__(self, fetcher: Any, dataset: Any) -> None:
        vars(fetcher)["dataset"] = dataset
        try:
            if Mounts():
                for innermost in _innermost(dataset, _MAX_NESTING):
                    _patch(type(innermost))
        except Exception as error:
            report.explain(error)


def _innermost(dataset: Any, depth: int) -> list[Any]:
    data = torch.utils.data
    if not depth or isinstance(dataset, data.IterDataPipe):
        return []
    parts = [
        part
        for value in members(dataset).values()
        for part in (members(value).values() if type(value) in (list, tuple) else [value])
        if issubclass(type(part), data.IterableDataset) and part is not dataset
    ]
    return (
        [found for part in parts for found in _innermost(part, depth - 1)] if parts else [dataset]
    )


def _patch(kind: Any) -> None:
    """A wrapper calls __iter__ on the dataset inside at a time of its own, and keeps the result."""
    original = inspect.getattr_static(kind, "__iter__", None)
    if kind in _patched or not hasattr(type(original), "__get__"):
        return

    @functools.wraps(kind.__iter__)
    def iterate(dataset: Any, *arguments: Any, **options: Any) -> Any:
        iterator = original.__get__(dataset, type(dataset))(*arguments, **options)
        try:
            if type(dataset) is kind:  # rather than through super()
                return _follow(dataset, iterator)
        except Exception as error:
            report.explain(error)
        return iterator

    kind.__iter__ = iterate
    _patched.add(kind)


def _follow(dataset: Any, iterator: Any) -> Any:
    if inspect.isgenerator(iterator):
        name = attribute_advanced_in(iterator.gi_code)
        if name is None:
            return _LoopFollower(dataset, iterator).tapped()
        return tap(iterator, functools.partial(_tap_attribute, dataset, name), lambda _, item: item)
    code = getattr(getattr(type(iterator), "__next__", None), "__code__", None)
    name = attribute_advanced_in(code) if code and iterator is dataset else None
    if name is None:
        _note_unknown(dataset)
    else:
        _tap_attribute(dataset, name)
    return iterator


def _note_unknown(dataset: Any) -> None:
    report.note(f"order of {type(dataset).__name__}: not known, as it has no loop over indices")


def _tap_attribute(dataset: Any, name: str) -> None:
    try:
        iterator = members(dataset).get(name)
        # Another kind of iterator may have an __iter__ or attributes that a tap would not match.
        stock = type(iterator).__module__ in ("builtins", "itertools")
        if stock and hasattr(iterator, "__next__"):
            vars(dataset)[name] = _AttributeFollower(dataset, iterator).tapped()
    except Exception as error:
        report.explain(error)


class _Follower:
    """Listens to an iterator. It starts a Stream at the first index, which shows its kind."""

    def __init__(self, dataset: Any, iterator: Any) -> None:
        self._dataset = dataset
        self._iterator = iterator
        self._stream: Stream | None = None
        self._is_over = False

    def tapped(self) -> Tap:
        tapped = tap(self._iterator, functools.partial(self._safely, self._before), self._pass_on)
        self._tap = weakref.ref(tapped)
        return tapped

    def _before(self) -> None:
        raise NotImplementedError

    def _after(self, item: Any) -> None:
        raise NotImplementedError

    def _draws(self) -> Iterator[list[Any]]:
        raise NotImplementedError

    def _pass_on(self, _: object, item: Any) -> Any:
        self._safely(self._after, item)
        return item

    def _safely(self, event: Callable[..., None], *arguments: Any) -> None:
        if self._is_over:
            return
        self._is_over = True  # and stays so if the event is cut short
        try:
            try:
                event(*arguments)
                self._is_over = self._stream is not None and self._stream.is_over
            finally:
                if self._is_over and self._stream is not None:
                    self._stream.stop()
        except Exception as error:
            report.explain(error)

    def _stream_for(self, indices: list[Any], tables: frozenset[str]) -> Stream:
        if self._stream is None:
            files = files_behind(self._dataset, indices, tables)
            # A cycle through the stream would keep its child alive.
            draws = functools.partial(type(self)._draws, weakref.proxy(self))
            self._stream = Stream(self._tap(), self._dataset, files, draws)
        return self._stream


class _AttributeFollower(_Follower):
    """Listens to the iterator of indices. Each has been read by the time that the next is drawn."""

    _last: list[Any] | None = None

    def _before(self) -> None:
        if self._stream is not None and self._last is not None:
            last, self._last = self._last, None
            self._stream.has_read(last)

    def _after(self, item: Any) -> None:
        self._last = indices_in(item, batched=False)
        self._stream_for(self._last, frozenset()).will_read(self._last)

    def _draws(self) -> Iterator[list[Any]]:
        return (indices_in(item, batched=False) for item in items_of(self._iterator))


class _LoopFollower(_Follower):
    """Listens to the generator of samples."""

    _watched: Any = None
    _count: int | None = None
    _stride = 1  # of a loop that skips items by their number

    def _running(self) -> Any:
        generator = self._iterator
        while inspect.isgenerator(generator.gi_yieldfrom):
            generator = generator.gi_yieldfrom
        return generator

    def _loop_of(self, generator: Any) -> Loop | None:
        if generator.gi_yieldfrom is not None:
            return None
        return loop_at(generator.gi_code, generator.gi_frame.f_lasti)

    def _before(self) -> None:
        # To learn what an index reads, it must be known before the sample runs. Only a trace shows
        # that, and a debugger's comes first.
        if (self._stream is None or self._stream.is_learning) and sys.gettrace() is None:
            frame = self._running().gi_frame
            if frame is not None and loops_in(frame.f_code):
                frame.f_trace_opcodes = True
                sys.settrace(lambda called, *_: self._trace if called is frame else None)

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "return":  # a yield or an exception, too
            sys.settrace(None)
            frame.f_trace, frame.f_trace_opcodes = None, False
            self._safely(sample_is_over)
        elif event == "opcode":
            self._safely(self._step, frame)

    def _step(self, frame: FrameType) -> None:
        loop = loop_at(frame.f_code, frame.f_lasti)
        if loop is None or frame.f_lasti not in loop.work:
            return
        value = frame.f_locals.get(loop.variable, self._watched)
        if value is not self._watched:
            self._watched = value
            indices = indices_in(value, batched=False)
            self._stream_for(indices, loop.tables).will_read(indices)

    def _after(self, item: Any) -> None:
        generator = self._running()
        loop = self._loop_of(generator)
        if loop is None:
            if self._stream is None:
                _note_unknown(self._dataset)
                self._stream_for([], frozenset()).stop()
            return
        variables = generator.gi_frame.f_locals
        indices = indices_in(variables.get(loop.variable), batched=False)
        stream = self._stream_for(indices, loop.tables)
        count = variables.get(loop.counter)
        if type(count) is int:
            earlier, self._count = self._count, count
            if earlier is None:
                return
            if count > earlier:
                self._stride = count - earlier
        stream.has_read(indices)

    def _draws(self) -> Iterator[list[Any]]:
        generator = self._running()
        loop = self._loop_of(generator)
        assert loop is not None  # or the stream would not have heard of an index
        items = items_of(iterator_of(generator, loop))
        for item in itertools.islice(items, self._stride - 1, None, self._stride):
            yield indices_in(item if loop.slot is None else item[loop.slot], batched=False)
