"""Persistent requests and queues, when they are misused or a peer fails."""

import ctypes
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import wiresum
from tests.hostlib.test_queues import LIBC, exchange


def send_or_receive(comm, x, **options):
    """Rank 0 sends to rank 1."""
    return comm.recv_init(x, 0) if comm.rank else comm.send_init(x, 1, **options)


def test_a_wrong_start_is_refused_whole_and_overwrites_nothing(on_ranks):
    def work(comm):
        x, y, queue, other = np.ones(3), np.zeros(3), comm.queue(), comm.queue()
        send, receive, single = comm.send_init(x, 0), comm.recv_init(y, 0), comm.recv_init(y, 0, 5)
        comm.match([send, receive])
        with pytest.raises(ValueError, match="recv_init from rank 0 with tag 5 is not matched"):
            queue.enqueue_start([send, receive, single])
        with pytest.raises(ValueError, match="listed twice"):
            queue.enqueue_start([send, receive, send])
        with pytest.raises(ValueError, match="not started in this queue"):
            queue.enqueue_wait([send])
        with pytest.raises(ValueError, match="given to match already"):
            comm.match([send])
        with comm.split(0) as twin, pytest.raises(ValueError, match="another communicator"):
            twin.queue().enqueue_start([send])
        queue.enqueue_start([receive])
        for each in queue, other:
            with pytest.raises(wiresum.Error, match="already started"):
                each.enqueue_start([send, receive])
        queue.wait()
        assert (receive.started, send.started, y.any()) == (True, False, False)

        queue.enqueue_wait(receive)
        with pytest.raises(ValueError, match="last in another queue"):
            other.enqueue_start(receive)
        exchange(other, send)
        queue.wait()
        return y.tolist()

    assert on_ranks(1, work) == [[1, 1, 1]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda comm, queue: comm.recv_init(np.zeros(1), None), "src=None must be an integer"),
        (lambda comm, queue: comm.recv_init(b"abc", 0), "read-only"),
        (lambda comm, queue: comm.send_init(b"abc", 0, tag=1 << 56), "tag="),
        (lambda comm, queue: comm.allreduce_init(np.zeros(1), "band"), "does not apply"),
        (lambda comm, queue: comm.match([comm.barrier(async_op=True)]), "but got Work"),
        (lambda comm, queue: comm.halo_init(np.zeros((5, 5)), (1, 2)), "makes 2 tiles for 1 ranks"),
        (lambda comm, queue: comm.halo_init(np.zeros((5, 5)), 1), "two entries"),
        (lambda comm, queue: comm.halo_init(np.zeros((5, 9)), (1, 1), 2), "at least 6 rows"),
        (lambda comm, queue: comm.halo_init(np.zeros(9, "c8"), (1, 1)), r"shape \(9,\)"),
        (lambda comm, queue: queue.enqueue_start(None), "but got NoneType"),
        (lambda comm, queue: queue.enqueue_start([], after=3), "a counter and a value"),
        (lambda comm, queue: queue.enqueue_add(3), "expected a wiresum.Counter"),
        (lambda comm, queue: queue.enqueue_add(wiresum.Counter(), -1), "amount=-1"),
        (lambda comm, queue: queue.enqueue_compute(1234), "but got int"),
        (lambda comm, queue: queue.enqueue_compute(np.zeros(1)), "but got ndarray"),
        (lambda comm, queue: queue.enqueue_compute(ctypes.CFUNCTYPE(None)(int)), "have the type"),
        (lambda comm, queue: queue.enqueue_compute(ctypes.CFUNCTYPE(ctypes.c_int)()), "the type"),
        (lambda comm, queue: queue.enqueue_compute(LIBC.abs, "x"), "but got str"),
        (lambda comm, queue: queue.enqueue_compute(LIBC.abs, np.zeros(8)[::2]), "contiguous"),
        (lambda comm, queue: (comm.close(), queue.enqueue_compute(int)), "is closed"),
        (lambda comm, queue: (queue.enqueue_compute(queue.wait), queue.wait()), "its own queue"),
        (lambda comm, queue: wiresum.Counter().wait(1, timeout=0.01), "counter is 0, not 1"),
    ],
)
def test_refusals(on_ranks, call, words):
    def work(comm):
        with pytest.raises(wiresum.Error, match=words):
            call(comm, comm.queue())

    assert on_ranks(1, work) == [None]


