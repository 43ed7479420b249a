"""Notes which rows of HDF5 datasets and mapped arrays are read, and gives zeros in their place.

A real read of a cold chunk would take long. This patches h5py, numpy and torch for good, so it is
only for the probe's child.
"""

from __future__ import annotations

import contextlib
import operator
import os
import sys
from typing import Any, NamedTuple

from . import mappings
from .layouts import Chunked, Contiguous, strided
from .members import follow, members, walk
from .mounts import Mounts

torch = sys.modules["torch"]


class Array(NamedTuple):
    layout: Contiguous | Chunked | None  # None: there is nothing to read ahead
    drawback: str = ""  # why the layout is not the whole story


class Read(NamedTuple):
    array: Array
    row: int
    rows: int
    used_bytes: int


class _Enough(BaseException):
    """Ends a sample after its last read. `except Exception` in the script does not catch it."""


class Spy:
    def __init__(self, mounts: Mounts) -> None:
        self._mounts = mounts
        self._mappings = mappings.under(mounts.points)
        self._memmaps: list[Any] = []  # kept, so that their addresses are not used again
        self._reads: list[Read] = []
        self._most_reads = 0
        self._setting_up = True
        self.sightings = 0  # of arrays, wherever they are
        self.mounted_sightings = 0
        self._numpy: Any = sys.modules.get("numpy")
        if self._numpy is not None:
            self._patch_memmap(self._numpy.memmap)
            self._patch_tensor(torch.Tensor)
        if "h5py" in sys.modules:
            self._patch_h5py(sys.modules["h5py"].Dataset)

    def watch(
        self, dataset: Any, index: int, first: bool, most_reads: int
    ) -> tuple[list[Read], BaseException | None]:
        """A sample's reads on mounts, and what it raised: zeros are not always fit to decode."""
        reads: list[Read] = []
        self._reads, self._most_reads, self._setting_up = reads, most_reads, first
        try:
            with contextlib.suppress(_Enough):
                dataset[index]
        except BaseException as error:
            return reads, error
        finally:
            self._reads, self._most_reads = [], 0
        return reads, None

    def _note(self, array: Array, length: int, key: Any, used_bytes: int) -> None:
        self.sightings += 1
        if not (array.layout or array.drawback):
            return
        self.mounted_sightings += 1
        # A bare `except` may catch the exception and try again. That attempt is left to finish.
        if len(self._reads) < self._most_reads:
            self._reads.append(Read(array, *_rows_of(key, length), used_bytes))
            if len(self._reads) == self._most_reads:
                raise _Enough

    def _zeros(self, shape: tuple[int, ...], dtype: Any, key: Any) -> Any:
        numpy = self._numpy
        element = numpy.zeros((), dtype)  # a type may itself be an array
        everything = numpy.broadcast_to(element, shape + element.shape)
        selected = everything[key]
        if not isinstance(selected, numpy.ndarray):
            return b"" if dtype.hasobject and not dtype.names else selected
        return numpy.zeros(selected.shape, selected.dtype)

    def _patch_h5py(self, kind: Any) -> None:
        def getitem(dataset: Any, key: Any, new_dtype: Any = None) -> Any:
            parts = key if isinstance(key, tuple) else (key,)
            names = [part for part in parts if isinstance(part, str)]
            key = tuple(part for part in parts if not isinstance(part, str))
            dtype = dataset.dtype if new_dtype is None else self._numpy.dtype(new_dtype)
            zeros = self._zeros(dataset.shape, dtype, key)
            if dataset.shape:
                used_bytes = getattr(zeros, "nbytes", 0)
                self._note(self._hdf5_array(dataset), dataset.shape[0], key, used_bytes)
            return zeros[names[0] if len(names) == 1 else names] if names else zeros

        def read_direct(
            dataset: Any, dest: Any, source_sel: Any = None, dest_sel: Any = None
        ) -> None:
            getitem(dataset, () if source_sel is None else source_sel)

        kind.__getitem__, kind.read_direct = getitem, read_direct

    def _hdf5_array(self, dataset: Any) -> Array:
        file = dataset.file
        if file.driver != "sec2":
            in_memory = file.driver == "core"
            return Array(None, "" if in_memory else f"through h5py's {file.driver} driver")
        # Its name may be a link, or relative to where the script was earlier.
        path = os.readlink(f"/proc/self/fd/{file.id.get_vfd_handle()}")
        if not dataset.size or not self._mounts.locate(path):
            return Array(None)
        if dataset.is_virtual or dataset.external:
            return Array(None, "whose data lies in other files")
        drawback = "whose rows vary in length" if dataset.dtype.hasobject else ""
        rows = dataset.shape[0]
        if dataset.chunks:
            row_bytes = dataset.size // rows * dataset.dtype.itemsize
            filtered = dataset.id.get_create_plist().get_nfilters() > 0 and not drawback
            layout = Chunked(path, rows, dataset.name, dataset.chunks[0], row_bytes, filtered)
            return Array(layout, drawback)
        offset, row_bytes = dataset.id.get_offset(), dataset.id.get_storage_size() // rows
        if offset is None or not row_bytes:  # it is in its header, or was never written
            return Array(None)
        sieve_bytes = file.id.get_access_plist().get_sieve_buf_size()
        return Array(Contiguous(path, rows, offset, row_bytes, row_bytes, sieve_bytes), drawback)

    def _patch_memmap(self, kind: Any) -> None:
        real_new, real_getitem = kind.__new__, kind.__getitem__

        def new(*arguments: Any, **options: Any) -> Any:
            array = real_new(*arguments, **options)
            self.sightings += 1
            path = os.path.realpath(array.filename or "/")
            if self._mounts.locate(path):
                self.mounted_sightings += 1
                start = array.ctypes.data
                self._memmaps.append(array)
                self._mappings.append(
                    mappings.Mapping(start, start + array.nbytes, path, array.offset)
                )
            return array

        def getitem(array: Any, key: Any) -> Any:
            place = mappings.find(self._mappings, array.ctypes.data)
            self.sightings += 1
            self.mounted_sightings += place is not None
            if place is None or not array.ndim or self._narrows(key):
                return real_getitem(array, key)
            zeros = self._zeros(array.shape, array.dtype, key)
            layout = strided(*place, array.shape, array.strides, array.itemsize)
            self._note(Array(layout), len(array), key, zeros.nbytes)
            return zeros

        kind.__new__, kind.__getitem__ = staticmethod(new), getitem

    def _patch_tensor(self, kind: Any) -> None:
        real_getitem = kind.__getitem__

        def getitem(tensor: Any, key: Any) -> Any:
            layout = tensor_layout(tensor, self._mappings)
            if layout is None or self._narrows(key):
                return real_getitem(tensor, key)
            zeros = real_getitem(tensor.new_zeros(()).expand(tensor.shape), key).clone()
            self._note(Array(layout), len(tensor), key, zeros.numel() * zeros.element_size())
            return zeros

        kind.__getitem__ = getitem

    def _narrows(self, key: Any) -> bool:
        """Whether this makes a view of a mapped array that rows will be taken from later."""
        first = _first_axis(key)
        if isinstance(first, str) or (isinstance(first, slice) and first == slice(None)):
            return True
        return self._setting_up and isinstance(first, slice)

    def expose_views(self, dataset: Any) -> None:
        """numpy.asarray() of a memmap is a plain array, whose indexing cannot be patched."""
        if self._numpy is None or not self._mappings:
            return
        for route, value in walk(dataset):
            if type(value) is self._numpy.ndarray and mappings.find(
                self._mappings, value.ctypes.data
            ):
                holder = follow(dataset, route[:-1])
                place = holder if type(holder) is list else members(holder)
                place[route[-1]] = value.view(self._numpy.memmap)


def tensor_layout(tensor: Any, mapped: list[mappings.Mapping]) -> Contiguous | None:
    """None unless the tensor is a view of one of these mappings."""
    if not mapped or type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
        return None
    place = mappings.find(mapped, tensor.data_ptr())
    if place is None or not tensor.dim() or not tensor.numel():
        return None
    item_bytes = tensor.element_size()
    return strided(*place, tensor.shape, [n * item_bytes for n in tensor.stride()], item_bytes)


def _first_axis(key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    first = next((part for part in parts if part is not None), ...)
    return slice(None) if first is ... else first


def _rows_of(key: Any, length: int) -> tuple[int, int]:
    """The first row that a selection touches, and how many there are up to its last."""
    first = _first_axis(key)
    if isinstance(first, slice):
        chosen = range(length)[first]
        rows = [chosen[0], chosen[-1]] if chosen else [0]
    else:
        listed = first.tolist() if hasattr(first, "tolist") else first
        try:
            rows = [operator.index(listed) % length]
        except TypeError:
            rows = [row % length for row in listed if type(row) is not bool] or [0, length - 1]
    return min(rows), max(rows) - min(rows) + 1
