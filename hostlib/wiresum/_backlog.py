"""The engine's side of a queue, with all that its steps need. It can outlive the `Queue`."""

import ctypes
import math
import time
from typing import Any

from ._engine import Engine, Queue

# Python runs signal handlers only between waits, so this is how long Ctrl-C can take.
SLICE = 0.05


class Backlog:
    def __init__(self, engine: Engine, timeout: float) -> None:
        self.queue = Queue(engine, timeout)
        self.requests: set[Any] = set()  # that its steps use, or have left started
        self.kernels: dict[Any, Any] = {}

    def drain(self, patience: float = math.inf) -> bool:
        """Whether its steps are done within this time."""
        until = time.monotonic() + patience
        self.queue.confirm()
        while not self.queue.wait_idle(max(0, min(SLICE, until - time.monotonic()))):
            if time.monotonic() >= until:
                return False
        return True

    def retire(self) -> bool:
        """Ends the thread of one that is idle. Returns whether the engine is done with it too."""
        self.queue.stop()
        self.kernels.clear()
        if not any(request._native.started() for request in self.requests):
            self.requests.clear()
        return not self.requests

    def keep_for_ever(self) -> None:
        """For when a compute step is still running, and cannot be waited for."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