@pytest.mark.parametrize(
    ("y", "expects"),
    [(np.zeros(1025, "f4"), "1,025 float32"), (np.zeros(1024, "i4"), "1,024 int32")],
)
def test_ends_that_differ_fail_to_match_on_both_ranks(on_ranks, y, expects):
    def work(comm):
        odd = send_or_receive(comm, y if comm.rank else np.ones(1024, "f4"))
        fine = send_or_receive(comm, np.ones(2))
        with pytest.raises(wiresum.MismatchError) as refusal:
            comm.match([odd, fine])
        comm.barrier()
        return str(refusal.value), odd.matched, fine.matched

    words = f"with tag 0, rank 0 sends 1,024 float32 to rank 1, which expects {expects}"
    assert on_ranks(2, work) == [(f"the ranks disagree: {words}", False, True)] * 2
    assert not y.any()


def test_collectives_that_differ_fail_to_match_on_every_rank(on_ranks):
    def work(comm):
        comm.match(comm.allreduce_init(np.zeros(3)) if comm.rank else comm.barrier_init())

    for error in on_ranks(3, work):
        assert isinstance(error, wiresum.MismatchError)
        assert "rank 0 called match of barrier_init; ranks 1 and 2 called" in str(error)
        assert "allreduce_init with 3 float64" in str(error)


@pytest.mark.parametrize("count", [1, 1 << 20])
def test_a_ready_send_without_its_receive_fails_at_both_ends(on_ranks, count):
    def work(comm):
        x, queue = np.full(count, 1 - comm.rank), comm.queue()
        request = send_or_receive(comm, x, ready=True)
        comm.match(request)
        if comm.rank:
            comm.barrier()
        exchange(queue, request)
        words = "rank 0 made a ready send with tag 0 before rank 1 had started its receive"
        with pytest.raises(wiresum.MismatchError, match=words):
            queue.wait()
        if comm.rank == 0:
            comm.barrier()
        untouched = bool((x == 1 - comm.rank).all())

        x *= 5
        if comm.rank:
            queue.enqueue_start(request)
            queue.wait()
        comm.barrier()
        if comm.rank == 0:
            queue.enqueue_start(request)
        queue.enqueue_wait(request)
        queue.wait()
        return untouched, bool((x == 5).all())

    assert on_ranks(2, work, hosts="ab") == [(True, True)] * 2


def test_a_ready_send_is_confirmed_after_its_receiver_has_closed(on_ranks):
    def work(comm):
        request, queue = send_or_receive(comm, np.zeros(1), ready=True), comm.queue()
        comm.match(request)
        if comm.rank:
            queue.enqueue_start(request)
            queue.wait()
        comm.barrier()
        if comm.rank == 0:
            queue.enqueue_start(request)
        queue.enqueue_wait(request)
        queue.enqueue_compute(time.sleep, 0.3 * (comm.rank == 0))
        queue.wait()

    assert on_ranks(2, work) == [None, None]


@pytest.mark.parametrize(
    ("kernel", "argument", "error", "words"),
    [
        (lambda: 1 / 0, None, ZeroDivisionError, "division"),
        (LIBC.abs, 7, wiresum.Error, "compute step 2 returned 7"),
    ],
)
def test_a_failing_step_drains_the_queue_which_then_works_again(
    on_ranks, kernel, argument, error, words
):
    def work(comm):
        y, ran, queue = np.zeros(1), [], comm.queue()
        send, receive = comm.send_init(np.ones(1), 0), comm.recv_init(y, 0)
        comm.match([send, receive])
        queue.enqueue_start(receive)
        queue.enqueue_compute(ran.append, "before")
        queue.enqueue_compute(kernel, argument)
        queue.enqueue_start(send)
        queue.enqueue_wait(receive)
        queue.enqueue_compute(ran.append, "after")
        with pytest.raises(error, match=words):
            queue.wait()
        assert (ran, y[0], send.started, receive.started) == (["before"], 0, False, True)
        queue.enqueue_start(send)
        queue.enqueue_wait([send, receive])
        queue.wait()
        return y[0]

    assert on_ranks(1, work) == [1]


def requests_of_kind(comm, kind):
    if kind == "allreduce":
        return comm.allreduce_init(np.zeros(5))
    sends = (kind == "send") == (comm.rank == 0)
    return (comm.send_init if sends else comm.recv_init)(np.zeros(5), 1 - comm.rank)


