"""Turns whatever goes wrong in the hook into one line on stderr."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import traceback

_MAX_MESSAGES = 20
_MAX_CAUSE_CHARACTERS = 400
_said: set[str] = set()


class Unfollowable(Exception):
    """A foreseen reason why reads cannot be predicted. Its text names the cause."""


def cannot_follow(cause: str) -> None:
    """Says so, once for each cause."""
    say_once(f"cannot follow a DataLoader: {cause[:_MAX_CAUSE_CHARACTERS]}; it may read slowly")


def note(message: str) -> None:
    """Says what is being followed, and how, to a user who has asked with `run --verbose`."""
    if os.environ.get("EPOCHFS_VERBOSE"):
        say_once(message)


def say_once(message: str) -> None:
    if message in _said or len(_said) >= _MAX_MESSAGES:
        return
    _said.add(message)
    # Messages quote paths and class names, which may hold line breaks or terminal escapes.
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
    with contextlib.suppress(Exception):  # stderr may be closed, or None
        sys.stderr.write(f"epochfs: {text}\n")
        sys.stderr.flush()


def explain(error: Exception) -> None:
    """Reports an exception caught in the hook, or raises it again if it is the script's own."""
    scripts_own = False
    with contextlib.suppress(Exception):  # memory or stack may have run out
        scripts_own = raised_by_signal_handler(error)
        if not scripts_own:
            cannot_follow(cause_of(error))
    if scripts_own:
        try:
            raise error
        finally:
            del error  # or a cycle through this frame would keep the loader's workers alive


def cause_of(error: Exception) -> str:
    if isinstance(error, Unfollowable):
        return str(error)
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    place = f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return f"the hook met {type(error).__name__} at {place} ({error})"


def raised_by_signal_handler(error: Exception) -> bool:
    """Handlers run inside whatever code is current, and scripts use them to raise timeouts."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    functions = [getattr(handler, "func", handler) for handler in handlers if callable(handler)]
    functions += [type(function).__call__ for function in functions]
    codes = {getattr(function, "__code__", None) for function in functions}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
