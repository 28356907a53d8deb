"""`new_group`, also when the ranks disagree, and `pg_options`. The ranks do the asserting."""

import json
import re
from datetime import timedelta

import pytest

pytest.importorskip("torch", reason="torch is not installed")

import torch
import torch.distributed as dist

import wiresum
from tests.torch_backend.ranks import on_ranks
from wiresum.torch import Options


def summed_with(group):
    """The global ranks whose tensors a sum in this group adds."""
    dist.all_reduce(marks := torch.eye(dist.get_world_size())[dist.get_rank()], group=group)
    return marks.nonzero().flatten().tolist()


def each_lists_only_its_own_group(rank):
    for groups in ([[0, 1], [2, 3]], [[0, 3], [1, 2]], [[0, 1], [2, 3]], [[0], [1, 2, 3]]):
        members = next(members for members in groups if rank in members)
        assert summed_with(dist.new_group(members)) == members


def the_order_differs(rank):
    order = [[0, 1], [2, 3]] if rank in (0, 3) else [[2, 3], [0, 1]]
    for members, group in [(members, dist.new_group(members)) for members in order]:
        assert rank not in members or summed_with(group) == members


def an_earlier_run_left_a_deadlock_in_the_store(rank):
    if rank == 0:
        calls = [[1, [0, 1, 2], "old"], [0, [0, 1], "older"], [1, [0, 1, 2], "old"]]
        dist.distributed_c10d._get_default_store().set("wiresum/new_group/1", json.dumps(calls))
    dist.barrier()
    if rank == 0:
        with pytest.raises(wiresum.TimeoutError, match="waiting for rank 1 "):
            dist.new_group([0, 1], timedelta(seconds=0.1))
    else:
        dist.new_group([0])
    dist.barrier()
    group = dist.new_group([0, 1])
    assert rank > 1 or summed_with(group) == [0, 1]


def some_never_ask_for_the_group(rank):
    if rank == 2:
        words = "after 0.1 s waiting for ranks 0 and 3 to call new_group([0, 2, 3])"
        with pytest.raises(wiresum.TimeoutError, match=re.escape(words)):
            dist.new_group([0, 2, 3], timedelta(seconds=0.1))
    else:
        dist.new_group([rank])


def errors_give_global_ranks(rank):
    group = dist.new_group([1, 3])
    if rank in (1, 3):
        with pytest.raises(wiresum.MismatchError, match=r"rank 1 \(global rank 3\) called"):
            dist.all_reduce(torch.ones(rank), group=group)
        with pytest.raises(wiresum.MismatchError, match=r"rank 1 \(global rank 3\) called"):
            dist.all_reduce(torch.ones(rank).to_sparse(), group=group)
    if rank == 1:
        with pytest.raises(wiresum.PeerLostError, match=r"lost rank 1 \(global rank 3\)"):
            dist.barrier(group)
    if rank == 3:
        dist.destroy_process_group(group)


def options_choose_the_algorithm(rank):
    group = dist.new_group(pg_options=Options(algorithm="ring"))
    assert summed_with(group) == [0, 1, 2, 3]
    dist.all_to_all_single(torch.empty(4), torch.ones(4), group=group)  # which has no ring
    assert group.stats()["choices"]["allreduce"] == "ring"
    group = dist.new_group(pg_options=Options(precision="fast" if rank == 2 else "full"))
    with pytest.raises(wiresum.MismatchError, match=r"rank 2 called .* precision=fast"):
        dist.all_reduce(torch.ones(4, dtype=torch.float16), group=group)


def other_options_are_not_ignored(rank):
    with pytest.warns(UserWarning, match="those of another backend have no effect"):
        group = dist.new_group(pg_options=dist.ProcessGroupGloo._Options())
    assert summed_with(group) == [0, 1, 2, 3]
    with pytest.raises(TypeError, match=r"must be a wiresum\.torch\.Options, not dict"):
        dist.new_group(pg_options={"algorithm": "ring"})
    with pytest.raises(ValueError, match="algorithm='rink' is not available; use one of auto"):
        Options(algorithm="rink")


def in_turn(rank, *checks):
    for check in checks:
        check(rank)
        dist.barrier()


def test_ranks_get_the_group_that_they_listed():
    checks = each_lists_only_its_own_group, the_order_differs
    on_ranks(4, in_turn, *checks, an_earlier_run_left_a_deadlock_in_the_store)


def test_errors_name_the_ranks():
    on_ranks(4, in_turn, some_never_ask_for_the_group, errors_give_global_ranks)


def test_pg_options():
    on_ranks(4, in_turn, options_choose_the_algorithm, other_options_are_not_ignored)


def wait_for_each_other(rank, asked):
    if asked[rank] == [rank]:
        dist.new_group([rank])
    else:
        words = f"rank 0 is in new_group({asked[0]}); rank 1 is in new_group({asked[1]})"
        with pytest.raises(wiresum.MismatchError, match=re.escape(words)):
            dist.new_group(asked[rank], backend="wiresum")
    dist.barrier()


@pytest.mark.parametrize(
    ("asked", "backend"),
    [([[0, 1], [0, 1, 2], [2]], "wiresum"), ([[0, 1], [1, 2], [0, 2]], "gloo")],
)
def test_ranks_that_wait_for_each_other_are_told_before_the_timeout(asked, backend):
    on_ranks(3, wait_for_each_other, asked, backend=backend)


def start_again_in_one_store(rank):
    """As torchrun's restarts do. At some attempts, one rank dies before it arrives."""
    store = dist.PrefixStore("kept", dist.distributed_c10d._get_default_store())
    for turn, lonely in enumerate((None, 0, None, 1, 1, None)):
        if dist.is_initialized():
            dist.destroy_process_group()
        dist.distributed_c10d._world.group_count = 0  # as in a new process
        store.set(f"{turn}/{rank}", "")
        store.wait([f"{turn}/0", f"{turn}/1"])
        if lonely is None:
            dist.init_process_group("wiresum", store=store, rank=rank, world_size=2)
            assert summed_with(None) == summed_with(dist.new_group([0, 1])) == [0, 1]
        elif lonely == rank:
            with pytest.raises(wiresum.TimeoutError, match=f"waiting for rank {1 - rank}"):
                dist.init_process_group("wiresum", None, timedelta(seconds=0.1), 2, rank, store)


def test_ranks_meet_in_a_store_that_failed_attempts_have_used():
    on_ranks(2, start_again_in_one_store)
