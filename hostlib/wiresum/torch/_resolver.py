"""The threads that complete futures. The engine's own thread never takes the GIL, so it cannot."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import Error
from .._work import Work

Call = Work[Any]
Task = Callable[[], None]

# The seconds that callbacks get to return at an exit that leaves calls under way.
_GRACE = 0.5


class Resolver:
    """Waits for calls, and then runs the task that completes their future and its callbacks."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._awaited: dict[Task, Sequence[Call]] = {}
        self._apart: list[threading.Thread] = []
        self._closed = self._abandoned = False
        self._thread = _start(self._serve)

    def in_turn(self, calls: Sequence[Call], task: Task) -> None:
        """For collectives: they finish in order, so one thread can wait for them all."""
        with self._lock:
            # A callback may wait for a future that it makes, as PowerSGD's do.
            if not self._closed and threading.current_thread() is not self._thread:
                self._awaited[task] = calls
                self._tasks.put(task)
                return
        self.apart(calls, task)

    def apart(self, calls: Sequence[Call], task: Task) -> None:
        """For a task that must neither wait behind the others nor hold them up."""
        with self._lock:
            self._awaited[task] = calls
            self._apart = [thread for thread in self._apart if thread.is_alive()]
            self._apart.append(_start(lambda: self._run(task)))

    def close(self) -> None:
        """Waits for the tasks: a thread that is inside torch as Python exits aborts the process.

        After a `sys.exit`, calls may outlive the interpreter. Their tasks then never run.
        """
        if not self._thread.is_alive():  # it has been closed, or this is a forked child
            return
        with self._lock:
            self._closed = True
            self._tasks.put(None)
            awaited = [call for calls in self._awaited.values() for call in calls]
        self._abandoned = not all(call.is_completed() for call in awaited)
        until = time.monotonic() + (_GRACE if self._abandoned else math.inf)
        if threading.current_thread() not in (self._thread, *self._apart):
            _join(self._thread, until)
            for thread in self._apart:
                _join(thread, until)

    def _serve(self) -> None:
        while task := self._tasks.get():
            self._run(task)
            del task  # or its tensors would live until the next one comes

    def _run(self, task: Task) -> None:
        for call in self._awaited[task]:
            with contextlib.suppress(Error):  # the task hands it to the future
                call.wait()
        with self._lock:
            del self._awaited[task]
        if not self._abandoned:
            task()


def _start(task: Task) -> threading.Thread:
    thread = threading.Thread(target=task, name="wiresum futures", daemon=True)
    thread.start()
    return thread


def _join(thread: threading.Thread, until: float) -> None:
    thread.join(min(max(0, until - time.monotonic()), threading.TIMEOUT_MAX))
