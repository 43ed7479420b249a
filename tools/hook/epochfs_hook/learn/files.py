"""What every kind of dataset tells the rest of the hook."""

from __future__ import annotations

from typing import Any, Sequence

from epochfs_hook.mount.plans import Entry


class Files:
    """The files behind a dataset. This base stands for one with nothing to read ahead."""

    on_a_mount = False  # true also while that is not yet known

    def entries(self, indices: list[Any]) -> list[Sequence[Entry]]:
        """For each index in turn, what a plan should gain. That depends on the earlier ones."""
        return [()] * len(indices)

    def start_over(self) -> None:
        """Forgets the earlier indices, for a new plan."""

    def refresh(self) -> bool:
        """Takes in what has been learned since. True if entries() now says something else."""
        return False

    def watch(self, index: Any) -> None:
        """What this thread reads until the next call belongs to this index. None ends that."""

    def route(self, index: Any) -> tuple[Files, Any]:
        """The part that holds an index, and the index within it."""
        return self, index
