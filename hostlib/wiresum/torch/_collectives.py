"""torch's calls, on a communicator. The methods' names and arguments are torch's."""

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor

from .._device.buffers import Joined
from .._errors import BadValueError, Error
from ._compiler import never_compiled
from ._membership import Membership
from ._profiling import Span, is_profiling
from ._resolver import Call
from ._sparse import start_sparse_sum
from ._tensors import (
    Buffer,
    are_alike,
    copy,
    counts_by_rank,
    counts_of_rows,
    dense,
    movable,
    only,
    op_name,
    pack,
    require_count,
    room_for,
    unpack,
)
from ._work import Work

Tensors = Sequence[Tensor]
Opts = Any  # torch has a class of options for each collective
Start = Callable[..., Call]  # a communicator's method, with all its arguments but `async_op`

_WORTH_PACKING = 1 << 20  # bytes; up to here, two copies cost less than a call for each tensor


def _op_in(opts: Opts, tensor: Buffer) -> str:
    return op_name(getattr(opts, "reduceOp", opts), tensor)


def _timeout_in(opts: Opts) -> timedelta | None:
    timeout: timedelta | None = getattr(opts, "timeout", None)
    return timeout if timeout and timeout.days >= 0 else None  # torch leaves it at -1 ms


def _profiled(method: Callable[..., Work], group: "Collectives", *args: Any, **named: Any) -> Work:
    span = Span(method.__name__, args)
    try:
        work = method(group, *args, **named)
    except BaseException:
        span.end()
        raise
    work.end_with_calls(span)
    return work


def _timed(method: Callable[..., Work]) -> Callable[..., Work]:
    """Gives the calls that a method submits the timeout in its options, or else the group's."""

    @functools.wraps(method)
    def timed(self: "Collectives", *args: Any, timeout: Any = None, **named: Any) -> Work:
        timeout = timeout or _timeout_in(named.get("opts", args[-1] if args else None))
        start = functools.partial(_profiled, method) if is_profiling() else method
        return self._membership.submit(lambda: start(self, *args, **named), timeout)

    return timed


