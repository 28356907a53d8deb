"""What a rank asks of the kernel: socket buffers, and a descriptor for every other rank.

Those can be more than a process may open.
"""

import errno
import os
import resource

from .._errors import BadValueError, Error

# The engine's poller and its record of calls hold this many, beside one for each connection.
FOR_ENGINE = 5

# The program keeps this many for its own files, where the hard limit allows.
_SPARE = 512


def socket_buffer() -> int:
    """The bytes to ask for. The kernel grants no more than rmem_max and wmem_max."""
    text = os.environ.get("WIRESUM_SOCKET_BUFFER", str(4 << 20))
    if not text.isdecimal() or not 0 < int(text) < 1 << 30:
        raise BadValueError(f"WIRESUM_SOCKET_BUFFER={text} must be a number of bytes, below 2^30")
    return int(text)


def make_room(ranks: int) -> None:
    """Raises the soft limit for a communicator of this size, or says that the hard is too low."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # While they connect, ranks of one host also hold a descriptor for the memory that they share.
    wanted = min(_in_use(soft) + 2 * ranks + _SPARE, hard)
    if soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    require(ranks - 1 + FOR_ENGINE)


def require(count: int) -> None:
    """For the steps that would report a lack of descriptors as something else."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if _in_use(soft) + count > soft:
        raise shortage()


def is_shortage(error: OSError) -> bool:
    return error.errno in (errno.EMFILE, errno.ENFILE)


def shortage(code: int | None = errno.EMFILE) -> Error:
    if code == errno.ENFILE:
        return Error("this machine has too many open files; raise the sysctl fs.file-max")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return Error(
        f"this process has too few descriptors left: its limit is {soft:,} open files, and its "
        f"hard limit {hard:,}. Each communicator needs up to two for every rank. Raise the limit "
        "with `ulimit -n`, or past the hard one with `nofile` in /etc/security/limits.conf"
    )


def _in_use(limit: int) -> int:
    """How many of the descriptors below this limit are open."""
    try:
        names = os.listdir("/proc/self/fd")  # noqa: PTH208 (a thousand paths would be slow)
    except OSError as error:
        return limit if error.errno == errno.EMFILE else 0
    return sum(int(name) < limit for name in names) - 1  # one was the listing's own
