"""Timeouts for one call, and those set later. Rank 1 is late, and rank 0 does the asserting."""

import time
import warnings
from datetime import timedelta

import pytest

pytest.importorskip("torch", reason="torch is not installed")

import torch
import torch.distributed as dist

import wiresum
from tests.torch_backend.ranks import from_torch_2_14, on_ranks

SHORT, LONG = timedelta(seconds=0.1), timedelta(days=365)


def within(timeout, kind):
    options = kind()
    options.timeout = timeout
    return options


def in_the_options(group):
    group.allreduce([torch.ones(1)], within(SHORT, dist.AllreduceOptions)).wait()


def in_named_options(group):
    group.broadcast([torch.ones(1)], opts=within(SHORT, dist.BroadcastOptions)).wait()


def in_the_short_form(group):
    group.allreduce(torch.ones(1), timeout=SHORT).wait()


def by_the_groups_method(group):
    group.set_timeout(SHORT)
    dist.recv(torch.ones(1), 1, group)


def by_torchs_function(group):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        dist.distributed_c10d._set_pg_timeout(SHORT, group)
    dist.all_reduce(torch.ones(1), group=group)


def in_a_monitored_barrier(group):
    dist.monitored_barrier(group, SHORT)


WAYS = in_the_options, in_named_options, in_the_short_form, by_the_groups_method, by_torchs_function


def time_out(rank, ways):
    for way in ways:
        group = dist.new_group()
        if rank == 0:
            with pytest.raises(wiresum.TimeoutError, match=r"after 0\.1 s waiting for rank 1"):
                way(group)
        dist.barrier()


def test_a_shorter_timeout_holds():
    on_ranks(2, time_out, WAYS)


@from_torch_2_14
@pytest.mark.parametrize("backend", ["wiresum", "cpu:wiresum,cuda:gloo"])
def test_a_shorter_timeout_holds_through_torchs_backend_interface(backend):
    on_ranks(2, time_out, (*WAYS, in_a_monitored_barrier), backend=backend)


def outlast_the_groups_timeout(rank):
    group = dist.new_group()
    if rank == 0:
        group.set_timeout(SHORT)
        with pytest.raises(ValueError, match="above 0"):
            group.set_timeout(timedelta(0))
    for call in (
        lambda: group.allreduce([torch.ones(1)], within(LONG, dist.AllreduceOptions)),
        lambda: group.barrier(within(LONG, dist.BarrierOptions)),
    ):
        if rank == 1:
            time.sleep(4 * SHORT.total_seconds())
        call().wait()
    if rank == 0:
        with pytest.raises(wiresum.TimeoutError, match=r"after 0\.1 s"):
            dist.barrier(group)
    dist.barrier()


def test_a_longer_timeout_holds_for_its_own_call_only():
    on_ranks(2, outlast_the_groups_timeout)


def leave_a_barrier_running(rank):
    if rank == 0:
        with pytest.raises(wiresum.TimeoutError, match="still under way"):
            dist.group.WORLD.barrier(within(SHORT, dist.BarrierOptions)).wait()
        dist.send(torch.ones(1), 1)
    else:
        dist.recv(torch.ones(1), 0)
        dist.barrier()
    dist.all_reduce(x := torch.ones(1))
    assert x == 2


def test_a_barrier_goes_on_after_its_own_timeout():
    on_ranks(2, leave_a_barrier_running)