@never_compiled
class Collectives:
    """All that torch asks alike of a `ProcessGroup` and of a `Backend`."""

    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._comm = membership.comm
        self._algorithms = membership.options._algorithms()
        self._precision = membership.options.precision
        self._finished = Work([], [], membership.resolver.in_turn)

    # Collectives in place

    @_timed
    def allreduce(self, tensors: Tensors | Tensor, opts: Opts = dist.ReduceOp.SUM) -> Work:
        # DDP's `join` uses the short form: a bare tensor, and an op in place of the options.
        tensor = tensors if isinstance(tensors, Tensor) else only(tensors)
        if tensor.is_sparse:
            calls, deliver = start_sparse_sum(self._membership, tensor, _op_in(opts, tensor))
            return self._membership.delivering(calls, [tensor], deliver)
        return self._work(opts, [self._reduction("allreduce", opts, tensor)], [tensor])

    @_timed
    def allreduce_coalesced(self, tensors: Tensors, opts: Opts = dist.ReduceOp.SUM) -> Work:
        small = sum(dense(tensor).nbytes for tensor in tensors) <= _WORTH_PACKING
        if small and len(tensors) > 1 and are_alike(tensors):
            packed = pack(tensors)
            return self._unpacking(
                opts, self._reduction("allreduce", opts, packed), packed, tensors
            )
        return self._work(
            opts, [self._reduction("allreduce", opts, tensor) for tensor in tensors], tensors
        )

    @_timed
    def reduce(self, tensors: Tensors, opts: Opts) -> Work:
        start = self._reduction("reduce", opts, only(tensors), root=opts.rootRank)
        return self._work(opts, [start], tensors)

    @_timed
    def broadcast(self, tensors: Tensors, opts: Opts) -> Work:
        return self._work(opts, [self._broadcast(only(tensors), opts.rootRank)], tensors)

    def barrier(self, opts: Opts = None, timeout: timedelta | None = None) -> Work:
        """A timeout shorter than the group's ends only the wait, and the barrier goes on."""
        timeout = timeout or _timeout_in(opts)
        if timeout is not None and timeout < self._membership.timeout:
            return self._barrier(patience=timeout)
        return self._barrier(timeout=timeout)

    def monitored_barrier(self, timeout: Opts, wait_all_ranks: bool = False) -> None:
        """Every missing rank is named, on every rank, whatever `wait_all_ranks` says."""
        timeout = timeout if isinstance(timeout, timedelta) else _timeout_in(timeout)
        self._barrier(timeout=timeout).wait()

    # Collectives whose ranks' parts lie in one tensor

    @_timed
    def all_gather_single(self, out: Tensor, x: Tensor, opts: Opts = None) -> Work:
        return self._work(opts, [self._allgather(out, x)], [out])

    @_timed
    def all_gather_single_coalesced(self, outs: Tensors, xs: Tensors, opts: Opts = None) -> Work:
        return self._work(
            opts, [self._allgather(*pair) for pair in zip(outs, xs, strict=True)], outs
        )

    @_timed
    def reduce_scatter_single(self, out: Tensor, x: Tensor, opts: Opts) -> Work:
        return self._work(opts, [self._reduction("reduce_scatter", opts, out, x)], [out])

    @_timed
    def reduce_scatter_single_coalesced(self, outs: Tensors, xs: Tensors, opts: Opts) -> Work:
        pairs = zip(outs, xs, strict=True)
        return self._work(
            opts, [self._reduction("reduce_scatter", opts, *pair) for pair in pairs], outs
        )

    @_timed
    def gather_single(self, out: Tensor, x: Tensor, opts: Opts) -> Work:
        if opts.rootRank != self._comm.rank:
            return self._work(opts, [self._gather(None, x, opts.rootRank)], [])
        return self._work(opts, [self._gather(movable(out), x, opts.rootRank)], [out])

    @_timed
    def all_to_all_single(
        self, out: Tensor, x: Tensor, out_rows: list[int], x_rows: list[int], opts: Opts = None
    ) -> Work:
        sent = counts_of_rows(x, x_rows, self._comm.size)
        received = counts_of_rows(out, out_rows, self._comm.size)
        return self._work(opts, [self._alltoallv(out, x, sent, received)], [out])

    # torch's earlier names, which libraries still call.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # Collectives with a tensor for each rank

    @_timed
    def allgather(self, lists: Sequence[Tensors], tensors: Tensors, opts: Opts = None) -> Work:
        outs, x = only(lists), dense(only(tensors))
        if self._are_even(outs, x):
            packed = room_for(outs)
            return self._unpacking(opts, self._allgather(packed, x), packed, outs)
        own = outs[self._comm.rank]
        copy([own], [x.reshape(own.shape)])
        return self._work(opts, [self._broadcast(out, root) for root, out in enumerate(outs)], outs)

    @_timed
    def allgather_coalesced(self, lists: Sequence[Tensors], xs: Tensors, opts: Opts = None) -> Work:
        counts = [dense(x).numel() for x in xs]
        if [[out.numel() for out in outs] for outs in lists] != [counts] * self._comm.size:
            raise BadValueError(
                f"the output must be {self._comm.size} lists, one for each rank, "
                f"of tensors with {counts} elements"
            )
        outs = [dense(out) for outs in lists for out in outs]
        packed = room_for(outs)
        return self._unpacking(opts, self._allgather(packed, pack(xs)), packed, outs)

    @_timed
    def reduce_scatter(self, tensors: Tensors, lists: Sequence[Tensors], opts: Opts) -> Work:
        out, xs = dense(only(tensors)), only(lists)
        if self._are_even(xs, out):
            return self._work(
                opts, [self._reduction("reduce_scatter", opts, out, pack(xs))], tensors
            )
        op_name(opts.reduceOp, out)  # so that a refused op leaves `out` as it is
        copy([out], [xs[self._comm.rank].reshape(out.shape)])
        starts = [
            self._reduction("reduce", opts, out if root == self._comm.rank else x, root=root)
            for root, x in enumerate(xs)
        ]
        return self._work(opts, starts, tensors)

    @_timed
    def gather(self, lists: Sequence[Tensors], tensors: Tensors, opts: Opts) -> Work:
        x, root = only(tensors), opts.rootRank
        if root != self._comm.rank:
            return self._work(opts, [self._gather(None, x, root)], [])
        outs = self._require_even(only(lists), x)
        packed = room_for(outs)
        return self._unpacking(opts, self._gather(movable(packed), x, root), packed, outs)

    @_timed
    def scatter(self, tensors: Tensors, lists: Sequence[Tensors], opts: Opts) -> Work:
        out, root, packed = only(tensors), opts.rootRank, None
        if root == self._comm.rank:
            packed = movable(pack(self._require_even(only(lists), out)))
        return self._work(opts, [self._start("scatter", movable(out), packed, root)], tensors)

    @_timed
    def alltoall(self, outs: Tensors, xs: Tensors, opts: Opts = None) -> Work:
        sent = counts_by_rank(xs, self._comm.size, xs[0].dtype)
        received = counts_by_rank(outs, self._comm.size, xs[0].dtype)
        packed = room_for(outs)
        return self._unpacking(
            opts, self._alltoallv(packed, pack(xs), sent, received), packed, outs
        )

    # Between two ranks

    @_timed
    def send(self, tensors: Tensors, dst: int, tag: int = 0) -> Work:
        call = self._comm.send(movable(only(tensors)), dst, tag, async_op=True)
        return Work([call], tensors, self._membership.resolver.apart)

    @_timed
    def recv(self, tensors: Tensors, src: int | None, tag: int = 0) -> Work:
        call = self._comm.recv(movable(only(tensors)), src, tag, async_op=True)
        return Work([call], tensors, self._membership.resolver.apart)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self.recv(tensors, None, tag)

    # The group itself

    def stats(self) -> dict[str, Any]:
        """Ours, not torch's: the communicator's counts."""
        return self._comm.stats()

    def set_timeout(self, timeout: timedelta) -> None:
        self._membership.set_timeout(timeout)

    def shutdown(self) -> None:
        self._membership.close()

    def abort(self) -> None:
        self._membership.close(Error("the process group was aborted"))

    def getBackendName(self) -> str:
        return "wiresum"

    def _start(self, collective: str, *arguments: object, **options: object) -> Start:
        """The communicator's call of that name, by the group's algorithm."""
        method, algorithm = getattr(self._comm, collective), self._algorithms[collective]
        return functools.partial(method, *arguments, algorithm=algorithm, **options)

    def _reduction(self, collective: str, opts: Opts, *tensors: Buffer, **options: int) -> Start:
        op, checked = _op_in(opts, tensors[-1]), map(dense, tensors)
        return self._start(collective, *checked, op=op, precision=self._precision, **options)

    @_timed
    def _barrier(self, patience: timedelta | None = None) -> Work:
        """`patience` limits the waits for it, and not the call."""
        deliver = self._membership.delivery_of_earlier_calls()
        call = self._comm.barrier(async_op=True)
        return Work([call], [], self._membership.resolver.in_turn, deliver, patience)

    def _broadcast(self, x: Tensor, root: int) -> Start:
        return self._start("broadcast", movable(x), root)

    def _allgather(self, out: Buffer, x: Buffer) -> Start:
        return self._start("allgather", movable(out), movable(x))

    def _gather(self, out: Buffer | None, x: Tensor, root: int) -> Start:
        return self._start("gather", out, movable(x), root)

    def _alltoallv(self, out: Buffer, x: Buffer, sent: list[int], received: list[int]) -> Start:
        """Even for equal shares: a rank cannot tell from its own that the others' are equal too."""
        return self._start("alltoallv", movable(out), movable(x), sent, received)

    def _are_even(self, parts: Tensors, own: Tensor) -> bool:
        counts = counts_by_rank(parts, self._comm.size, own.dtype)
        require_count(counts[self._comm.rank], own, self._comm.rank)
        return len(set(counts)) == 1

    def _require_even(self, parts: Tensors, own: Tensor) -> Tensors:
        for rank, count in enumerate(counts_by_rank(parts, self._comm.size, own.dtype)):
            require_count(count, own, rank)
        return parts

    def _work(self, opts: Opts, starts: Sequence[Start], outputs: Tensors) -> Work:
        if len(starts) == 1 and not getattr(opts, "asyncOp", True):
            # torch would only wait for the work. A blocking call needs none, and wakes no thread.
            starts[0]()
            return self._finished
        calls = [start(async_op=True) for start in starts]
        return Work(calls, outputs, self._membership.resolver.in_turn)

    def _unpacking(self, opts: Opts, start: Start, packed: Buffer, outputs: Tensors) -> Work:
        if isinstance(packed, Joined):
            return self._work(opts, [start], outputs)
        calls = [start(async_op=True)]
        return self._membership.delivering(calls, outputs, lambda: unpack(packed, outputs))
