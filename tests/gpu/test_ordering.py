"""A call follows its caller's stream, holds nothing else up, and leaves no result half made."""

import gc
import os
import subprocess
import time

import numpy as np
import pytest

import wiresum
from tests.gpu.ranks import only_simulated
from tests.gpu.simulated import WAITS
from tests.gpu.test_queues import round_a_ring

COUNT = 700_000  # several slabs of int64


def add_one(x):
    x += 1


def copy(to, source):
    to[...] = source


def slowly_filled(gpu, value, seconds=0.05):
    """The current stream gives it this value in a while."""
    x = gpu.array(np.full(COUNT, value - 1))
    gpu.launch(add_one, gpu.array(np.zeros(1, int)))  # CUDA waits for the device to load a kernel
    gpu.sleep(seconds)
    gpu.launch(add_one, x)
    return x


def after_the_callers_stream(comm, gpu):
    with gpu.stream():
        for _ in range(3):
            x = comm.allreduce(slowly_filled(gpu, comm.rank + 1))
            with gpu.stream():  # which has waited for nothing
                assert (gpu.read(x)[::-1] == 3).all()

        # An output is not written while an earlier kernel has yet to read it.
        before = gpu.array(np.zeros(COUNT, int))
        x = slowly_filled(gpu, 10 + comm.rank)
        gpu.launch(copy, before, x)
        comm.broadcast(x, root=0)
        assert (gpu.read(before) == 10 + comm.rank).all()
        assert (gpu.read(x) == 10).all()

        x = slowly_filled(gpu, 20 + comm.rank, 0.05 + 0.05 * comm.rank)
        comm.recv(x, 0) if comm.rank else comm.send(x, 1)
        assert (gpu.read(x) == 20).all()


def test_a_call_follows_the_callers_stream_and_every_stream_sees_its_result(on_ranks):
    on_ranks(2, after_the_callers_stream)


def without_waiting_between(comm, gpu):
    x = gpu.array(np.full(COUNT, comm.rank + 1))
    works = [comm.allreduce(x, async_op=True) for _ in range(5)]
    works[-1].wait()
    assert (gpu.read(x) == 3 * 2**4).all()


def test_a_collective_sees_the_result_of_the_one_before(on_ranks):
    on_ranks(2, without_waiting_between)


def another_stream_is_not_waited_for(comm, gpu):
    x, y = gpu.array(np.ones(COUNT, int)), gpu.array(np.ones(COUNT, int))
    with gpu.stream() as busy:
        gpu.sleep(2 if comm.rank == 0 else 0)
    with gpu.stream():
        comm.allreduce(x)
    assert comm.rank or not busy.query()
    with busy:
        work = comm.allreduce(y, async_op=True)
    assert comm.rank or not (busy.query() or work.is_completed())
    assert (gpu.read(work.wait()) == 2).all()


def test_no_call_synchronises_the_device_and_an_asynchronous_one_not_its_stream(on_ranks):
    on_ranks(2, another_stream_is_not_waited_for)


def overtaking(comm, gpu):
    if comm.rank == 0:
        first = comm.send(slowly_filled(gpu, 1, 0.2), 1, async_op=True)
        comm.send(np.full(COUNT, 2), 1)
        first.wait()
        return None
    return [int(comm.recv(np.zeros(COUNT, int), 0)[-1]) for _ in range(2)]


def test_a_send_from_the_cpu_does_not_overtake_one_that_waits_for_its_stream(on_ranks):
    assert on_ranks(2, overtaking)[1] == [1, 2]


def dropped_at_once(comm, gpu):
    x = slowly_filled(gpu, comm.rank + 1)
    out = gpu.array(np.zeros(2 * COUNT, int))
    comm.allgather(out, x, async_op=True)
    del x
    gc.collect()
    others = [gpu.array(np.full(COUNT, -1)) for _ in range(3)]  # which may get the same memory
    comm.barrier()
    assert (gpu.read(out) == np.repeat([1, 2], COUNT)).all()
    assert all((gpu.read(each) == -1).all() for each in others)


def test_memory_is_not_reused_while_a_call_needs_it(on_ranks):
    on_ranks(2, dropped_at_once)


def with_a_root_that_leaves(comm, gpu):
    x = gpu.array(np.full(100, comm.rank))
    gpu.sleep(0.8 * comm.rank)
    comm.broadcast(x, root=0, algorithm="ring")
    return int(gpu.read(x)[0])


def with_a_sender_that_leaves(comm, gpu):
    x = gpu.array(np.full(100, comm.rank))
    gpu.sleep(0.8 * comm.rank)
    comm.recv(x, 0) if comm.rank else comm.send(x, 1)
    return int(gpu.read(x)[0])


