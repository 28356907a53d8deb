"""The libraries that wiresum is timed against, each through its own best call."""

import abc
import itertools
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import wiresum
from wiresum_topologies.units import InputError

from ..model.workloads import COLLECTIVES, ROOT, Array, Operands
from .libraries import Call

# Every collective of wiresum's checks that the ranks agree, and so is a barrier too. A peer's is
# not where it has a root. Below so many bytes that shows in the time.
BARRIER_BELOW = 64 << 10

# Up to here Open MPI's Reduce_scatter_block is the faster. Later it takes twice as long.
_BLOCK_FORM_BYTES = 16 << 10


def needs_barrier(collective: str, size: int) -> bool:
    """Whether a peer's call is like ours only with a barrier after it."""
    return size < BARRIER_BELOW and collective in ("reduce", "broadcast", "gather", "scatter")


class Peer(abc.ABC):
    name: str
    lacks: tuple[str, ...]  # dtypes

    def __init__(self, comm: wiresum.Communicator) -> None:
        self._rank, self._ranks = rank, ranks = comm.rank, comm.size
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
        return steps[0] if len(steps) == 1 else lambda: [step() for step in steps]

    def choice(self, collective: str) -> str | None:
        return None

    @abc.abstractmethod
    def settle(self) -> None: ...

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def _native(self, collective: str, operands: Operands) -> Call: ...


def _store(comm: wiresum.Communicator) -> Any:
    """One of its own, since only torchrun gives torch what it needs to make one."""
    from torch.distributed import TCPStore

    host = comm._world.master[0]
    store = TCPStore(host, 0, is_master=True, wait_for_workers=False) if comm.rank == 0 else None
    (port,) = comm.broadcast(np.array([store.port if store else 0])).tolist()
    return store or TCPStore(host, port)


def leave_torch() -> None:
    if (dist := sys.modules.get("torch.distributed")) and dist.is_initialized():
        dist.destroy_process_group()


class Gloo(Peer):
    name = "gloo"
    lacks = ("int16", "uint16", "uint32", "uint64")

    def __init__(self, comm: wiresum.Communicator) -> None:
        import torch
        import torch.distributed as dist

        super().__init__(comm)
        self._torch, self._dist = torch, dist
        self._group: Any = None  # the default one
        if not dist.is_initialized():
            dist.init_process_group(
                "gloo", store=_store(comm), rank=comm.rank, world_size=comm.size
            )

    def transfer(self, array: Array, sending: bool, peer: int, tag: int) -> Call:
        call = self._dist.send if sending else self._dist.recv
        return partial(call, self._tensor(array), peer, tag=tag)

    def post(self, array: Array, sending: bool, peer: int, tag: int) -> Callable[[], Any]:
        call = self._dist.isend if sending else self._dist.irecv
        return partial(call, self._tensor(array), peer, tag=tag)

    def settle(self) -> None:
        """It has threads of its own."""

    def close(self) -> None:
        """`leave_torch` ends all groups."""

    def _native(self, collective: str, operands: Operands) -> Call:
        dist, out, x = self._dist, self._tensor(operands.out), self._tensor(operands.x)
        op = getattr(dist.ReduceOp, operands.op.replace("avg", "sum").upper())
        if collective == "sendrecv":
            return partial(self._sendrecv, out, x)
        if collective == "gather":
            return partial(dist.gather, x, self._pieces(out), ROOT, group=self._group)
        if collective == "scatter":
            return partial(dist.scatter, out, self._pieces(x), ROOT, group=self._group)
        # torch 2.13 renamed these two, and warns of the old names at every call.
        allgather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
        counts = operands.recv_counts, operands.send_counts
        function, *arguments = {
            "allreduce": (dist.all_reduce, x, op),
            "reduce": (dist.reduce, x, ROOT, op),
            "broadcast": (dist.broadcast, x, ROOT),
            "allgather": (allgather, out, x),
            "reduce_scatter": (reduce_scatter, out, x, op),
            "alltoall": (dist.all_to_all_single, out, x),
            "alltoallv": (dist.all_to_all_single, out, x, *counts),
            "barrier": (dist.barrier,),
        }[collective]
        return partial(function, *arguments, group=self._group)

    def _tensor(self, array: Array | None) -> Any:
        if array is None:
            return None
        dtype = getattr(self._torch, array.dtype.name)
        return self._torch.from_numpy(array.view(np.uint8)).view(dtype)

    def _pieces(self, tensor: Any) -> list[Any] | None:
        return None if tensor is None else list(tensor.chunk(self._ranks))

    def _sendrecv(self, out: Any, x: Any) -> None:
        arrival = self._dist.irecv(out, self._previous, self._group)
        self._dist.send(x, self._next, self._group)
        arrival.wait()


class ThroughTorch(Gloo):
    """No peer, but wiresum itself, called just as gloo is."""

    name = "wiresum"

    def __init__(self, comm: wiresum.Communicator, algorithm: str, precision: str) -> None:
        from wiresum.torch import Options

        super().__init__(comm)
        options = Options(algorithm=algorithm, precision=precision)
        self._group = self._dist.new_group(backend="wiresum", pg_options=options)

    def choice(self, collective: str) -> str | None:
        choices: dict[str, str] = self._group.stats()["choices"]
        return choices.get("alltoallv" if collective == "alltoall" else collective)


class Mpi(Peer):
    """It spins while it waits in a call, but between calls it has no thread that runs."""

    name = "mpi"
    lacks = ("float16", "bfloat16")

    def __init__(self, comm: wiresum.Communicator) -> None:
        import mpi4py

        # Without locks it is faster. And a rank that fails must not wait for the others to end.
        mpi4py.rc(thread_level="funneled", finalize=False)
        from mpi4py import MPI

        super().__init__(comm)
        self._mpi: Any = MPI
        self._world: Any = MPI.COMM_WORLD
        rank, ranks = comm.rank, comm.size
        if (self._world.rank, self._world.size) != (rank, ranks):
            raise InputError("--against: MPI does not know these ranks; start them with mpirun")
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
