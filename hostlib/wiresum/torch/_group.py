"""torch's process group, on a communicator. The methods' names and arguments are torch's."""

import atexit
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._communicator import from_store
from .._errors import BadValueError, Error
from ._compiler import never_compiled
from ._resolver import Resolver
from ._tensors import (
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
from ._work import Call, Work

Tensors = Sequence[Tensor]
Options = Any  # torch has a class for each collective

_LONGEST_TIMEOUT = timedelta(seconds=1e7)  # what the engine's clock holds
_WORTH_PACKING = 1 << 20  # bytes; up to here, two copies cost less than a call for each tensor


@never_compiled
class Group(dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # the form with a store cannot be subclassed
        self._store = store
        seconds = min(timeout, _LONGEST_TIMEOUT).total_seconds()
        self._comm = from_store(store, rank, size, seconds)
        self._resolver = Resolver()
        self._undelivered: dict[Call, Work] = {}
        self._name = self._description = ""
        atexit.register(self._leave)

    # Collectives in place

    def allreduce(self, tensors: Tensors | Tensor, opts: Options = dist.ReduceOp.SUM) -> Work:
        # DDP's `join` uses the short form: a bare tensor, and an op in place of the options.
        tensor = tensors if isinstance(tensors, Tensor) else only(tensors)
        return self._work([self._allreduce(tensor, opts)], [tensor])

    def allreduce_coalesced(self, tensors: Tensors, opts: Options = dist.ReduceOp.SUM) -> Work:
        small = sum(dense(tensor).nbytes for tensor in tensors) <= _WORTH_PACKING
        if small and len(tensors) > 1 and len({tensor.dtype for tensor in tensors}) == 1:
            packed = pack(tensors)
            return self._unpacking(self._allreduce(packed, opts), packed, tensors)
        return self._work([self._allreduce(tensor, opts) for tensor in tensors], tensors)

    def reduce(self, tensors: Tensors, opts: Options) -> Work:
        tensor = dense(only(tensors))
        op = op_name(opts.reduceOp, tensor)
        return self._work([self._comm.reduce(tensor, opts.rootRank, op, async_op=True)], tensors)

    def broadcast(self, tensors: Tensors, opts: Options) -> Work:
        call = self._comm.broadcast(movable(only(tensors)), opts.rootRank, async_op=True)
        return self._work([call], tensors)

    def barrier(self, opts: Options = None) -> Work:
        earlier = list(self._undelivered.values())

        def deliver_earlier() -> None:  # as with gloo, whose barrier ends all calls before it
            for work in earlier:
                work.is_completed()

        timeout = opts.timeout if opts is not None and opts.timeout > timedelta(0) else None
        call = self._comm.barrier(async_op=True)
        return Work([call], [], self._resolver.in_turn, deliver_earlier, timeout)

    # Collectives whose ranks' parts lie in one tensor

    def all_gather_single(self, out: Tensor, x: Tensor, opts: Options = None) -> Work:
        return self._work([self._allgather(out, x)], [out])

    def all_gather_single_coalesced(self, outs: Tensors, xs: Tensors, opts: Options = None) -> Work:
        return self._work([self._allgather(*pair) for pair in zip(outs, xs, strict=True)], outs)

    def reduce_scatter_single(self, out: Tensor, x: Tensor, opts: Options) -> Work:
        return self._work([self._reduce_scatter(out, x, opts)], [out])

    def reduce_scatter_single_coalesced(self, outs: Tensors, xs: Tensors, opts: Options) -> Work:
        calls = [self._reduce_scatter(out, x, opts) for out, x in zip(outs, xs, strict=True)]
        return self._work(calls, outs)

    def all_to_all_single(
        self, out: Tensor, x: Tensor, out_rows: list[int], x_rows: list[int], opts: Options = None
    ) -> Work:
        sent = counts_of_rows(x, x_rows, self._comm.size)
        received = counts_of_rows(out, out_rows, self._comm.size)
        return self._work([self._alltoallv(out, x, sent, received)], [out])

    # torch's earlier names, which libraries still call.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # Collectives with a tensor for each rank

    def allgather(self, lists: Sequence[Tensors], tensors: Tensors, opts: Options = None) -> Work:
        outs, x = only(lists), dense(only(tensors))
        if self._are_even(outs, x):
            packed = room_for(outs)
            return self._unpacking(self._allgather(packed, x), packed, outs)
        own = outs[self._comm.rank]
        copy([own], [x.reshape(own.shape)])
        calls = [
            self._comm.broadcast(movable(out), root, async_op=True) for root, out in enumerate(outs)
        ]
        return self._work(calls, outs)

    def allgather_coalesced(
        self, lists: Sequence[Tensors], xs: Tensors, opts: Options = None
    ) -> Work:
        counts = [dense(x).numel() for x in xs]
        if [[out.numel() for out in outs] for outs in lists] != [counts] * self._comm.size:
            raise BadValueError(
                f"the output must be {self._comm.size} lists, one for each rank, "
                f"of tensors with {counts} elements"
            )
        outs = [dense(out) for outs in lists for out in outs]
        packed = room_for(outs)
        return self._unpacking(self._allgather(packed, pack(xs)), packed, outs)

    def reduce_scatter(self, tensors: Tensors, lists: Sequence[Tensors], opts: Options) -> Work:
        out, xs = dense(only(tensors)), only(lists)
        if self._are_even(xs, out):
            return self._work([self._reduce_scatter(out, pack(xs), opts)], tensors)
        op = op_name(opts.reduceOp, out)
        copy([out], [xs[self._comm.rank].reshape(out.shape)])
        calls = [
            self._comm.reduce(dense(out if root == self._comm.rank else x), root, op, async_op=True)
            for root, x in enumerate(xs)
        ]
        return self._work(calls, tensors)

    def gather(self, lists: Sequence[Tensors], tensors: Tensors, opts: Options) -> Work:
        x, root = only(tensors), opts.rootRank
        if root != self._comm.rank:
            return self._work([self._comm.gather(None, movable(x), root, async_op=True)], [])
        outs = self._require_even(only(lists), x)
        packed = room_for(outs)
        call = self._comm.gather(movable(packed), movable(x), root, async_op=True)
        return self._unpacking(call, packed, outs)

    def scatter(self, tensors: Tensors, lists: Sequence[Tensors], opts: Options) -> Work:
        out, root, packed = only(tensors), opts.rootRank, None
        if root == self._comm.rank:
            packed = movable(pack(self._require_even(only(lists), out)))
        return self._work([self._comm.scatter(movable(out), packed, root, async_op=True)], tensors)

    def alltoall(self, outs: Tensors, xs: Tensors, opts: Options = None) -> Work:
        sent = counts_by_rank(xs, self._comm.size, xs[0].dtype)
        received = counts_by_rank(outs, self._comm.size, xs[0].dtype)
        packed = room_for(outs)
        return self._unpacking(self._alltoallv(packed, pack(xs), sent, received), packed, outs)

    # Between two ranks

    def send(self, tensors: Tensors, dst: int, tag: int = 0) -> Work:
        call = self._comm.send(movable(only(tensors)), dst, tag, async_op=True)
        return Work([call], tensors, self._resolver.apart)

    def recv(self, tensors: Tensors, src: int | None, tag: int = 0) -> Work:
        call = self._comm.recv(movable(only(tensors)), src, tag, async_op=True)
        return Work([call], tensors, self._resolver.apart)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self.recv(tensors, None, tag)

    # The group itself

    def stats(self) -> dict[str, Any]:
        """Ours, not torch's: the communicator's counts."""
        return self._comm.stats()

    def shutdown(self) -> None:
        self._close(None)

    def abort(self) -> None:
        self._close(Error("the process group was aborted"))

    def getBackendName(self) -> str:
        return "wiresum"

    def get_group_store(self) -> dist.Store:
        return self._store

    # torch keeps the rest in a native backend for each device, which a group in Python lacks.

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _allreduce(self, x: Tensor, opts: Options) -> Call:
        op = op_name(getattr(opts, "reduceOp", opts), x)
        return self._comm.allreduce(dense(x), op, async_op=True)

    def _allgather(self, out: Tensor, x: Tensor) -> Call:
        call: Call = self._comm.allgather(movable(out), movable(x), async_op=True)
        return call

    def _reduce_scatter(self, out: Tensor, x: Tensor, opts: Options) -> Call:
        op = op_name(opts.reduceOp, x)
        call: Call = self._comm.reduce_scatter(dense(out), dense(x), op, async_op=True)
        return call

    def _alltoallv(self, out: Tensor, x: Tensor, sent: list[int], received: list[int]) -> Call:
        """Even for equal shares: a rank cannot tell from its own that the others' are equal too."""
        call: Call = self._comm.alltoallv(movable(out), movable(x), sent, received, async_op=True)
        return call

    def _are_even(self, parts: Tensors, own: Tensor) -> bool:
        counts = counts_by_rank(parts, self._comm.size, own.dtype)
        require_count(counts[self._comm.rank], own, self._comm.rank)
        return len(set(counts)) == 1

    def _require_even(self, parts: Tensors, own: Tensor) -> Tensors:
        for rank, count in enumerate(counts_by_rank(parts, self._comm.size, own.dtype)):
            require_count(count, own, rank)
        return parts

    def _work(self, calls: Sequence[Call], outputs: Tensors) -> Work:
        return Work(calls, outputs, self._resolver.in_turn)

    def _unpacking(self, call: Call, packed: Tensor, outputs: Tensors) -> Work:
        def deliver() -> None:
            unpack(packed, outputs)
            del self._undelivered[call]  # only now, or a barrier could end during the copy

        work = self._undelivered[call] = Work([call], outputs, self._resolver.in_turn, deliver)
        return work

    def _leave(self) -> None:
        """After an uncaught exception, the others may never make the calls that are under way."""
        self._close(getattr(sys, "last_value", None))

    def _close(self, cause: BaseException | None) -> None:
        atexit.unregister(self._leave)
        try:
            self._comm.__exit__(None, cause, None)
        finally:
            self._resolver.close()