@pytest.mark.parametrize("work", [with_a_root_that_leaves, with_a_sender_that_leaves])
def test_a_peer_that_has_done_its_part_may_leave_while_a_stream_is_busy(on_ranks, work):
    assert on_ranks(2, work) == [0, 0]


def disagreeing(comm, gpu):
    x = gpu.array(np.full(COUNT + comm.rank, 5))
    with pytest.raises(wiresum.MismatchError, match="700,001 int64"):
        comm.allreduce(x)
    with pytest.raises(wiresum.MismatchError, match="700,001 int64"):
        comm.recv(x, 0) if comm.rank else comm.send(x, 1)
    gpu.synchronize()
    assert (gpu.read(x) == 5).all()
    assert (gpu.read(comm.allreduce(x[:COUNT])) == 10).all()


@pytest.mark.parametrize("hosts", ["aa", "ab"])
def test_a_mismatch_changes_no_buffer(on_ranks, hosts):
    on_ranks(2, disagreeing, hosts=hosts)


def abandoned(comm, gpu):
    if comm.rank == 1:
        comm.recv(np.zeros(1), 0)
        return comm._calls.fail("it has crashed")
    x = slowly_filled(gpu, 7, 0.5)
    work = comm.allreduce(x, async_op=True)
    comm.send(np.zeros(1), 1)
    with pytest.raises(wiresum.PeerLostError, match="lost rank 1: it has crashed"):
        work.wait()
    with pytest.raises(wiresum.PeerLostError):
        comm.allreduce(x)
    assert (gpu.read(x) == 7).all()
    return None


def test_a_lost_peer_ends_a_call_that_still_waits_for_its_stream(on_ranks):
    on_ranks(2, abandoned)


def stuck(comm, gpu):
    if comm.rank == 1:
        comm.send(np.ones(9), 0)
        comm._set_timeout(20)
    else:
        x = gpu.array(np.zeros(9))
        gpu.sleep(1.5)
        with pytest.raises(wiresum.PeerLostError, match=r"CUDA stream did not reach .* 0\.3 s"):
            comm.recv(x, 1)
        gpu.synchronize()
        time.sleep(0.05)
        assert not gpu.read(x).any()
    with pytest.raises(wiresum.PeerLostError, match="lost rank 0"):
        comm.barrier()


def test_a_stream_that_stands_still_times_out_and_its_tensor_is_left_alone(on_ranks):
    on_ranks(2, stuck, timeout=0.3)


def with_a_faulty_device(comm, gpu):
    x = gpu.array(np.ones(COUNT))
    gpu.driver.fail_copies(comm.rank == 1)
    with pytest.raises(wiresum.PeerLostError, match=r"lost rank 1: .* an illegal memory access"):
        comm.allreduce(x)
    gpu.driver.fail_copies(False)


@only_simulated
def test_a_failed_copy_fails_the_call_on_every_rank(on_ranks):
    on_ranks(2, with_a_faulty_device)


def without_a_wait(comm, gpu, wait, work):
    gpu.driver.skip_wait(WAITS.index(wait))
    try:
        work(comm, gpu)
    except (AssertionError, wiresum.Error):
        comm._calls.fail("it has seen a wrong result")
        return "failed"
    return "passed"


@pytest.mark.wide
@only_simulated
@pytest.mark.parametrize("wait", WAITS)
def test_removing_any_kind_of_wait_fails_a_test(on_ranks, ranks, wait):
    work = round_a_ring if "value" in wait else after_the_callers_stream
    try:
        assert ("failed" in on_ranks(2, without_a_wait, wait, work)) == (wait != "none")
    finally:
        ranks.close()  # their streams may go on to write anywhere


def to_a_halting_receiver(comm, gpu):
    """Its halts leave the sender's messages queued, while their pinned memory is used again."""
    values = np.arange(6 << 20)
    halt = f"kill -STOP {os.getpid()}; sleep 0.02; kill -CONT {os.getpid()}; sleep 0.002"
    x = np.zeros_like(values) if comm.rank else gpu.array(values)
    comm.barrier()
    with subprocess.Popen(
        ["sh", "-c", "; ".join([halt] * 25 * comm.rank)], env={"PATH": os.defpath}
    ):
        comm.broadcast(x, 0, "ring")
    assert comm.rank == 0 or np.array_equal(x, values)


def test_a_message_that_has_not_left_outlives_its_slab(on_ranks):
    on_ranks(2, to_a_halting_receiver)
