"""Where the rows of an array lie in its file, and which ranges to name for a sample."""

from __future__ import annotations

import bisect
import sys
from typing import NamedTuple, Sequence, Tuple

Range = Tuple[int, int]  # offset, length

_PAGE_BYTES = 4096
_BLOCK_BYTES = 64 << 10
# A chunk is named again only after this many samples, by when it may have left the page cache.
_REPEAT_SAMPLES = 1024
_MAX_REMEMBERED = 1 << 20


class Contiguous(NamedTuple):
    path: str
    rows: int
    origin: int  # of the lowest byte of row 0
    stride: int
    row_bytes: int  # from a row's lowest byte to its highest
    least_read_bytes: int = 0  # libhdf5 fills its sieve buffer, however little is asked for

    def span_bytes(self, count: int) -> int:
        return (count - 1) * abs(self.stride) + self.row_bytes


class Chunked(NamedTuple):
    """A band is the chunks that hold the same rows."""

    path: str
    rows: int
    name: str
    band_rows: int
    row_bytes: int
    filtered: bool
    # For each stored chunk, sorted by band and offset.
    bands: Sequence[int] = ()
    offsets: Sequence[int] = ()
    lengths: Sequence[int] = ()

    def span_bytes(self, count: int) -> int:
        return count * self.row_bytes


def strided(
    path: str, offset: int, shape: Sequence[int], strides: Sequence[int], item_bytes: int
) -> Contiguous:
    """An array whose first element is at `offset`. Strides are in bytes, and may be negative."""
    reaches = [(size - 1) * stride for size, stride in zip(shape[1:], strides[1:])]
    origin = offset + sum(reach for reach in reaches if reach < 0)
    return Contiguous(path, shape[0], origin, strides[0], sum(map(abs, reaches)) + item_bytes)


class Ranges:
    """Turns samples, each `count` rows of an array, into ranges. It lasts for one plan."""

    def __init__(self, layout: Contiguous | Chunked, count: int) -> None:
        self._layout = layout
        self._count = count
        self._small = layout.span_bytes(count) < _PAGE_BYTES
        self._samples = 0
        self._named_at: dict[int, int] = {}  # by block or band

    def of(self, rows: list[int]) -> list[list[Range]]:
        """For each sample, given by its first row, the ranges that have not just been named."""
        layout = self._layout
        if isinstance(layout, Chunked):
            return [self._chunks(layout, row) for row in rows]
        end = layout.origin + max((layout.rows - 1) * layout.stride, 0) + layout.row_bytes
        below = layout.origin + min((self._count - 1) * layout.stride, 0)
        length = max(layout.span_bytes(self._count), layout.least_read_bytes)
        starts = [max(below + row * layout.stride, 0) for row in rows]
        if not self._small:
            return [[(start, min(length, end - start))] for start in starts]
        lowest = layout.origin + min((layout.rows - 1) * layout.stride, 0)
        return [self._blocks(start, min(start + length, end), lowest, end) for start in starts]

    def _blocks(self, start: int, stop: int, lowest: int, end: int) -> list[Range]:
        ranges = []
        for block in range(start // _BLOCK_BYTES, (stop - 1) // _BLOCK_BYTES + 1):
            if block not in self._named_at:
                self._remember(block)
                offset = max(block * _BLOCK_BYTES, lowest)
                ranges.append((offset, min((block + 1) * _BLOCK_BYTES, end) - offset))
        return ranges

    def _chunks(self, layout: Chunked, row: int) -> list[Range]:
        self._samples += 1
        horizon = sys.maxsize if self._small else _REPEAT_SAMPLES
        ranges: list[Range] = []
        for band in range(row // layout.band_rows, (row + self._count - 1) // layout.band_rows + 1):
            if band in self._named_at and self._samples - self._named_at[band] < horizon:
                continue
            self._remember(band)
            first = bisect.bisect_left(layout.bands, band)
            for chunk in range(first, bisect.bisect_right(layout.bands, band, first)):
                offset, length = layout.offsets[chunk], layout.lengths[chunk]
                if ranges and sum(ranges[-1]) == offset:
                    offset, before = ranges.pop()
                    length += before
                ranges.append((offset, length))
        return ranges

    def _remember(self, piece: int) -> None:
        if len(self._named_at) >= _MAX_REMEMBERED:
            self._named_at.clear()
        self._named_at[piece] = self._samples
