"""Notes which rows of HDF5 datasets and mapped arrays a sample is about to read."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

from epochfs_hook.mount import mappings
from epochfs_hook.mount.mounts import Mounts
from epochfs_hook.objects.members import follow, members, walk

from . import arrays
from .arrays import Array, Read
from .layouts import Contiguous
from .patches import Patches, Preceded

torch = sys.modules["torch"]

_MAX_READS = 1024

Listener = Callable[[Callable[..., None]], Callable[..., None]]


class Spy:
    """Lasts for one sample. `heard` wraps what may run only in that sample's thread."""

    def __init__(
        self, mounts: Mounts, patches: Patches, heard: Listener, on_read: Callable[[], None]
    ) -> None:
        self.reads: list[Read] = []
        self.arrays: set[Array] = set()  # also those that were not indexed by row
        self._mounts, self._patches, self._heard, self._on_read = mounts, patches, heard, on_read
        self._tensors: list[mappings.Mapping] = []

    def start(self, dataset: Any) -> None:
        numpy, h5py = sys.modules.get("numpy"), sys.modules.get("h5py")
        if numpy is None:
            return
        notes: list[tuple[Any, str, Callable[..., None]]] = [
            (numpy.memmap, "__getitem__", self._numpy_read),
            (torch, "from_numpy", self._tensor_made),
            (getattr(h5py, "Dataset", None), "__getitem__", self._hdf5_read),
            (getattr(h5py, "Dataset", None), "read_direct", self._hdf5_direct_read),
        ]
        for owner, name, note in notes:
            self._patches.precede(owner, name, self._heard(note))
        held = list(walk(dataset))
        for route, value in held:
            if type(value) is numpy.ndarray and arrays.mapping_of(value, self._mounts):
                self._expose(follow(dataset, route[:-1]), route[-1], value)
        tensors = [value for _, value in held if arrays.may_be_mapped(value)]
        mapped = mappings.under(self._mounts.points) if tensors else []
        if any(arrays.of_tensor(tensor, mapped) for tensor in tensors):
            self._watch_tensors(mapped)

    def _hdf5_read(self, dataset: Any, args: Any = (), *_: Any, **__: Any) -> None:
        array = arrays.of_hdf5(dataset, self._mounts) if dataset else None
        if array is not None:
            self._note(array, dataset.shape, dataset.dtype.itemsize, args)

    def _hdf5_direct_read(
        self, dataset: Any, dest: Any = None, source_sel: Any = None, *_: Any, **__: Any
    ) -> None:
        self._hdf5_read(dataset, () if source_sel is None else source_sel)

    def _numpy_read(self, array: Any, index: Any) -> None:
        self._mapped_read(arrays.of_numpy(array, self._mounts), array.shape, array.itemsize, index)

    def _tensor_read(self, tensor: Any, key: Any) -> None:
        array = arrays.of_tensor(tensor, self._tensors)
        if array is not None:
            self._mapped_read(array, tensor.shape, tensor.element_size(), key)

    def _mapped_read(self, array: Array | None, shape: Any, item_bytes: int, key: Any) -> None:
        if array is not None and not self._was_read(array):
            self.arrays.add(array)
            if not arrays.narrows(key):
                self._note(array, shape, item_bytes, key)

    def _was_read(self, array: Array) -> bool:
        """Whether this is a part of what the sample has taken already, as in a[row][0]."""
        low, high = _extent(array.layout, 0, array.layout.rows if array.layout else 0)
        for read in self.reads:
            start, stop = _extent(read.array.layout, read.row, read.rows)
            if (
                read.array.path == array.path
                and read.array != array
                and start <= low < high <= stop
            ):
                return True
        return False

    def _note(self, array: Array, shape: Any, item_bytes: int, key: Any) -> None:
        self.arrays.add(array)
        if array.layout is not None and len(self.reads) < _MAX_READS:
            read = arrays.read_of(array, shape, item_bytes, key)
            if read is not None:
                self.reads.append(read)
                self._on_read()

    def _tensor_made(self, array: Any = None, *_: Any, **__: Any) -> None:
        found = arrays.of_numpy(array, self._mounts)
        mapping = arrays.mapping_of(array, self._mounts)
        if found and mapping and not self._was_read(found):
            self._watch_tensors([mapping])

    def _watch_tensors(self, mapped: list[mappings.Mapping]) -> None:
        """Only where one is mapped: most transforms index tensors, and are best left alone."""
        if not self._tensors:
            self._patches.precede(torch.Tensor, "__getitem__", self._heard(self._tensor_read))
        self._tensors += mapped

    def _expose(self, holder: Any, key: Any, array: Any) -> None:
        """numpy.asarray() of a memmap is a plain array, whose indexing cannot be patched."""
        container = holder if type(holder) is list else members(holder)
        if not isinstance(holder, tuple):
            self._patches.swap(container, key, _stand_in(array, self._heard(self._numpy_read)))


def _extent(layout: Any, row: int, rows: int) -> tuple[int, int]:
    if not isinstance(layout, Contiguous):
        return 0, 0
    start = layout.origin + min(row * layout.stride, (row + rows - 1) * layout.stride)
    return start, start + layout.span_bytes(rows)


def _stand_in(array: Any, note: Callable[..., None]) -> Any:
    """A view that hands all its work to the array, so that whatever comes of it is plain.

    numpy makes further arrays of its class, as in zeros_like(). Those work on their own data.
    """
    ndarray: Any = type(array)

    def plain(value: Any) -> Any:
        if value is view:
            return array
        return ndarray.view(value, ndarray) if type(value) is kind else value

    def indexer(value: Any) -> Any:
        real = plain(value).__getitem__
        return Preceded(real, functools.partial(note, array)) if value is view else real

    def assign(value: Any, name: str, content: Any) -> None:
        ndarray.__setattr__(value, name, content)
        if value is view:
            setattr(array, name, content)

    def ufunc(_: Any, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        for name, value in options.items():
            options[name] = tuple(map(plain, value)) if name == "out" else plain(value)
        return getattr(function, method)(*map(plain, inputs), **options)

    methods = {
        "__module__": ndarray.__module__,  # by which torch knows what to turn into a tensor
        "__getitem__": property(indexer),
        "__getattribute__": lambda value, name: getattr(plain(value), name),
        "__setattr__": assign,
        "__repr__": lambda value: repr(plain(value)),
        "__array_ufunc__": ufunc,
    }
    view, kind = None, type("ndarray", (ndarray,), methods)
    view = array.view(kind)
    return view
