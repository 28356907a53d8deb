"""A communicator's calls, as one piece of torch's `Work`."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from types import FrameType

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .._errors import BadValueError, Error, TimeoutError
from ._compiler import never_compiled
from ._profiling import Span
from ._resolver import Call, Task
from ._typed_future import typed_future


def _names_get_future(caller: FrameType | None) -> bool:
    """Tells a caller in Python, whose callbacks must run in order, from a hook in C++.

    C++ has no frames, so the one below it is that of `backward`, if there is any.
    """
    return caller is not None and "get_future" in caller.f_code.co_names


def _gpus_of(tensors: Sequence[Tensor]) -> list[torch.device]:
    """A future that knows these makes whoever waits for it follow its callbacks' kernels too."""
    return list({tensor.device for tensor in tensors if tensor.is_cuda})


@never_compiled
class Work(dist.Work):  # type: ignore[misc]
    """Waits on the caller's thread. Another thread takes part only once a future is asked for.

    A call on a GPU has finished only once its results are there, so every stream then sees them.

    `deliver` runs once, when the calls have succeeded and before anyone is told so.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        outputs: Sequence[Tensor],
        schedule: Callable[[Sequence[Call], Task], None],
        deliver: Task | None = None,
        timeout: timedelta | None = None,
    ) -> None:
        super().__init__()
        self._calls = calls
        self._outputs = outputs
        self._schedule = schedule
        self._deliver = deliver
        self._timeout = timeout
        self._lock = threading.Lock()
        self._trigger: Future | None = None
        self._future: Future | None = None
        self._span: Span | None = None

    def end_with_calls(self, span: Span) -> None:
        """A send or a receive ends it only once it is waited for, since a wait can time out."""
        if not self._calls:
            span.end()
            return
        self._span = span
        if span.is_collective:
            self._schedule(self._calls, span.end)

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._finish(timeout or self._timeout)  # to torch, zero means no limit
        if self._future is not None:
            self._resolve()
            self._future.wait()
        return True

    def is_completed(self) -> bool:
        if not all(call.is_completed() for call in self._calls):
            return False
        with contextlib.suppress(Error):
            self._finish()
        return True

    def exception(self) -> Error | None:
        try:
            if self.is_completed():
                self._finish()
        except Error as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self._finish(self._timeout)
        return list(self._outputs)

    def get_future(self) -> Future:
        with self._lock:
            if self._future is None:
                # `set_exception` would hand DDP the error as a value, and crash it. A callback
                # that raises is the only way for Python to make a future fail.
                self._trigger = Future(devices=_gpus_of(self._outputs))
                self._future = self._trigger.then(lambda _: self.result())
                self._schedule(self._calls, self._resolve)
        halves = len(self._outputs) == 1 and self._outputs[0].dtype is torch.float16
        if halves and not _names_get_future(sys._getframe().f_back):
            return typed_future(self._future, self._outputs)
        return self._future

    def _source_rank(self) -> int:
        source: int | None = self._calls[0].source if self.is_completed() else None
        if source is None:
            raise BadValueError("only a recv that has finished has a source rank")
        return source

    source_rank = _source_rank

    def _resolve(self) -> None:
        with self._lock:
            trigger, self._trigger = self._trigger, None
        if trigger is not None:
            trigger.set_result(None)

    def _finish(self, timeout: timedelta | None = None) -> None:
        if timeout is not None:
            self._require_within(timeout.total_seconds())
        try:
            for call in self._calls:
                call.wait()
        finally:
            if self._span is not None:
                self._span.end()
        if self._deliver is not None:
            with self._lock:
                if self._deliver is not None:
                    self._deliver()
                    self._deliver = None

    def _require_within(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        for call in self._calls:
            with contextlib.suppress(TimeoutError):
                call.wait(max(0, until - time.monotonic()))
            if not call.is_completed():
                raise TimeoutError(f"the call is still under way after a timeout of {seconds:g} s")
