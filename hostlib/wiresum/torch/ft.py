"""A process group for torchft, whose `Manager` builds it anew for each quorum.

manager = torchft.Manager(pg=ProcessGroupWiresum(), ...)
"""

import sys
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torchft.process_group import ProcessGroupWrapper

from .._arguments import seconds
from .._communicator import from_store
from .._errors import BadTypeError, BadValueError, Error
from ._group import Group, own_options
from ._membership import Membership, seconds_in
from ._options import Options

__all__ = ["ProcessGroupWiresum"]


def _checked(timeout: timedelta) -> timedelta:
    """Here, since the `Manager` would only log a later error, and try again without end."""
    if not isinstance(timeout, timedelta):
        raise BadTypeError(f"timeout must be a timedelta, not {type(timeout).__qualname__}")
    seconds(seconds_in(timeout))
    return timeout


class ProcessGroupWiresum(ProcessGroupWrapper):  # type: ignore[misc]
    """`timeout` is for a quorum's members to meet, and for each call to make progress."""

    _pg: Group | None

    def __init__(
        self, timeout: timedelta = timedelta(seconds=60), pg_options: Options | None = None
    ) -> None:
        super().__init__(_checked(timeout))
        self._options = own_options(pg_options)
        self._error: Error | None = None

    @property
    def parent(self) -> Group:
        if self._pg is None:
            raise BadValueError("the process group has no quorum: it is new, aborted or shut down")
        return self._pg

    def allreduce(self, tensors: list[Tensor], opts: object) -> dist.Work:
        """The `Manager` learns of a failure only from `errored`, as it does with NCCL.

        It asks before every commit, and torchft's DDP does not survive work that raises.
        Any other caller gets the error from the work.
        """
        work = self.parent.allreduce(tensors, opts)
        if sys._getframe(1).f_globals.get("__name__") != "torchft.manager":
            return work

        def note_error(_: object) -> list[Tensor]:
            self._error = self._error or work.exception()
            return tensors

        return torch._C._distributed_c10d._create_work_from_future(
            work.get_future().then(note_error)
        )

    def errored(self) -> Error | None:
        """Why the first of the `Manager`'s sums failed in this quorum, if any did."""
        return self._error

    def stats(self) -> dict[str, Any]:
        """The communicator's counts, since the latest quorum began."""
        return self.parent.stats()

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(_checked(timeout))
        if self._pg is not None:
            self._pg.set_timeout(timeout)

    def shutdown(self) -> None:
        group, self._pg = self._pg, None
        if group is not None:
            group.shutdown()

    def getBackendName(self) -> str:
        return "torchft-wiresum"

    def _create_pg(self, store: dist.Store, rank: int, world_size: int) -> Group:
        self._error = None
        # torchft takes these from the digits that end each replica's id, and there may be none.
        named = tuple(self._global_ranks or ())
        global_ranks = named if len(set(named)) == world_size else ()
        comm = from_store(store, rank, world_size, seconds_in(self._timeout), global_ranks)
        return Group(Membership(comm, store, self._timeout, self._options))
