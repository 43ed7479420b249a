"""Sees what one sample reads from the mounts, while the loader runs it."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import threading
from typing import Any, Callable, NamedTuple
from urllib.parse import unquote_to_bytes

from epochfs_hook import report
from epochfs_hook.mount import control
from epochfs_hook.mount.mounts import Mounts
from epochfs_hook.report import Unfollowable

from .arrays import Array, Read
from .patches import Patches
from .spy import Spy

# These open a file from C. The mount tells of any others, unless the page cache has the file.
_OPENERS = [
    ("cv2", "imread"),
    ("torchvision.io", "read_file"),
    ("torchvision.io.image", "read_file"),
    ("soundfile", "read"),
]
_CODE = (".py", ".pyc", ".so")
_MAX_FILES = 1024
# A file is read ahead whole if it is this small, or if a sample reads this share of it.
_SMALL_BYTES = 1 << 20
_LEAST_SHARE = 1 / 4


class Example(NamedTuple):
    """What a sample read. The paths are absolute."""

    files: list[str]  # worth fetching whole, in the order of opening
    reads: list[Read]
    parts: list[tuple[str, int, int]]  # of larger files that are no arrays
    arrays: set[Array]
    hidden: bool = False  # only the mount told of some file, and may not another time

    @property
    def is_blank(self) -> bool:
        return not (self.files or self.parts or any(array.path for array in self.arrays))


class Witness:
    """One at a time in a process, since the patches are the whole process's."""

    current: Witness | None = None
    _turn = threading.Lock()
    _is_auditing = False

    def __init__(self, mounts: Mounts, on_news: Callable[[Witness], None]) -> None:
        """on_news() is called before each file is opened and each row is read."""
        self._mounts = mounts
        self._on_news: Callable[[Witness], None] | None = on_news
        self._thread: int | None = None  # None also while the hook itself is at work
        self._patches = Patches()
        self._spy = Spy(mounts, self._patches, self._heard, self._tell)
        self._marks: dict[str, int] = {}
        self._read_bytes = 0
        self.opened: dict[str, None] = {}
        self.reads = self._spy.reads

    def start(self, dataset: Any) -> bool:
        """False if another sample is being watched. The dataset is searched for mapped arrays."""
        if not Witness._turn.acquire(blocking=False):
            return False
        Witness.current = self
        try:
            if not Witness._is_auditing:
                sys.addaudithook(_audit)
                Witness._is_auditing = True
            for module, name in _OPENERS:
                self._patches.precede(sys.modules.get(module), name, self._heard(self._opens))
            self._spy.start(dataset)
            self._marks = {point: _reads(point, 0).get("mark", 0) for point in self._mounts.points}
            self._read_bytes = _bytes_read_by_thread()
            self._thread = threading.get_ident()
        except BaseException:
            self.stop()
            raise
        return True

    def stop(self) -> None:
        # This is in a cycle with its spy, and must not keep the dataset and its open files alive.
        self._thread = self._on_news = None
        if Witness.current is self:
            self._patches.undo()
            Witness.current = None
            Witness._turn.release()

    def example(self) -> Example:
        """Call it after stop(), in the sample's thread."""
        read_bytes = _bytes_read_by_thread() - self._read_bytes
        told = self._told_by_mounts()
        spelled = {os.path.realpath(path): path for path in self.opened}
        arrays = dict.fromkeys([read.array.path for read in self.reads])
        arrays.update(dict.fromkeys(array.path for array in self._spy.arrays if array.path))
        example = Example([], self.reads, [], self._spy.arrays)
        hidden = False
        for real in {**spelled, **arrays, **told}:
            size = _size(real)
            if not size:
                continue
            ranges = told.get(real, [])
            own = [read for read in self.reads if read.array.path == real]
            used = sum(read.used_bytes for read in own)
            if not own:
                used = max(read_bytes if real in spelled else 0, sum(n for _, n in ranges))
            if size <= _SMALL_BYTES or used >= size * _LEAST_SHARE:
                example.files.append(spelled.get(real, real))
                hidden |= real not in spelled and real not in arrays
            elif real not in arrays:
                example.parts.extend((real, offset, length) for offset, length in ranges)
        return example._replace(hidden=hidden)

    def _heard(self, note: Callable[..., None]) -> Callable[..., None]:
        def listen(*arguments: Any, **options: Any) -> None:
            if self._thread != threading.get_ident():
                return
            self._thread = None
            try:
                note(*arguments, **options)
            finally:
                self._thread = threading.get_ident()

        return listen

    def _opens(self, *arguments: Any, **options: Any) -> None:
        name = arguments[0] if arguments else next(iter(options.values()), None)
        if not isinstance(name, (str, bytes, os.PathLike)) or len(self.opened) >= _MAX_FILES:
            return
        path = os.fsdecode(name)
        if "\0" in path or path.endswith(_CODE):
            return
        if not os.path.isabs(path):
            path = os.path.join(os.getcwd(), path)
        if ".." not in path:
            path = os.path.normpath(path)
        if path not in self.opened and self._mounts.locate_link(path):
            self.opened[path] = None
            self._tell()

    def _tell(self) -> None:
        if self._on_news is not None:
            self._on_news(self)

    def _told_by_mounts(self) -> dict[str, list[tuple[int, int]]]:
        told: dict[str, list[tuple[int, int]]] = {}
        for point, mark in self._marks.items():
            for name, offset, length in _reads(point, mark).get("reads", []) if mark else []:
                path = f"{point}/{os.fsdecode(unquote_to_bytes(name))}"
                if length and not path.endswith(_CODE):
                    told.setdefault(path, []).append((offset, length))
        return told


def _audit(event: str, arguments: tuple[Any, ...], kind: type[Witness] = Witness) -> None:
    """It outlives this module's names, which Python clears at exit."""
    if event == "open":
        witness = kind.current
        try:
            if witness is not None and not arguments[2] & (os.O_WRONLY | os.O_DIRECTORY):
                witness._heard(witness._opens)(arguments[0])
        except Exception as error:
            report.explain(error)


def _reads(point: str, mark: int) -> dict[str, Any]:
    try:
        return control.request(point, control.READS, number=mark)
    except Unfollowable:  # a plan for that mount would say so
        return {}


def _size(path: str) -> int:
    """0 for anything but a file."""
    try:
        status = os.stat(path)
    except OSError:
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _bytes_read_by_thread() -> int:
    with contextlib.suppress(OSError, ValueError), open("/proc/thread-self/io", "rb") as file:
        return int(file.readline().partition(b":")[2])
    return 0


def _forked() -> None:
    """The sample goes on in the parent alone."""
    if Witness.current is not None:
        Witness.current.stop()
    Witness._turn = threading.Lock()


os.register_at_fork(after_in_child=_forked)
