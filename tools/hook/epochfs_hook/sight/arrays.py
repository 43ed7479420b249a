"""Finds where the rows of an h5py dataset, a mapped array or a tensor lie, without reading any."""

from __future__ import annotations

import mmap
import operator
import os
import sys
from typing import Any, NamedTuple

from epochfs_hook.mount import mappings
from epochfs_hook.mount.mounts import Mounts

from .layouts import Chunked, Contiguous, strided

torch = sys.modules["torch"]


class Array(NamedTuple):
    path: str
    name: str  # within an HDF5 file
    layout: Contiguous | Chunked | None  # None: there is nothing to read ahead
    drawback: str = ""  # why the layout is not the whole story


class Read(NamedTuple):
    array: Array
    row: int
    rows: int  # up to the last that it touches
    used_bytes: int
    listed: tuple[int, ...] = ()  # the rows, if it names them one by one


def of_hdf5(dataset: Any, mounts: Mounts) -> Array | None:
    """None for one that is on no mount."""
    file = dataset.file
    if file.driver == "core":
        return None
    if file.driver != "sec2":
        return Array("", "", None, f"through h5py's {file.driver} driver")
    # Its name may be a link, or relative to where the script was earlier.
    path = os.readlink(f"/proc/self/fd/{file.id.get_vfd_handle()}")
    if not mounts.locate(path):
        return None
    name = dataset.name or ""
    if not dataset.shape or not dataset.size:
        return Array(path, name, None)
    if dataset.is_virtual or dataset.external:
        return Array(path, name, None, "whose data lies in other files")
    drawback = "whose rows vary in length" if dataset.dtype.hasobject else ""
    rows = dataset.shape[0]
    if dataset.chunks:
        row_bytes = dataset.size // rows * dataset.dtype.itemsize
        filtered = dataset.id.get_create_plist().get_nfilters() > 0 and not drawback
        chunked = Chunked(path, rows, name, dataset.chunks[0], row_bytes, filtered)
        return Array(path, name, chunked, drawback)
    offset, row_bytes = dataset.id.get_offset(), dataset.id.get_storage_size() // rows
    if offset is None or not row_bytes:  # it is in its header, or was never written
        return Array(path, name, None)
    sieve_bytes = file.id.get_access_plist().get_sieve_buf_size()
    layout = Contiguous(path, rows, offset, row_bytes, row_bytes, sieve_bytes)
    return Array(path, name, layout, drawback)


def mapping_of(array: Any, mounts: Mounts) -> mappings.Mapping | None:
    """Of a numpy.memmap on a mount, or any numpy view of one."""
    numpy = sys.modules["numpy"]
    while isinstance(array, numpy.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    if not isinstance(array, numpy.memmap) or array.filename is None:
        return None
    path = os.path.realpath(array.filename)
    start = array.ctypes.data
    mapping = mappings.Mapping(start, start + array.nbytes, path, array.offset)
    return mapping if mounts.locate(path) else None


def of_numpy(array: Any, mounts: Mounts) -> Array | None:
    mapping = mapping_of(array, mounts)
    place = mappings.find([mapping], array.ctypes.data) if mapping else None
    if place is None or not array.ndim or not array.size:
        return None
    return Array(place[0], "", strided(*place, array.shape, array.strides, array.itemsize))


def of_tensor(tensor: Any, mapped: list[mappings.Mapping]) -> Array | None:
    """None unless the tensor is a view of one of these mappings."""
    if not mapped or not may_be_mapped(tensor):
        return None
    place = mappings.find(mapped, tensor.data_ptr())
    if place is None:
        return None
    item_bytes = tensor.element_size()
    strides = [n * item_bytes for n in tensor.stride()]
    return Array(place[0], "", strided(*place, tensor.shape, strides, item_bytes))


def may_be_mapped(value: Any) -> bool:
    if type(value) is not torch.Tensor or value.layout != torch.strided:
        return False
    return bool(value.device.type == "cpu" and value.dim() and value.numel())


def narrows(key: Any) -> bool:
    """Whether indexing a mapped array so makes a view that rows may be taken from later."""
    first = _first_axis(key)
    return isinstance(first, str) or (isinstance(first, slice) and first == slice(None))


def read_of(array: Array, shape: tuple[int, ...], item_bytes: int, key: Any) -> Read | None:
    """None for a key that is not understood, or that the library is about to refuse."""
    numpy = sys.modules["numpy"]
    parts = key if isinstance(key, tuple) else (key,)
    key = tuple(part for part in parts if not isinstance(part, str))
    first, length = _first_axis(key), shape[0]
    try:
        used = numpy.size(numpy.broadcast_to(False, tuple(shape))[key]) * item_bytes
        chosen = numpy.arange(length)[first] if _is_mask(first) else first
        if isinstance(chosen, slice):
            span = range(length)[chosen]
            return Read(array, min(span[0], span[-1]), abs(span[-1] - span[0]) + 1, used)
        rows = tuple(operator.index(row) % length for row in numpy.ravel(chosen).tolist())
        return Read(array, min(rows), max(rows) - min(rows) + 1, used, rows)
    except (IndexError, TypeError, ValueError):
        return None


def _is_mask(first: Any) -> bool:
    return not isinstance(first, slice) and sys.modules["numpy"].asarray(first).dtype == bool


def _first_axis(key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    first = next((part for part in parts if part is not None), ...)
    return slice(None) if first is ... else first
