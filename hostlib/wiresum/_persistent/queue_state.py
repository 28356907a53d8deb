"""The engine's side of a queue, with all that its steps need. It can outlive the `Queue`."""

import ctypes
import math
import time
from collections.abc import Callable
from typing import Any

from .._engine import Engine, Queue

# Python runs signal handlers only between waits, so this is how long Ctrl-C can take.
SLICE = 0.05


def within(timeout: float, wait: Callable[..., bool], *subject: object) -> bool:
    """Repeats `wait(*subject, seconds, seconds waited so far)` until it succeeds or time is up."""
    began, waited = time.monotonic(), 0.0
    while not wait(*subject, max(0, min(SLICE, timeout - waited)), waited):
        if (waited := time.monotonic() - began) >= timeout:
            return False
    return True


def keep_for_ever(memory: object) -> None:
    """Not even the interpreter's exit frees it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))


class QueueState:
    def __init__(self, engine: Engine) -> None:
        self.queue = Queue(engine)
        self.requests: set[Any] = set()  # that its steps use, or have left started
        self.kernels: dict[Any, Any] = {}
        self.stream: object = None  # that it runs in order with

    def is_clear(self) -> bool:
        """Whether it has neither steps nor a failure, and its stream has none of its copies."""
        return self.queue.stream_has_passed() and self.queue.is_clear()

    def drain(self, timeout: float = math.inf) -> bool:
        """Whether its steps are done within this time."""
        self.queue.confirm()
        return within(timeout, lambda seconds, _: self.queue.wait_idle(seconds))

    def retire(self) -> bool:
        """Ends the thread of one that is idle. Returns whether the engine is done with it too."""
        self.queue.stop()
        self.kernels.clear()
        if not self.queue.stream_has_passed():
            return False
        if not any(request._native.started() for request in self.requests):
            self.requests.clear()
        return not self.requests
