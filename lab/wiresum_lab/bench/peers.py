"""The libraries that wiresum is timed against, each through its own best call."""

import abc
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..model.workloads import COLLECTIVES, ROOT, Array, Operands
from .libraries import Call

# Every collective of wiresum's checks that the ranks agree, and so is a barrier too. Below so many
# bytes that shows in the time.
BARRIER_BELOW = 64 << 10

# Up to here Open MPI's Reduce_scatter_block is the faster. Later it takes twice as long.
_BLOCK_FORM_BYTES = 16 << 10


def needs_barrier(collective: str, size: int) -> bool:
    """Whether a peer's call is like ours only with a barrier after it."""
    return size < BARRIER_BELOW and collective not in ("barrier", "sendrecv")


class Peer(abc.ABC):
    name: str
    lacks: tuple[str, ...]  # dtypes

    def __init__(self, rank: int, ranks: int) -> None:
        self._rank, self._ranks = rank, ranks
        self._next, self._previous = (rank + 1) % ranks, (rank - 1) % ranks
        self.with_barrier = False

    def bind(self, collective: str, operands: Operands) -> Call:
        # Neither has a mean for every dtype.
        averages = operands.op == "avg" and COLLECTIVES[collective].reduces
        steps = [self._native(collective, operands._replace(op="sum") if averages else operands)]
        if averages and (collective != "reduce" or self._rank == ROOT):
            divide = np.floor_divide if operands.out.dtype.kind in "iu" else np.true_divide
            steps.append(partial(divide, operands.out, self._ranks, out=operands.out))
        if self.with_barrier:
            steps.append(self._native("barrier", operands))
        return lambda: [step() for step in steps]

    def choice(self, collective: str) -> None:
        return None

    @abc.abstractmethod
    def settle(self) -> None: ...

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def _native(self, collective: str, operands: Operands) -> Call: ...


class Gloo(Peer):
    name = "gloo"
    lacks = ("int16", "uint16", "uint32", "uint64")

    def __init__(self, rank: int, ranks: int) -> None:
        import torch
        import torch.distributed

        super().__init__(rank, ranks)
        self._torch, self._dist = torch, torch.distributed
        self._dist.init_process_group("gloo")

    def transfer(self, array: Array, sending: bool, peer: int, tag: int) -> Call:
        call = self._dist.send if sending else self._dist.recv
        return partial(call, self._tensor(array), peer, tag=tag)

    def post(self, array: Array, sending: bool, peer: int, tag: int) -> Callable[[], Any]:
        call = self._dist.isend if sending else self._dist.irecv
        return partial(call, self._tensor(array), peer, tag=tag)

    def settle(self) -> None:
        """It has threads of its own."""

    def close(self) -> None:
        self._dist.destroy_process_group()

    def _native(self, collective: str, operands: Operands) -> Call:
        dist, out, x = self._dist, self._tensor(operands.out), self._tensor(operands.x)
        op = getattr(dist.ReduceOp, operands.op.replace("avg", "sum").upper())
        if collective == "gather":
            return partial(dist.gather, x, self._pieces(out), ROOT)
        if collective == "scatter":
            return partial(dist.scatter, out, self._pieces(x), ROOT)
        # torch 2.13 renamed these two, and warns of the old names at every call.
        allgather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
        counts = operands.recv_counts, operands.send_counts
        calls: dict[str, Call] = {
            "allreduce": partial(dist.all_reduce, x, op),
            "reduce": partial(dist.reduce, x, ROOT, op),
            "broadcast": partial(dist.broadcast, x, ROOT),
            "allgather": partial(allgather, out, x),
            "reduce_scatter": partial(reduce_scatter, out, x, op),
            "alltoall": partial(dist.all_to_all_single, out, x),
            "alltoallv": partial(dist.all_to_all_single, out, x, *counts),
            "barrier": dist.barrier,
            "sendrecv": partial(self._sendrecv, out, x),
        }
        return calls[collective]

    def _tensor(self, array: Array | None) -> Any:
        if array is None:
            return None
        dtype = getattr(self._torch, array.dtype.name)
        return self._torch.from_numpy(array.view(np.uint8)).view(dtype)

    def _pieces(self, tensor: Any) -> list[Any] | None:
        return None if tensor is None else list(tensor.chunk(self._ranks))

    def _sendrecv(self, out: Any, x: Any) -> None:
        arrival = self._dist.irecv(out, self._previous)
        self._dist.send(x, self._next)
        arrival.wait()


class Mpi(Peer):
    """It spins while it waits in a call, but between calls it has no thread that runs."""

    name = "mpi"
    lacks = ("float16", "bfloat16")

    def __init__(self, rank: int, ranks: int) -> None:
        import mpi4py

        # Without locks it is faster. And a rank that fails must not wait for the others to end.
        mpi4py.rc(thread_level="funneled", finalize=False)
        from mpi4py import MPI

        super().__init__(rank, ranks)
        self._mpi: Any = MPI
        self._world: Any = MPI.COMM_WORLD
        # It connects two ranks when they first talk, which no timed call should pay for.
        for turn in range(1, ranks):
            to, source = (rank + turn) % ranks, (rank - turn) % ranks
            self._world.Sendrecv(np.zeros(1), to, recvbuf=np.empty(1), source=source)
        self.settle()

    def transfer(self, array: Array, sending: bool, peer: int, tag: int) -> Call:
        return partial(self._world.Send if sending else self._world.Recv, array, peer, tag)

    def post(self, array: Array, sending: bool, peer: int, tag: int) -> Callable[[], Any]:
        return partial(self._world.Isend if sending else self._world.Irecv, array, peer, tag)

    def settle(self) -> None:
        """A call may return with messages still queued, which only another call sends."""
        self._world.Barrier()

    def close(self) -> None:
        self._mpi.Finalize()

    def _native(self, collective: str, operands: Operands) -> Call:
        world, in_place = self._world, self._mpi.IN_PLACE
        out, x, name, *counts = operands
        op = getattr(self._mpi, {"avg": "sum", "product": "prod"}.get(name, name).upper())
        sent, received = ((c, [0, *itertools.accumulate(c)][:-1]) for c in counts)
        is_short = x is not None and x.nbytes <= _BLOCK_FORM_BYTES
        reduce_scatter = world.Reduce_scatter_block if is_short else world.Reduce_scatter
        to_root = (in_place, x) if self._rank == ROOT else (x, None)
        calls: dict[str, Call] = {
            "allreduce": partial(world.Allreduce, in_place, x, op),
            "reduce": partial(world.Reduce, *to_root, op, ROOT),
            "broadcast": partial(world.Bcast, x, ROOT),
            "allgather": partial(world.Allgather, x, out),
            "reduce_scatter": partial(reduce_scatter, x, out, op=op),
            "gather": partial(world.Gather, x, out, ROOT),
            "scatter": partial(world.Scatter, x, out, ROOT),
            "alltoall": partial(world.Alltoall, x, out),
            "alltoallv": partial(world.Alltoallv, [x, sent], [out, received]),
            "barrier": world.Barrier,
            "sendrecv": partial(world.Sendrecv, x, self._next, 0, out, self._previous),
        }
        return calls[collective]


PEERS: dict[str, type[Gloo | Mpi]] = {peer.name: peer for peer in (Gloo, Mpi)}
