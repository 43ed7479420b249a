"""main.py DIRECTORY MODULE.CASE...: runs cases under the hook, and writes their outcomes there."""

import atexit
import gc
import importlib
import json
import multiprocessing
import sys
import traceback
import warnings
from pathlib import Path


def leave_an_epoch_open(world, directory, plans):
    from torch.utils.data import DataLoader

    global unfinished
    mount = world.mount()
    unfinished = iter(DataLoader(world.folder(mount.path, 20), 4, collate_fn=list))
    next(unfinished)
    plans += mount.plans


def main(directory, cases):
    last_plans = []

    # Registered before torch is imported, so that it runs after the hook's own handler.
    @atexit.register
    def record_exit():
        (plan,) = last_plans
        state = "closed" if plan.closed else "open"
        (directory / "closed-at-exit").write_text(f"{state} at {plan.position}")

    from world import World

    multiprocessing.set_start_method("fork")  # the cases that want another say so
    gc.freeze()  # makes the collection after each case quick
    warnings.filterwarnings("ignore", "This DataLoader will create")
    failures = {}
    for case in cases:
        module, name = case.split(".")
        try:
            with World(directory / case) as world:
                getattr(importlib.import_module(module), name)(world)
            failures[case] = None
        except Exception:
            failures[case] = traceback.format_exc()
    (directory / "failures.json").write_text(json.dumps(failures))
    leave_an_epoch_open(World(directory / "exit").__enter__(), directory, last_plans)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
