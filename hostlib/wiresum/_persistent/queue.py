"""Queues of starts, waits and compute steps, which run in order without the interpreter."""

import math
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from .. import _arguments
from .._calls import Calls
from .._device.buffers import address_of
from .._errors import BadTypeError, BadValueError, TimeoutError
from .counter import AMOUNTS, Counter, trigger_of
from .kernels import Kernel, kernel_of, key_of
from .requests import Request, own_requests

Requests = Request | Iterable[Request]


class Queue:
    """Get one from `Communicator.queue`. No `enqueue_` call waits for anything."""

    _gpu: int | None = None  # of its stream

    def __init__(self, owner: object, calls: Calls) -> None:
        self._owner = owner  # a communicator closes once nothing refers to it
        self._calls = calls
        self._state = calls.new_queue()
        self._native = self._state.queue
        self._lock = threading.RLock()
        self._raised: list[BaseException] = []
        self._error: BaseException | None = None  # that `wait` has yet to raise
        self._lists: dict[tuple[Request, ...], list[Any]] = {}

        # What the steps since the last `wait` use. It stays alive even if this object dies.
        self._requests: set[Request] = self._state.requests
        self._kernels: dict[tuple[int, ...], Kernel] = self._state.kernels
        weakref.finalize(self, calls.orphans.append, self._state).atexit = False

    def enqueue_start(self, requests: Requests, after: tuple[Counter, int] | None = None) -> None:
        """Starts them together. With `after`, not before that counter has reached that value.

        The queue itself goes on at once, so that a later compute step can release them.
        """
        trigger, value = None, 0
        if after is not None:
            if not isinstance(after, tuple | list) or len(after) != 2:
                raise BadTypeError(f"after={after!r} must be a counter and a value")
            trigger, value = trigger_of(after[0]), _arguments.integer(after[1], "after[1]", AMOUNTS)
        with self._lock:
            listed, natives = self._resolve(requests)
            for request in listed:
                if request._started or request._queue is not self._state or request._tensor:
                    self._require_startable(request)
                if trigger is not None and request._gpu is not None:
                    raise BadValueError(
                        f"the {request._title} is on a GPU, so it cannot start after a counter; "
                        "its stream starts it"
                    )
            self._admit_step()
            for request in listed:
                request._queue = self._state
            self._native.start(natives, trigger, value)
            for request in listed:
                request._started = True

    def enqueue_wait(self, requests: Requests) -> None:
        """Holds the later steps back until these requests have finished."""
        with self._lock:
            listed, natives = self._resolve(requests)
            for request in listed:
                if not request._started or request._queue is not self._state:
                    raise BadValueError(f"the {request._title} is not started in this queue")
            self._admit_step()
            self._native.wait(natives)
            for request in listed:
                request._started = False

    def enqueue_compute(self, kernel: Any, argument: Any = None) -> None:
        """Calls a native `int (*)(void *)` without the GIL, or a Python callable with it."""
        with self._lock:
            key = key_of(kernel, argument)
            if (step := self._kernels.get(key)) is None:
                step = self._kernels[key] = kernel_of(kernel, argument, self._raised)
            self._admit_step()
            self._native.compute(step.function, step.argument)

    def enqueue_add(self, counter: Counter, amount: int = 1) -> None:
        """Raises the counter once the steps before are done."""
        trigger, amount = trigger_of(counter), _arguments.integer(amount, "amount", AMOUNTS)
        with self._lock:
            self._admit_step()
            self._native.add(trigger, amount)

    def enqueue_wait_for(self, counter: Counter, value: int) -> None:
        """Holds the later steps back until the counter has reached this value."""
        trigger, value = trigger_of(counter), _arguments.integer(value, "value", AMOUNTS)
        with self._lock:
            self._admit_step()
            self._native.reach(trigger, value)

    def wait(self, timeout: float | None = None) -> None:
        """Returns once every step is done, or raises the error that made it drop the rest.

        After `timeout`, the queue goes on.
        """
        if self._native.is_own_thread():
            raise BadValueError("a compute step cannot wait for its own queue")
        while True:
            if not self._calls.drain(self._state, math.inf if timeout is None else timeout):
                raise TimeoutError(f"the queue is still at work after {timeout:g} s")
            with self._lock:
                if self._native.wait_idle(0):  # unless another thread has just given it more
                    self._conclude()
                    break
        # No interrupt can come between these, since Python looks for one only around calls.
        error, self._error = self._error, None
        if error is not None:
            raise error

    def _admit_step(self) -> None:
        self._calls.retain(self._state)

    def _failure(self) -> BaseException | None:
        failure = self._calls.failure_of(self._state)
        return self._raised[-1] if failure and self._raised else failure

    def _conclude(self) -> None:
        if failure := self._failure():
            self._error = failure
            self._native.clear_failure()
        self._raised.clear()
        for request in list(self._requests):
            if request._queue is self._state and request._native is not None:
                request._started = request._native.started()  # a failure has dropped steps
            if request._queue is not self._state or not request._started:
                self._requests.remove(request)
        self._kernels.clear()
        self._lists.clear()
        if not self._requests:
            self._calls.release(self._state)

    def _resolve(self, requests: Any) -> tuple[tuple[Request, ...], list[Any]]:
        """A loop gives the same few lists again and again, and each is checked once."""
        listed = tuple(requests) if hasattr(requests, "__iter__") else (requests,)
        try:
            return listed, self._lists[listed]
        except (KeyError, TypeError):
            pass
        for request in own_requests(self._calls, listed):
            if not request.matched and request._matching:
                raise BadValueError(f"the {request._title} is not matched yet; wait for its match")
            if not request.matched:
                raise BadValueError(f"the {request._title} is not matched; give it to match first")
            if request._gpu not in (None, self._gpu):
                raise BadValueError(
                    f"the {request._title} is on GPU {request._gpu}, so it needs a queue on one of "
                    "that device's streams; use comm.queue(stream=...)"
                )
        self._requests.update(listed)
        return listed, self._lists.setdefault(listed, [request._native for request in listed])

    def _require_startable(self, request: Request) -> None:
        if request._started:
            raise BadValueError(f"the {request._title} is already started; enqueue its wait first")
        last = request._queue
        if last is not None and last is not self._state and not last.is_clear():
            raise BadValueError(
                f"the {request._title} was last in another queue, which is still at work; "
                "call that one's wait first"
            )
        if request._tensor and address_of(request._tensor[0]) != request._tensor[1]:
            raise BadValueError(
                f"the tensor of the {request._title} has been given other memory; make a new one"
            )
