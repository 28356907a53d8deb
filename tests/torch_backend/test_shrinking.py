"""torch's `shrink_group`. The ranks do the asserting."""

import os
import signal
from datetime import timedelta

import pytest

pytest.importorskip("torch", reason="torch is not installed")

import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import SHRINK_ABORT, _get_default_store

import wiresum
from tests.torch_backend.ranks import on_ranks
from wiresum.torch import Options


def assert_members(rank, members, group=None):
    """`rank` and `members` are those that the job began with."""
    dist.all_reduce(marks := torch.eye(4)[rank], group=group)
    assert marks.nonzero().flatten().tolist() == members
    assert (dist.get_rank(group), dist.get_world_size(group)) == (members.index(rank), len(members))


def two_die_in_turn(rank):
    members = [0, 1, 2, 3]
    for victim in (0, 2):
        dist.barrier()
        if rank == victim:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(wiresum.PeerLostError):
            dist.all_reduce(torch.ones(4))
        assert dist.shrink_group([members.index(victim)]) is dist.group.WORLD
        members.remove(victim)
        assert_members(rank, members)
        assert dist.get_process_group_ranks(dist.group.WORLD) == list(range(len(members)))

    assert_members(rank, members, dist.new_group([0, 1]))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([[float(rank)]])).backward()
    assert model.module.weight.grad.item() == (1 + 3) / 2


@pytest.mark.wide
def test_the_default_group_shrinks_twice_and_trains_on():
    on_ranks(4, two_die_in_turn, killed=(0, 2))


def a_subgroup_drops_a_live_rank(rank):
    group = dist.new_group([1, 2, 3], pg_options=Options(algorithm="ring"))
    if rank > 0:
        work = dist.all_reduce(x := torch.full([1 << 20], rank), group=group, async_op=True)
    if rank > 1:
        with pytest.raises(TypeError, match=r"must be a wiresum\.torch\.Options"):
            dist.shrink_group([0], group, pg_options="ring")
        group = dist.shrink_group([0], group)
        assert work.is_completed() and work.wait() and (x == 6).all()
        assert_members(rank, [2, 3], group)
        assert group.stats()["algorithms"] == {"ring": 1}
        assert dist.get_process_group_ranks(group) == [2, 3]
        dist.broadcast(root := torch.tensor(rank), src=2, group=group)
        assert root == 2
    assert_members(rank, [0, 1, 2, 3])


def test_a_subgroup_finishes_its_calls_and_keeps_its_options_and_global_ranks():
    on_ranks(4, a_subgroup_drops_a_live_rank)


def a_rank_is_silent(rank):
    store = _get_default_store()
    dist.barrier()
    if rank == 1:
        return store.wait(["shrunk"], timedelta(seconds=100))
    stuck = dist.all_reduce(torch.ones(4), async_op=True).get_future()
    group = dist.shrink_group([1], shrink_flags=SHRINK_ABORT, pg_options=Options(algorithm="ring"))
    with pytest.raises(RuntimeError, match="PeerLostError"):
        stuck.wait()
    assert_members(rank, [0, 2])
    assert group.stats()["algorithms"] == {"ring": 1}
    return store.set("shrunk", "")


def test_an_abort_does_not_wait_for_a_silent_rank():
    on_ranks(3, a_rank_is_silent)


def the_store_dies(rank):
    own = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    dist.broadcast(port := torch.tensor(own.port), src=0)
    dist.destroy_process_group()
    dist.init_process_group(
        "wiresum", store=dist.TCPStore("127.0.0.1", int(port)), rank=rank, world_size=3
    )
    dist.barrier()
    if rank == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(wiresum.PeerLostError):
        dist.barrier()
    dist.shrink_group([0])
    assert_members(rank, [1, 2])


@pytest.mark.wide
def test_it_needs_no_store():
    on_ranks(3, the_store_dies, killed=(0,))
