"""What cannot be followed is named once, and nothing of the hook's reaches the script."""

import errno
import itertools
import os
import pickle
import random
import signal
import sys
import traceback
from unittest import mock

import torch
from epochfs_hook import loaders
from epochfs_hook.order import taps
from lookalikes import Drawing, Shuffled
from recorder import OPEN, Refusal
from torch.utils.data import RandomSampler, Subset, WeightedRandomSampler
from world import loader_of, paths_of, without_hook


def _twice(world, dataset, **options):
    return world.compare(lambda: [b for _ in range(2) for b in loader_of(dataset, 4, **options)])


def unknown_datasets_are_named(world):
    class Shifted(list):
        def __getitem__(self, index):
            return super().__getitem__(index) + 1

    odd = type("Odd\n\x1b", (Shifted,), {})
    _twice(world, Subset(world.folder(world.mount().path, 9), odd([1, 2])))
    world.expect_message(r"Subset.indices is a Odd\n\x1b")


def a_patched_stock_sampler_is_followed_all_the_same(world):
    mount = world.mount()
    dataset = world.folder(mount.path, 20)
    with mock.patch.object(RandomSampler, "__iter__", lambda _: iter(range(20))):
        world.expect_followed(lambda: list(loader_of(dataset, 4, shuffle=True, num_workers=1)))
    assert [(plan.closed, plan.position) for plan in mount.plans] == [(True, 0), (True, 20)]


def a_mount_that_fails_is_named_and_the_other_followed(world):
    def fail(op):
        raise OSError(errno.ENOTCONN, os.strerror(errno.ENOTCONN))

    def refuse(op):
        if op == OPEN:
            raise Refusal(errno.EPROTO)

    good = world.mount("good")
    for name, setting, words in [
        ("off", {"takes_plans": False}, "ignores plans"),
        ("dead", {"before_request": fail}, "not connected"),
        ("other", {"before_request": refuse}, r"\nthanks"),
        ("lacking", {"unknown": 1}, "names files that are not in"),
    ]:
        bad = world.mount(name)
        vars(bad).update(setting)
        read = paths_of(_twice(world, world.folder(bad.path, 9) + world.folder(good.path, 9)))
        world.expect_message(str(bad.path), words)
        assert good.finished() == [path for path in read if path.startswith(f"{good.path}/")]


def _with_fault(script, step):
    """Makes the step-th call within the hook raise. Also returns whether there was one."""
    package = os.path.dirname(loaders.__file__)
    guards = (loaders.__file__, taps.__file__)
    guarding = ("__set__", "iterate", "_safely", "_pass_on", "_end", "__get__")
    calls = itertools.count()

    def trace(frame, event, argument):
        name = frame.f_code.co_filename
        is_guard = name in guards or frame.f_code.co_name in guarding
        if name.startswith(package) and not is_guard and next(calls) == step:
            raise StopIteration if step % 2 else MemoryError

    sys.settrace(trace)
    try:
        return script(), next(calls) > step
    finally:
        sys.settrace(None)


def a_fault_at_any_step_leaves_the_script_alone(world):
    mount = world.mount()
    dataset = Subset(world.folder(mount.path, 3), [2, 0]) + world.folder(mount.path, 3)

    def script():
        torch.manual_seed(0)
        return list(loader_of(dataset, 3, shuffle=True)), torch.rand(()).item()

    expected = script()
    for step in itertools.count():
        # Python itself drops what is raised while it disposes of a generator.
        with mock.patch("sys.unraisablehook"):
            found, fired = _with_fault(script, step)
        assert found == expected, step
        lines = world.messages()
        assert len(lines) <= 1 and all("epochfs: " in line for line in lines), (step, lines)
        if not fired:
            break
    assert step > 100


def faults_around_a_child_leave_the_script_alone(world):
    dataset = world.folder(world.mount().path, 6)
    rng = random.Random(0)
    for make in (
        lambda: loader_of(dataset, 3, sampler=Shuffled(6, range)),
        lambda: loader_of(Drawing(dataset, range(6)), 3),
    ):

        def script(make=make):
            torch.manual_seed(0)
            return list(make()), torch.rand(()).item()

        expected, step, fired = script(), 0, True
        while fired:
            with mock.patch("sys.unraisablehook"):
                found, fired = _with_fault(script, step)
            assert found == expected, step
            assert all(line.startswith("epochfs: ") for line in world.messages()), step
            step += rng.randint(1, 3 + step // 4)
        assert step > 100


def interrupts_and_signal_handlers_reach_the_script(world):
    def time_out(number, frame):
        raise TimeoutError

    mount = world.mount()
    dataset = world.folder(mount.path, 200)
    for handler, kind in (signal.default_int_handler, KeyboardInterrupt), (time_out, TimeoutError):
        iterator = iter(loader_of(dataset, 40))
        mount.before_request = lambda op: signal.raise_signal(signal.SIGUSR1)
        previous = signal.signal(signal.SIGUSR1, handler)
        try:
            next(iterator)
        except kind:
            mount.before_request = lambda op: None
        else:
            raise AssertionError(f"{kind.__name__} was swallowed")
        finally:
            signal.signal(signal.SIGUSR1, previous)
        assert len(list(iterator)) == 4
        del iterator
        assert mount.plans[-1].closed


def tracebacks_are_unchanged(world):
    def frames(loader):
        try:
            list(loader)
        except (ZeroDivisionError, RuntimeError) as error:
            # Or the collector would find the iterator, and then its workers take 5 s to stop.
            traceback.clear_frames(error.__traceback__)
            return [tuple(frame) for frame in traceback.extract_tb(error.__traceback__)]
        raise AssertionError("nothing was raised")

    dataset = world.folder(world.mount().path, 9, loader=lambda _: 1 / 0)
    for options in ({}, {"num_workers": 1}, {"sampler": WeightedRandomSampler([-1.0] * 9, 4)}):
        with without_hook():
            expected = frames(loader_of(dataset, **options))
        assert frames(loader_of(dataset, **options)) == expected


def loaders_pickle_as_before(world):
    mount = world.mount()
    loader = loader_of(world.folder(mount.path, 9), 4, shuffle=True)
    before = pickle.dumps(loader)
    iterator = iter(loader)
    next(iterator)
    assert mount.plans and pickle.dumps(loader) == before


def a_closed_stderr_is_no_fault(world):
    world.mount()
    with mock.patch("sys.stderr", None):
        assert list(loader_of([1, 2], 2)) == [[1, 2]]
