"""Records pickled one after another into a buffer, as mmengine and detectron2 keep them."""

from __future__ import annotations

import io
import pathlib
import pickle
from typing import Any

from .sequences import loaded

# The attributes that hold the buffer, and where in it each record ends.
_SHAPES = (("data_bytes", "data_address"), ("_lst", "_addr"))
_MAX_RECORD_BYTES = 4 << 20


class _Inert:
    """Stands for any class or function that a record names, so that none of them runs."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    __call__ = __setitem__ = __setstate__ = append = extend = __init__


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "pathlib" and name.endswith("PosixPath"):
            return pathlib.PurePosixPath
        return dict if (module, name) == ("collections", "OrderedDict") else _Inert


class Pickled:
    def __init__(self, buffer: Any, ends: Any) -> None:
        self._buffer, self._ends = buffer, ends

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, position: int) -> Any:
        start, end = self._ends[position - 1] if position else 0, self._ends[position]
        if end - start > _MAX_RECORD_BYTES:
            return None
        return _Unpickler(io.BytesIO(self._buffer[start:end])).load()


def pickled_in(held: dict[str, Any]) -> Pickled | None:
    """The records among an object's attributes, if it has such."""
    for names in _SHAPES:
        if names[0] in held:
            buffer, ends = (_vector(held.get(name)) for name in names)
            if buffer is not None and ends is not None and buffer.itemsize == 1:
                return Pickled(buffer, ends)
    return None


def _vector(value: Any) -> Any:
    if type(value) in loaded("torch", "Tensor") and value.device.type == "cpu":
        value = value.detach().numpy()
    is_vector = type(value) in loaded("numpy", "ndarray") and value.ndim == 1
    return value if is_vector and value.dtype.kind in "iu" else None
