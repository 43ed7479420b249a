"""Makes a forked child harmless to its parent, so that it can run the script's sampler.

That code may print, move the position of a file that it shares with the parent, or store what it
has computed in a file or in shared memory, where the real run would find it. None of that may
happen. This guards against accidents, and is no defence against code that means harm.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import signal
import stat
import struct
import sys
from typing import Any, NamedTuple

from epochfs_hook.mount import mappings
from epochfs_hook.mount.mounts import Mounts
from epochfs_hook.report import Unfollowable


class _Calls(NamedTuple):
    opens: dict[int, int]  # for each call that opens a file, which argument has the flags
    denied: tuple[int, ...]


# Denied: kill, socket and execve, openat2, and every form of creat, mknod, mkdir, rmdir, unlink,
# link, symlink, rename, truncate, chmod and utime that the C library uses.
# fmt: off
_SYSTEM_CALLS = {
    "x86_64": _Calls({2: 1, 257: 2}, (
        62, 41, 59, 322, 437, 85, 133, 259, 83, 258, 84, 87, 263, 86, 265, 88, 266, 82, 264, 316,
        76, 90, 268, 280,
    )),
    "aarch64": _Calls({56: 2}, (129, 198, 221, 281, 437, 33, 34, 35, 37, 36, 38, 276, 45, 53, 88)),
}
# fmt: on
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# From linux/filter.h, linux/seccomp.h and linux/prctl.h.
_INSTRUCTION = struct.Struct("=HBBI")  # code, how many to skip if true and if false, operand
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _ARGUMENTS_AT = 0, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000 | errno.EROFS
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 1, 22, 38, 2


def confine(keep_descriptor: int, parent: int) -> None:
    """Call only in a child that is about to end. Raises Unfollowable if it cannot be done."""
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(0)
    # A mount cannot be unmounted while anyone has a directory or file open there.
    mounts = Mounts()
    if mounts.locate(os.readlink("/proc/self/cwd") + "/"):
        os.chdir("/")
    _detach_descriptors(keep_descriptor, mounts)
    _protect_shared_memory(libc)
    _deny_changes(libc)


def _detach_descriptors(keep: int, mounts: Mounts) -> None:
    """Gives files a position of their own, and turns all that could be written into /dev/null."""
    inherited = [int(name) for name in os.listdir("/proc/self/fd")]
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(inherited) - {keep, null}:
        try:
            mounted = mounts.locate(os.readlink(f"/proc/self/fd/{descriptor}") + "/")
            copy = null if mounted else _reopen(descriptor)
        except OSError:
            copy = null
        os.dup2(copy, descriptor)
        if copy != null:
            os.close(copy)


def _reopen(descriptor: int) -> int:
    mode = os.fstat(descriptor).st_mode
    readable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
    if descriptor <= 2 or not readable or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise OSError("not a file that is being read")
    copy = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    with contextlib.suppress(OSError):
        os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return copy


def _protect_shared_memory(libc: Any) -> None:
    """A write to it ends the child, without a core dump."""
    for mapping in mappings.containing(b" rw-s "):
        size = ctypes.c_size_t(mapping.stop - mapping.start)
        libc.mprotect(ctypes.c_void_p(mapping.start), size, mmap.PROT_READ)
    libc.signal(signal.SIGSEGV, libc._exit)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGSEGV])


def _deny_changes(libc: Any) -> None:
    """Python's audit hooks would miss what libraries do in C, as torch.save() does."""
    calls = _SYSTEM_CALLS.get(os.uname().machine) if sys.maxsize > 1 << 32 else None
    if calls is None:
        raise Unfollowable("a child can be confined only on x86-64 and 64-bit Arm")
    code = _filter(calls)
    instructions = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // _INSTRUCTION.size, ctypes.addressof(instructions))
    word = ctypes.c_ulong
    libc.prctl(_PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0))
    if libc.prctl(_PR_SET_SECCOMP, word(_MODE_FILTER), program) != 0:
        raise Unfollowable("this system refuses seccomp filters")


def _filter(calls: _Calls) -> bytes:
    fail, allow = (_RETURN, 0, 0, _FAIL), (_RETURN, 0, 0, _ALLOW)
    program = [(_LOAD, 0, 0, _NUMBER_AT)]
    for number in calls.denied:
        program += [(_IF_EQUAL, 0, 1, number), fail]
    for number, flags in calls.opens.items():
        check = [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * flags), (_IF_ANY_BIT, 0, 1, _WRITING)]
        program += [(_IF_EQUAL, 0, len(check) + 2, number), *check, fail, allow]
    return b"".join(_INSTRUCTION.pack(*instruction) for instruction in [*program, allow])
