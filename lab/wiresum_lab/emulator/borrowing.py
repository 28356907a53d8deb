"""Borrows the file descriptors of another process. That takes Linux 5.6."""

import ctypes
import errno
import os
from collections.abc import Iterator
from pathlib import Path

_PIDFD_GETFD = 438  # the system call's number, on every architecture


def borrow(pid: int, kind: str) -> Iterator[int]:
    """Copies of those whose link in /proc starts with `kind`. The caller closes each."""
    libc = ctypes.CDLL(None, use_errno=True)
    handle = os.pidfd_open(pid)
    try:
        for entry in Path(f"/proc/{pid}/fd").iterdir():
            if not _target(entry).startswith(kind):
                continue
            descriptor = libc.syscall(_PIDFD_GETFD, handle, int(entry.name), 0)
            if descriptor >= 0:
                yield descriptor
            elif (code := ctypes.get_errno()) != errno.EBADF:  # EBADF: it has closed meanwhile
                raise OSError(code, os.strerror(code))
    finally:
        os.close(handle)


def _target(entry: Path) -> str:
    try:
        return str(entry.readlink())
    except FileNotFoundError:  # it has closed meanwhile
        return ""
