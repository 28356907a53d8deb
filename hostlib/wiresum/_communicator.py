"""The interface that workers call."""

import contextlib
import numbers
import weakref
from collections import Counter
from types import TracebackType
from typing import Any, Generic, Literal, Self, TypeVar, overload

import numpy as np

from . import _algorithms
from ._buffers import writable_view
from ._calls import Calls, Ticket
from ._engine import Call, Dtype, Engine
from ._errors import BadValueError, Error, TimeoutError
from ._hello import NoNetworkError, find_switches
from ._mesh import Mesh
from ._rendezvous import World

_Buffer = TypeVar("_Buffer")

OPS = ("sum", "avg")
ALGORITHMS = ("auto", "network", "ring", "recursive")
_LONGEST_TIMEOUT = 1e7  # seconds; the engine's clock must hold it


class Work(Generic[_Buffer]):
    """A call that is under way. Leave its buffer alone until `wait` has returned."""

    def __init__(self, owner: "Communicator", ticket: Ticket, result: _Buffer) -> None:
        self._owner = owner
        self._ticket = ticket
        self._result = result

    def is_completed(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        return self._owner._calls.wait(self._ticket, 0)

    def wait(self, timeout: float | None = None) -> _Buffer:
        """Returns the buffer, or raises the call's error. After `timeout`, the call goes on."""
        calls = self._owner._calls
        if not (calls.wait(self._ticket) if timeout is None else calls.wait(self._ticket, timeout)):
            raise TimeoutError(f"the call is still under way after {timeout:g} s")
        if self._ticket.error is not None:
            raise self._ticket.error
        return self._result


class Communicator:
    """All the ranks of a job. Each must make the same calls in the same order.

    Get one from `init`.
    """

    def __init__(self, world: World, timeout: float) -> None:
        self._world = world
        self._used: Counter[str] = Counter()
        self._no_network: str | None = None
        descriptor, job = -1, None
        with contextlib.closing(Mesh(world, timeout)) as mesh:
            if world.size > 1:
                mesh.connect()
                try:
                    datagrams, job = find_switches(mesh)
                    descriptor = datagrams.detach()
                except NoNetworkError as reason:
                    self._no_network = str(reason)
            self._engine = Engine(world.rank, mesh.detach(), descriptor, timeout, job)
        self._block_words = job.words if job else 0
        self._calls = Calls(self._engine, world.rank, timeout)
        # A rank that exits without closing may still hold results that others lack.
        weakref.finalize(self, self._calls.close)

    @property
    def rank(self) -> int:
        return self._world.rank

    @property
    def size(self) -> int:
        return self._world.size

    @overload
    def allreduce(
        self, x: _Buffer, op: str = ..., algorithm: str = ..., *, async_op: Literal[False] = ...
    ) -> _Buffer: ...

    @overload
    def allreduce(
        self, x: _Buffer, op: str = ..., algorithm: str = ..., *, async_op: Literal[True]
    ) -> Work[_Buffer]: ...

    def allreduce(
        self, x: _Buffer, op: str = "sum", algorithm: str = "auto", *, async_op: bool = False
    ) -> _Buffer | Work[_Buffer]:
        """Replaces `x` with the sum, or the mean, of every rank's `x`, and returns it."""
        _require_one_of(OPS, op, "op")
        _require_one_of(ALGORITHMS, algorithm, "algorithm")
        array, dtype = writable_view(x)
        if algorithm == "network" and self._no_network:
            raise Error(f'algorithm="network" cannot be used: {self._no_network}')

        average = op == "avg"
        shape = _algorithms.Shape(
            self.rank, self.size, array.size, dtype, average, self._block_words
        )
        chosen = _algorithms.choose(shape) if algorithm == "auto" else algorithm
        digest = f"allreduce with {array.size:,} {dtype.name}, op={op}, algorithm={algorithm}"
        schedules = _algorithms.allreduce(chosen, shape)
        call = Call(digest, array, dtype, self.size if average else 1, schedules)
        work = Work(self, self._calls.submit(call, array), x)
        self._used[chosen] += 1
        return work if async_op else work.wait()

    @overload
    def barrier(self, *, async_op: Literal[False] = ...) -> None: ...

    @overload
    def barrier(self, *, async_op: Literal[True]) -> Work[None]: ...

    def barrier(self, *, async_op: bool = False) -> Work[None] | None:
        """Returns once every rank has called it."""
        call = Call("barrier", np.empty(0, np.uint8), Dtype.uint8, 1, [_algorithms.BARRIER])
        work = Work(self, self._calls.submit(call, None), None)
        return work if async_op else work.wait()

    def stats(self) -> dict[str, Any]:
        """This rank's counts since `init`. docs/api.md lists the keys."""
        return {**self._engine.stats(), "algorithms": dict(self._used)}

    def close(self) -> None:
        """Finishes the calls under way, and waits until no other rank needs their results."""
        self._calls.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._calls.close(error)

    def __repr__(self) -> str:
        return f"<wiresum.Communicator rank {self.rank} of {self.size}>"


def _require_one_of(choices: tuple[str, ...], value: object, name: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise BadValueError(f"{name}={value!r} is not available; use one of {', '.join(choices)}")


def init(timeout: float = 30.0) -> Communicator:
    """Joins the ranks that torchrun's environment describes.

    `timeout` is how many seconds this, or any later call, may go without progress.
    """
    if not isinstance(timeout, numbers.Real) or not 0 < float(timeout) <= _LONGEST_TIMEOUT:
        raise BadValueError(f"timeout={timeout!r} must be seconds, above 0 and at most 10^7")
    return Communicator(World.from_environment(), float(timeout))
