"""Counters, by which queues, Python and native code release and wait for each other's work."""

import ctypes
import math

from .. import _arguments
from .._engine import ADD_TO_TRIGGER, WAIT_FOR_TRIGGER, Trigger
from .._errors import BadTypeError, TimeoutError
from .queue_state import within

AMOUNTS = range(1 << 64)


class Counter:
    """A number that starts at zero and only rises. It belongs to no communicator."""

    # uint64_t add(void *counter, uint64_t amount) gives the new value.
    native_add = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p, ctypes.c_uint64)(ADD_TO_TRIGGER)

    # int wait(void *counter, uint64_t value, double seconds) gives 0, or 1 if the time ran out.
    native_wait = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_double)(
        WAIT_FOR_TRIGGER
    )

    def __init__(self) -> None:
        self._trigger = Trigger()

    @property
    def address(self) -> int:
        """What `native_add` and `native_wait` take. It is good for as long as this object lives."""
        return self._trigger.address()

    @property
    def value(self) -> int:
        return self._trigger.value()

    def add(self, amount: int = 1) -> int:
        """Returns the new value."""
        return int(self.native_add(self.address, _arguments.integer(amount, "amount", AMOUNTS)))

    def wait(self, value: int, timeout: float | None = None) -> None:
        """Returns once it is at least `value`."""
        value = _arguments.integer(value, "value", AMOUNTS)
        seconds = math.inf if timeout is None else timeout
        if not within(seconds, lambda each, _: not self.native_wait(self.address, value, each)):
            raise TimeoutError(f"after {timeout:g} s the counter is {self.value}, not {value}")

    def __repr__(self) -> str:
        return f"<wiresum.Counter at {self.value}>"


def trigger_of(counter: object) -> Trigger:
    if not isinstance(counter, Counter):
        raise BadTypeError(f"expected a wiresum.Counter, but got {type(counter).__name__}")
    return counter._trigger
