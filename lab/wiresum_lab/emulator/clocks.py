"""Stops and starts the clocks that embedded switches have inside them.

Such a clock is the only timerfd of its process. The fabric borrows it and disarms it, so the switch
needs to know nothing of faults, and a clock that is never stopped needs no cable.
"""

import contextlib
import ctypes
import os
import struct
import time
from collections import defaultdict

from .. import LabError
from .borrowing import borrow

_TFD_TIMER_ABSTIME = 1


class OwnClocks:
    def __init__(self, period: float) -> None:
        self._period = period
        self._stopped_at: dict[str, float] = {}
        self._stood: defaultdict[str, float] = defaultdict(float)  # seconds, in earlier stops

    def turn(self, switch: str, pid: int | None, on: bool) -> None:
        """`pid` is None while the switch is dead."""
        if pid is not None:
            _set_timer(pid, self._period if on else 0)
        if on:
            self._stood[switch] += time.monotonic() - self._stopped_at.pop(switch)
        else:
            self._stopped_at[switch] = time.monotonic()

    def restarted(self, switch: str, pid: int) -> None:
        if switch in self._stopped_at:
            _set_timer(pid, 0)

    def withheld(self, switch: str) -> int:
        """The clock packets so far."""
        now = time.monotonic()
        return int((self._stood[switch] + now - self._stopped_at.get(switch, now)) / self._period)


def _set_timer(pid: int, period: float) -> None:
    """As the switch sets it, to tick at whole multiples of the period. Zero disarms it."""
    setting = struct.pack("llll", *divmod(round(period * 1e9), 10**9) * 2)
    try:
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            for timer in borrow(pid, "anon_inode:[timerfd]"):
                ctypes.CDLL(None).timerfd_settime(timer, _TFD_TIMER_ABSTIME, setting, None)
                os.close(timer)
    except OSError as error:
        raise LabError(
            f"cannot reach the switch's clock ({error.strerror}); "
            "start the fabric with any --fault stop-clock, and its clocks come by cable"
        ) from None
