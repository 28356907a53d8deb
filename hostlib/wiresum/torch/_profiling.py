"""Shows calls in torch.profiler, each from its start to its end and with its input's sizes."""

import functools
import threading
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.autograd import profiler
from torch.futures import Future

# For each of the backend's methods, gloo's name for the call, and which argument is its input.
_CALLS = {
    "allreduce": ("all_reduce", 0),
    "allreduce_coalesced": ("all_reduce", 0),
    "reduce": ("reduce", 0),
    "broadcast": ("broadcast", 0),
    "_barrier": ("barrier", 0),
    "all_gather_single": ("all_gather", 1),
    "all_gather_single_coalesced": ("all_gather", 1),
    "allgather": ("all_gather", 1),
    "allgather_coalesced": ("all_gather", 1),
    "reduce_scatter_single": ("reduce_scatter", 1),
    "reduce_scatter_single_coalesced": ("reduce_scatter", 1),
    "reduce_scatter": ("reduce_scatter", 1),
    "gather_single": ("gather", 1),
    "gather": ("gather", 1),
    "scatter": ("scatter", 0),
    "all_to_all_single": ("all_to_all", 1),
    "alltoall": ("all_to_all", 1),
    "send": ("send", 0),
    "recv": ("recv", 0),
}


def is_profiling() -> bool:
    return bool(profiler._is_profiler_enabled)


def _tensors_in(argument: object) -> Iterator[Tensor]:
    if isinstance(argument, Tensor):
        yield argument
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from _tensors_in(item)


_OPEN: set["Span"] = set()


@functools.cache
def _end_spans_when_a_profiler_stops() -> None:
    """It then frees the memory that an end is written to. torch has no hook for that moment."""
    stop = profiler._disable_profiler

    def end_spans_and_stop() -> object:
        for span in list(_OPEN):
            span.end()
        return stop()

    profiler._disable_profiler = end_spans_and_stop


class Span:
    """One call's event. It begins when this is made, and any thread may end it."""

    def __init__(self, method: str, arguments: Sequence[object]) -> None:
        name, place = _CALLS[method]
        self.is_collective = name not in ("send", "recv")
        self._lock = threading.Lock()
        self._over: Future | None = Future()
        inputs = _tensors_in(arguments[place : place + 1])
        record = torch.autograd._record_function_with_args_enter(f"wiresum:{name}", *inputs)
        # A profiler belongs to the thread that started it. This carries it to the one that ends it.
        with torch._C.DisableTorchFunctionSubclass():
            torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(record, self._over)
        _end_spans_when_a_profiler_stops()
        _OPEN.add(self)

    def end(self) -> None:
        with self._lock:
            if self._over is not None:
                self._over.set_result(None)
            self._over = None
            _OPEN.discard(self)
