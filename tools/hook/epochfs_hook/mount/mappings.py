"""Finds the file behind an address in this process's memory."""

from __future__ import annotations

import os
from typing import NamedTuple


class Mapping(NamedTuple):
    start: int
    stop: int
    path: str
    offset: int  # in the file, of `start`


def containing(text: bytes) -> list[Mapping]:
    """The mappings whose line in /proc/self/maps holds this text. The list takes about 2 ms."""
    with open("/proc/self/maps", "rb") as file:
        return [_parse(line) for line in file.read().split(b"\n") if text in line]


def under(directories: list[str]) -> list[Mapping]:
    """The mappings of files in any of these directories."""
    prefixes = tuple(directory + "/" for directory in directories)
    common = os.fsencode(os.path.commonprefix(prefixes)).replace(b"\n", rb"\012")
    return [mapping for mapping in containing(common) if mapping.path.startswith(prefixes)]


def find(mappings: list[Mapping], address: int) -> tuple[str, int] | None:
    """The file, and the offset in it."""
    for mapping in mappings:
        if mapping.start <= address < mapping.stop:
            return mapping.path, mapping.offset + address - mapping.start
    return None


def _parse(line: bytes) -> Mapping:
    addresses, _, offset, _, _, *path = line.split(None, 5)
    start, stop = (int(address, 16) for address in addresses.split(b"-"))
    name = os.fsdecode(b"".join(path).replace(rb"\012", b"\n"))
    return Mapping(start, stop, name, int(offset, 16))
