"""Our calls in torch.profiler."""

import time

import pytest

pytest.importorskip("torch", reason="torch is not installed")

import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile

from tests.torch_backend.ranks import on_ranks

LATE = 0.3  # seconds


def our_events(profiler):
    """Each with its input's sizes, and when it began and ended, in seconds."""
    events = sorted(profiler.events(), key=lambda event: event.time_range.start)
    return [
        (event.name, event.input_shapes, event.time_range.start / 1e6, event.time_range.end / 1e6)
        for event in events
        if event.name.startswith(("wiresum:", "mark"))
    ]


def profiled_calls(rank):
    x, whole = torch.ones(3, 5), torch.empty(6, 5)
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        if rank == 1:
            dist.recv(torch.empty(1), 0)
            time.sleep(LATE)
        work = dist.all_reduce(x, async_op=True)
        if rank == 0:
            dist.send(torch.ones(1), 1)
        dist.broadcast(torch.ones(7), 0)  # it ends after the sum
        time.sleep(2 * LATE)
        with torch.profiler.record_function("mark"):
            work.wait()
        dist.all_gather(list(whole.split(3)), x)
        dist.reduce_scatter_tensor(x, whole)
        dist.barrier()
        with pytest.raises(ValueError, match="root"):
            dist.group.WORLD.broadcast([x], from_root(2))
    dist.barrier()
    return our_events(profiler)


def from_root(root):
    options = dist.BroadcastOptions()
    options.rootRank = root
    return options


def test_calls_appear_with_their_sizes_and_last_until_they_end():
    events, _ = on_ranks(2, profiled_calls)
    assert [event[:2] for event in events] == [
        ("wiresum:all_reduce", [[3, 5]]),
        ("wiresum:send", [[1]]),
        ("wiresum:broadcast", [[7]]),
        ("mark", []),
        ("wiresum:all_gather", [[3, 5]]),
        ("wiresum:reduce_scatter", [[6, 5]]),
        ("wiresum:barrier", []),
        ("wiresum:broadcast", [[3, 5]]),
    ]
    (_, _, began, ended), waited_at = events[0], events[3][2]
    assert began + LATE <= ended < waited_at


def outlast_the_profiler(rank):
    x = torch.full([4], rank + 1.0)
    if rank == 1:
        dist.recv(torch.empty(1), 0)
    with profile(activities=[ProfilerActivity.CPU]):
        work = dist.all_reduce(x, async_op=True)
    if rank == 0:
        dist.send(torch.ones(1), 1)
    work.wait()
    return x.tolist()


@pytest.mark.wide
def test_a_call_may_outlast_the_profiler():
    assert on_ranks(2, outlast_the_profiler) == [[3.0] * 4] * 2


def outlast_a_profiler(rank):
    with profile(activities=[ProfilerActivity.CPU]) as first:
        work = dist.irecv(torch.empty(1), 1 - rank)
    with profile(activities=[ProfilerActivity.CPU]) as second:
        dist.send(torch.ones(1), 1 - rank)
        is_open = work._span._over is not None
        work.wait()
    return is_open, [[event[0] for event in our_events(each)] for each in (first, second)]


def test_a_call_ends_with_its_profiler_and_writes_nothing_into_the_next():
    assert on_ranks(2, outlast_a_profiler) == [(False, [["wiresum:recv"], ["wiresum:send"]])] * 2
