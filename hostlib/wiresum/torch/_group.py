"""The two forms that torch takes a backend in: a whole `ProcessGroup`, or a device's `Backend`."""

import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from .._communicator import from_store
from .._errors import BadTypeError
from ._collectives import Collectives
from ._compiler import never_compiled
from ._membership import Membership, seconds_in
from ._options import Options
from ._shrinking import let_torch_take_our_groups
from ._subgroups import rendezvous_store

_DEVICES = [torch.device("cpu"), torch.device("cuda")]
_PYTHON_MAY_BE_A_BACKEND = torch.__version__ >= (2, 14)


def create(request: Any, pg_options: object) -> Collectives:
    """`request` is torch's `_DistributedBackendOptions`.

    torch hides a `Backend`'s work behind a wrapper that can only wait and give a future. So where
    no other backend shares the group, this is the whole group, and callers get the work itself.
    """
    shared = _PYTHON_MAY_BE_A_BACKEND and _has_other_backends(request.process_group)
    membership = requested(request, own_options(pg_options, shared))
    return Backend(membership) if shared else Group(membership)


def requested(request: Any, options: Options) -> Membership:
    rank, size, seconds = request.group_rank, request.group_size, seconds_in(request.timeout)
    global_ranks = tuple(request.global_ranks_in_group)
    with rendezvous_store(request.store, rank, global_ranks, seconds) as store:
        comm = from_store(store, rank, size, seconds, global_ranks)
    return Membership(comm, request.store, request.timeout, options)


def _has_other_backends(group: dist.ProcessGroup) -> bool:
    """torch has by now named the group after its accelerator's backend, if it has one."""
    return bool(group._get_backend_name() != "custom" or group._device_types)


def own_options(pg_options: object, shared: bool = False) -> Options:
    if isinstance(pg_options, Options):
        return pg_options
    if pg_options is not None and not shared:
        flaw = f"pg_options must be a wiresum.torch.Options, not {type(pg_options).__qualname__}"
        if not isinstance(pg_options, c10d.Backend.Options):
            raise BadTypeError(flaw)
        warnings.warn(f"{flaw}; those of another backend have no effect", stacklevel=2)
    return Options()


def _shrink(membership: Membership, excluded: list[int], flags: int, pg_options: object) -> "Group":
    options = membership.options if pg_options is None else own_options(pg_options)
    let_torch_take_our_groups()
    if flags != dist.distributed_c10d.SHRINK_ABORT:
        membership.comm._calls.wait_for_all()
    comm = membership.comm._shrink_without(excluded)
    return Group(Membership(comm, membership.store, membership.timeout, options))


class Backend(Collectives, c10d.Backend):
    # torch's defaults for these, and for `options`, call themselves without end in a subclass.
    supports_coalescing = supports_reconfigure = False
    supports_splitting = supports_time_estimate = supports_window = False
    supports_shrinking = True

    def __init__(self, membership: Membership) -> None:
        c10d.Backend.__init__(self, membership.comm.rank, membership.comm.size)
        Collectives.__init__(self, membership)

    @property
    def options(self) -> c10d.Backend.Options:
        return c10d.Backend.Options("wiresum", self._membership.timeout)

    def shrink(self, excluded: list[int], flags: int = 0, pg_options: object = None) -> "Group":
        return _shrink(self._membership, excluded, flags, pg_options)


@never_compiled
class Group(Collectives, dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, membership: Membership) -> None:
        # The form of the constructor that takes a store cannot be subclassed.
        dist.ProcessGroup.__init__(self, membership.comm.rank, membership.comm.size)
        Collectives.__init__(self, membership)
        self._name = self._description = ""
        if _PYTHON_MAY_BE_A_BACKEND:
            backend = Backend(membership)
            for device in _DEVICES:
                self._register_backend(device, self.BackendType.CUSTOM, backend)
            self._set_default_backend(self.BackendType.CUSTOM)

    def get_group_store(self) -> dist.Store:
        return self._membership.store

    # torch keeps the rest in each device's `Backend`, which this group lacks before torch 2.14.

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
        return list(_DEVICES)

    def _get_backend(self, device: torch.device) -> Any:
        if torch.device(device.type) in _DEVICES and not _PYTHON_MAY_BE_A_BACKEND:
            return _StandIn(self._membership)
        return super()._get_backend(device)


class _StandIn:
    """What torch before 2.14 asks of a backend. It sets only gloo's timeout or NCCL's."""

    supports_splitting = supports_time_estimate = False
    supports_shrinking = True

    def __init__(self, membership: Membership) -> None:
        self._set_default_timeout = membership.set_timeout
        self.shrink = functools.partial(_shrink, membership)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return dist.ProcessGroupGloo
