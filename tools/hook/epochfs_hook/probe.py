"""Runs a function on each of some datasets, in one short-lived, confined child.

The child is a fork, so it has the script's objects as they are, and whatever it does to them is
lost with it. This module knows nothing of what is being looked for.
"""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import time
from multiprocessing.connection import Connection, Pipe
from typing import Any, Callable, Iterator, NoReturn, TypeVar

from . import report
from .confine import confine
from .report import Unfollowable

torch = sys.modules["torch"]
Result = TypeVar("Result")

# For one dataset. A lock that another thread held at the fork would stop the child for good.
DEADLINE_SECONDS = 5.0
# No further dataset is begun after this long.
BUDGET_SECONDS = 2.0
_EXIT_SECONDS = 1.0
_POLL_SECONDS = 0.001

# Children that were killed in a read that the mount had not answered yet.
_unreaped: list[int] = []


def run(
    prepare: Callable[[], Callable[[Any], Result]], datasets: list[Any]
) -> list[Result | Unfollowable]:
    """In the child, prepare() returns the function. Its results must be fit to pickle.

    There is an outcome for at least the first dataset. The rest may be tried in another call.
    Raises Unfollowable if there can be no child just now.
    """
    _unreaped[:] = [child for child in _unreaped if not _reaped(child)]
    receiver, sender = Pipe(duplex=False)
    child = 0
    with receiver, sender:
        try:
            with _ready_to_fork():
                child = _fork()
                if child == 0:
                    _serve(prepare, datasets, sender)
            sender.close()
            return list(_receive(receiver, datasets))
        finally:
            if child:
                _end(child)


@contextlib.contextmanager
def _ready_to_fork() -> Iterator[None]:
    """No other thread is inside libhdf5, and the child will run none of the script's handlers."""
    with contextlib.ExitStack() as stack:
        h5py = sys.modules.get("h5py")
        if h5py is not None:
            lock = h5py._objects.phil
            if not _wait_for(lambda: lock.acquire(False), DEADLINE_SECONDS):
                raise Unfollowable("another thread keeps h5py busy")
            stack.callback(lock.release)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        yield


def _fork() -> int:
    try:
        return os.fork()
    except OSError as error:
        if error.errno is None:  # not from the kernel: a signal handler's TimeoutError
            raise
        raise Unfollowable(f"no process can be made to probe datasets ({error.strerror})") from None


def _receive(receiver: Connection, datasets: list[Any]) -> Iterator[Any]:
    for dataset in datasets:
        name = type(dataset).__name__
        if not receiver.poll(DEADLINE_SECONDS):
            yield Unfollowable(f"dataset {name} took over {DEADLINE_SECONDS:g} s when probed")
            return
        try:
            outcome = receiver.recv()
        except EOFError:
            yield Unfollowable(f"dataset {name} wrote to shared memory or crashed when probed")
            return
        if outcome is None:
            return
        yield outcome


def _end(child: int) -> None:
    if not _reaped(child):
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
        if not _wait_for(lambda: _reaped(child), _EXIT_SECONDS):
            _unreaped.append(child)


def _reaped(child: int) -> bool:
    try:
        return os.waitpid(child, os.WNOHANG)[0] != 0
    except ChildProcessError:  # the script ignores SIGCHLD, or waits for any child
        return True


def _wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _serve(
    prepare: Callable[[], Callable[[Any], Any]], datasets: list[Any], sender: Connection
) -> NoReturn:
    try:
        last_start = time.monotonic() + BUDGET_SECONDS
        function = None
        for dataset in datasets:
            try:
                if function is None:
                    _settle_in(sender.fileno())
                    function = prepare()
                sender.send(function(dataset))
            except Exception as error:
                sender.send(Unfollowable(report.cause_of(error)))
            if function is None or time.monotonic() > last_start:
                break
        sender.send(None)
    finally:
        os._exit(0)


def _settle_in(keep_descriptor: int) -> None:
    gc.disable()  # the parent's garbage may hold GPU memory or temporary files
    sys.settrace(None)
    sys.setprofile(None)
    # Ends the child even if the parent is killed first.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, BUDGET_SECONDS + 2 * DEADLINE_SECONDS)
    confine(keep_descriptor)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)  # the parent's pool of threads is not here
