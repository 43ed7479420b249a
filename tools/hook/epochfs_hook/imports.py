"""Waits for torch.utils.data to be imported.

Every Python program under `epochfs run` loads this file, so it imports next to nothing itself.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Sequence

_AWAITED = "torch.utils.data"
_started = False


def wait_for_torch() -> None:
    """The launcher, an installed .pth file and the script may all call this; the first counts."""
    global _started
    if _started:
        return
    _started = True
    if _AWAITED in sys.modules:
        _watch_loaders()
    else:
        # It stays for good: taking it out could make an import in another thread skip a finder.
        sys.meta_path.insert(0, _Finder)


def _watch_loaders() -> None:
    from . import report

    try:
        from . import loaders

        loaders.watch()
    except Exception as error:
        report.explain(error)


class _Finder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _AWAITED:
            return None
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    stand_in: Any = _Loader(spec)
                    spec.loader = stand_in
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        _watch_loaders()
