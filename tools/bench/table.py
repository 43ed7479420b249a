"""Aligned text tables."""

from __future__ import annotations

from typing import Sequence


def format_table(rows: Sequence[Sequence[str]], alignment: str) -> str:
    """`alignment` has a < or a > for each column. A row of one cell is a heading, of any width."""
    columns = zip(*(row for row in rows if len(row) > 1))
    widths = [max(map(len, column)) for column in columns]

    def line(row: Sequence[str]) -> str:
        if len(row) == 1:
            return row[0]
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths))
        return "  ".join(cells).rstrip()

    return "\n".join(map(line, rows))