@pytest.mark.parametrize("kind", ["send", "receive", "allreduce"])
@pytest.mark.parametrize("abruptly", [False, True])
def test_a_lost_peer_comes_out_of_wait(on_ranks, kind, abruptly):
    # Short sends run ahead, so rank 1 could otherwise be gone while rank 0 is still in its match.
    matched = threading.Barrier(2, timeout=20)

    def work(comm):
        request, queue, steps = requests_of_kind(comm, kind), comm.queue(), wiresum.Counter()
        comm.match(request)
        matched.wait()
        for _ in range(3 if comm.rank else 1000):
            exchange(queue, request)
            queue.enqueue_add(steps)
        if comm.rank and abruptly:
            queue.enqueue_wait_for(steps, 99)
            steps.wait(3, timeout=20)
            raise KeyError
        if comm.rank:
            return queue.wait()
        with pytest.raises(wiresum.PeerLostError, match="lost rank 1"):
            queue.wait()
        return steps.value < 1000

    survivor, other = on_ranks(2, work)
    assert survivor is True
    assert isinstance(other, KeyError if abruptly else type(None))


@pytest.mark.parametrize("kind", ["receive", "allreduce"])
def test_a_rank_that_never_starts_is_named(on_ranks, kind):
    over = threading.Event()

    def work(comm):
        absent = 1 if kind == "receive" else 2
        request, queue = requests_of_kind(comm, kind), comm.queue()
        comm.match(request)
        if comm.rank == absent:
            return over.wait(20)
        exchange(queue, request)
        with pytest.raises(wiresum.TimeoutError, match=f"waiting for rank {absent},"):
            queue.wait()
        over.set()
        return True

    size = 2 if kind == "receive" else 3
    assert on_ranks(size, work, timeout=2.0) == [True] * size


def test_a_counter_that_nobody_raises_times_out(on_ranks):
    def work(comm):
        barrier, queue = comm.barrier_init(), comm.queue()
        comm.match(barrier)
        queue.enqueue_start(barrier, after=(wiresum.Counter(), 4))
        queue.enqueue_wait(barrier)
        queue.wait()

    (error,) = on_ranks(1, work, timeout=0.2)
    assert isinstance(error, wiresum.TimeoutError)
    assert "waiting for a counter to reach 4; it is 0" in str(error)


def test_a_request_without_a_partner_is_named(on_ranks):
    errors = on_ranks(2, lambda comm: comm.match(send_or_receive(comm, np.zeros(1), tag=4)), 0.5)
    assert "the send_init to rank 1 with tag 4 found no match" in str(errors[0])
    assert "the recv_init from rank 0 with tag 0 found no match" in str(errors[1])


@pytest.mark.parametrize("move", ["x.data = x + 1", "x.share_memory_()", "x.resize_(1 << 20)"])
def test_a_tensor_that_has_moved_is_refused(on_ranks, move):
    torch = pytest.importorskip("torch", reason="torch is not installed")

    def work(comm):
        x, queue = torch.ones(4), comm.queue()
        request = comm.allreduce_init(x)
        comm.match(request)
        exchange(queue, request)
        queue.wait()
        exec(move, {"x": x})
        with pytest.raises(ValueError, match="has been given other memory"):
            queue.enqueue_start(request)

    assert on_ranks(1, work) == [None]


def test_queues_that_are_dropped_without_a_wait_end_their_threads(on_ranks):
    def threads():
        return len(list(Path("/proc/self/task").iterdir()))

    def work(comm):
        done = wiresum.Counter()
        before = threads()
        for turn in range(200):
            comm.queue().enqueue_add(done)
            done.wait(turn + 1, timeout=20)
        return threads() - before

    assert on_ranks(1, work)[0] < 50


@pytest.mark.parametrize("opening", ["with wiresum.init() as comm:", "if comm := wiresum.init():"])
def test_an_uncaught_exception_ends_a_program_whose_queue_never_would(master, opening):
    program = f"""
import wiresum
{opening}
    queue, began = comm.queue(), wiresum.Counter()
    queue.enqueue_compute(lambda: (began.add(), began.wait(2)))
    began.wait(1)
    raise KeyError("the producer failed")
"""
    place = {
        "RANK": "0",
        "WORLD_SIZE": "1",
        "MASTER_ADDR": master[0],
        "MASTER_PORT": str(master[1]),
    }
    command, environment = [sys.executable, "-c", program], os.environ | place
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=60, check=False
    )
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "KeyError: 'the producer failed'")
