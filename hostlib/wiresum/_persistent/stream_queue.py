"""Queues whose steps run in order with the kernels of a CUDA stream."""

from .._calls import Calls
from .._device.gpu import stream_of
from .._errors import BadValueError
from .queue import Queue


class StreamQueue(Queue):
    """A stream cannot drop its kernels, as a queue drops its steps. After a failure they run on
    with what their buffers happen to hold. So the failure stays, and every later call raises it."""

    def __init__(self, owner: object, calls: Calls, stream: object) -> None:
        self._gpu, handle = stream_of(stream)
        super().__init__(owner, calls)
        self._state.stream = stream
        self._native.follow(self._gpu, handle)

    def _admit_step(self) -> None:
        if self._native.is_own_thread():
            raise BadValueError("a compute step cannot add to its own queue's stream")
        if failure := self._failure():
            raise failure
        super()._admit_step()

    def _conclude(self) -> None:
        self._error = self._failure()
        if self._error is None:
            super()._conclude()
