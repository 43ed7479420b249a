"""Runs a generator in a confined forked child, which passes on what it yields.

The child has the script's objects as they are, and whatever it does to them is lost with it. A
small pipe holds it back, and the parent never waits for what it yields.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import pickle
import signal
import struct
import sys
import time
import weakref
from typing import Any, Callable, Iterator, NoReturn

from epochfs_hook import descriptors, report
from epochfs_hook.report import Unfollowable

from .confine import confine

torch = sys.modules["torch"]

# A child that is stuck, or not listened to, ends after this long and frees what it has mapped.
IDLE_SECONDS = 30.0
_PIPE_BYTES = 16384
_F_SETPIPE_SZ = 1031
_LENGTH = struct.Struct("=Q")

# A child that is left unreaped is what the script's next os.wait() returns. But a large process
# takes a while to go, so after this long it is left for another time.
_REAPING_SECONDS = 0.05
_POLL_SECONDS = 0.001
_unreaped: list[int] = []


class Child:
    """It lasts until end() is called, this object is dropped, or the calling thread ends."""

    def __init__(self, produce: Callable[[], Iterator[Any]]) -> None:
        """What produce() yields must be fit to pickle. Raises Unfollowable if there is no child."""
        self._received = bytearray()
        self._pipe, sender = os.pipe()
        self._identity = descriptors.identity_of(self._pipe)
        parent, pid = os.getpid(), 0
        try:
            os.set_blocking(self._pipe, False)
            with contextlib.suppress(PermissionError):
                fcntl.fcntl(sender, _F_SETPIPE_SZ, _PIPE_BYTES)
            # Python reseeds this generator in a child.
            random = sys.modules["random"]
            state = random.getstate()
            with _signals_blocked():
                pid = _fork()
                if pid == 0:
                    _serve(produce, sender, parent, lambda: random.setstate(state))
        finally:
            if os.getpid() != parent:  # whatever has happened, the script must not go on twice
                os._exit(0)
            os.close(sender)
            self.end = weakref.finalize(self, _end, parent, pid, self._pipe, self._identity)

    def receive(self) -> Any:
        """The next item, or None if it is not ready. Raises Unfollowable if none will come."""
        while True:
            if len(self._received) >= _LENGTH.size:
                stop = _LENGTH.size + _LENGTH.unpack_from(self._received)[0]
                if len(self._received) >= stop:
                    break
            if descriptors.size_of(self._pipe, self._identity) is None:
                raise Unfollowable("the script has closed the pipe from a child")
            try:
                more = os.read(self._pipe, _PIPE_BYTES)
            except BlockingIOError:
                return None
            if not more:
                raise Unfollowable("it wrote to shared memory, stalled or crashed in a child")
            self._received += more
        item = pickle.loads(self._received[_LENGTH.size : stop])
        del self._received[:stop]
        if isinstance(item, Unfollowable):
            raise Unfollowable(str(item))  # `item` would tie the callers' frames into a cycle
        return item


@contextlib.contextmanager
def _signals_blocked() -> Iterator[None]:
    """So that the child runs none of the script's handlers."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _fork() -> int:
    try:
        return os.fork()
    except OSError as error:
        raise Unfollowable(f"no process can be made ({error.strerror})") from None


def _end(parent: int, pid: int, pipe: int, identity: descriptors.Identity) -> None:
    # As a finalizer, this has no caller that could keep a fault from the script.
    try:
        if os.getpid() != parent:
            return
        descriptors.close(pipe, identity)
        if pid and not _reaped(pid):
            os.kill(pid, signal.SIGKILL)
            _unreaped.append(pid)
            deadline = time.monotonic() + _REAPING_SECONDS
            while not _reaped(pid) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        _unreaped[:] = [other for other in _unreaped if not _reaped(other)]
    except Exception as error:
        report.explain(error)


def _reaped(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:  # the script ignores SIGCHLD, or waits for any child
        return True


def _serve(
    produce: Callable[[], Iterator[Any]], pipe: int, parent: int, restore: Callable[[], None]
) -> NoReturn:
    try:
        gc.disable()  # the parent's garbage may hold GPU memory or temporary files
        _settle_in(pipe, parent)
        restore()
        for item in produce():
            _send(pipe, item)
    except Unfollowable as error:
        _send(pipe, error)
    except Exception as error:
        _send(pipe, Unfollowable(f"it raised {type(error).__name__} in a child"))
    finally:
        os._exit(0)  # with signals still blocked


def _send(pipe: int, item: Any) -> None:
    body = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
    message = _LENGTH.pack(len(body)) + body
    while message:
        message = message[os.write(pipe, message) :]
    signal.setitimer(signal.ITIMER_REAL, IDLE_SECONDS)


def _settle_in(pipe: int, parent: int) -> None:
    sys.settrace(None)
    sys.setprofile(None)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, IDLE_SECONDS)
    confine(pipe, parent)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)  # the parent's pool of threads is not here
