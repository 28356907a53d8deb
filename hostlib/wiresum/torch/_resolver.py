"""The threads that complete futures. The engine's own thread never takes the GIL, so it cannot."""

import queue
import threading
from collections.abc import Callable

Task = Callable[[], None]


class Resolver:
    """Runs tasks that each wait for a call, and then run the callbacks of its future."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._apart: list[threading.Thread] = []
        self._closed = False
        self._thread = _start(self._serve)

    def in_turn(self, task: Task) -> None:
        """For collectives: they finish in order, so one thread can wait for them all."""
        with self._lock:
            # A callback may wait for a future that it makes, as PowerSGD's do.
            if not self._closed and threading.current_thread() is not self._thread:
                self._tasks.put(task)
                return
        self.apart(task)

    def apart(self, task: Task) -> None:
        """For a task that must neither wait behind the others nor hold them up."""
        with self._lock:
            self._apart = [thread for thread in self._apart if thread.is_alive()]
            self._apart.append(_start(task))

    def close(self) -> None:
        """Waits for the tasks: a thread that is inside torch as Python exits aborts the process."""
        with self._lock:
            self._closed = True
            self._tasks.put(None)
        if threading.current_thread() not in (self._thread, *self._apart):
            self._thread.join()
            for thread in self._apart:
                thread.join()

    def _serve(self) -> None:
        while task := self._tasks.get():
            task()
            del task  # or its tensors would live until the next one comes


def _start(task: Task) -> threading.Thread:
    thread = threading.Thread(target=task, name="wiresum futures", daemon=True)
    thread.start()
    return thread
