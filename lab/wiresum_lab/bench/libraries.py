"""What a benchmark needs of a library, and wiresum as one."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import wiresum

from ..model.workloads import ROOT, Array, Operands

Call = Callable[[], object]


class Library(Protocol):
    name: str

    def bind(self, collective: str, operands: Operands) -> Call:
        """Whatever can be prepared is, so that only the library's own work is timed."""

    def settle(self) -> None:
        """Every rank calls it after a batch, to let the library send what it still holds."""

    def choice(self, collective: str) -> str | None:
        """The algorithm of its latest call, if it tells."""


class Wiresum:
    name = "wiresum"

    def __init__(
        self, comm: wiresum.Communicator, algorithm: str = "auto", precision: str = "full"
    ) -> None:
        self._comm = comm
        self._algorithm = algorithm
        self._precision = precision

    def bind(self, collective: str, operands: Operands) -> Call:
        out, x, op, send_counts, recv_counts = operands
        if collective == "barrier":
            return self._comm.barrier
        if collective == "sendrecv":
            return partial(self._sendrecv, operands)
        if (collective, self._precision) == ("allreduce", "full"):  # keywords would cost time
            return partial(self._comm.allreduce, x, op, self._algorithm)
        call = partial(getattr(self._comm, collective), algorithm=self._algorithm)
        reduction = partial(call, op=op, precision=self._precision)
        return {
            "allreduce": partial(reduction, x),
            "reduce": partial(reduction, x, root=ROOT),
            "broadcast": partial(call, x, root=ROOT),
            "allgather": partial(call, out, x),
            "reduce_scatter": partial(reduction, out, x),
            "gather": partial(call, out, x, root=ROOT),
            "scatter": partial(call, out, x, root=ROOT),
            "alltoall": partial(call, out, x),
            "alltoallv": partial(call, out, x, send_counts=send_counts, recv_counts=recv_counts),
        }[collective]

    def transfer(self, array: Array, sending: bool, peer: int, tag: int) -> Call:
        return partial(self._comm.send if sending else self._comm.recv, array, peer, tag)

    def post(self, array: Array, sending: bool, peer: int, tag: int) -> Callable[[], Any]:
        call = self._comm.send if sending else self._comm.recv
        return partial(call, array, peer, tag, async_op=True)

    def settle(self) -> None:
        """The engine has a thread of its own."""

    def choice(self, collective: str) -> str | None:
        choices: dict[str, str] = self._comm.stats().get("choices", {})
        return choices.get(collective)

    def _sendrecv(self, operands: Operands) -> None:
        comm = self._comm
        arrival = comm.recv(operands.out, (comm.rank - 1) % comm.size, async_op=True)
        comm.send(operands.x, (comm.rank + 1) % comm.size)
        arrival.wait()
