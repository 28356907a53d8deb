"""Persistent requests in queues, when all goes well."""

import ctypes
import gc
import importlib.util
import platform
import re
import threading
import time
import weakref

import numpy as np
import pytest

import wiresum
from examples import life
from tests.tensors import random_tensor
from tests.wide import matrix

LIBC = ctypes.CDLL(None)


def exchange(queue, requests):
    queue.enqueue_start(requests)
    queue.enqueue_wait(requests)


@pytest.mark.parametrize("hosts", ["aaa", "abc"])
@pytest.mark.parametrize("count", [0, 1, 16_384, 16_385, 65_536, 1_000_001])
@pytest.mark.parametrize("ready", [False, True])
def test_every_start_carries_what_the_buffer_then_holds(on_ranks, count, hosts, ready):
    turns = 3 if count > 100_000 else 150
    inputs = [random_tensor("int32", count, rank) for rank in range(3)]

    def work(comm):
        x, y, right = inputs[comm.rank].copy(), np.zeros(2 * count, np.int32)[::-2], []
        send = comm.send_init(x, (comm.rank + 1) % 3, ready=ready)
        receive, barrier = comm.recv_init(y, (comm.rank - 1) % 3), comm.barrier_init()
        comm.match([send, receive, barrier])

        def check(turn):
            right.append(np.array_equal(y, inputs[comm.rank - 1] + turn))
            x[:] += 1

        queue = comm.queue()
        for turn in range(turns):
            queue.enqueue_start(receive)
            if ready:
                exchange(queue, barrier)
            queue.enqueue_start(send)
            queue.enqueue_wait([send, receive])
            queue.enqueue_compute(check, turn)
        queue.wait()
        return right

    assert on_ranks(3, work, hosts=hosts) == [[True] * turns] * 3


def test_a_short_send_runs_ahead_of_its_receive_and_a_long_one_waits(on_ranks):
    def work(comm):
        short, long, seen = np.zeros(1, np.int64), np.full(1 << 17, comm.rank), []
        make = comm.recv_init if comm.rank else comm.send_init
        requests = [make(short, 1 - comm.rank), make(long, 1 - comm.rank)]
        comm.match(requests)
        queues, sent = [comm.queue(), comm.queue()], wiresum.Counter()
        if comm.rank:
            comm.barrier()
        for turn in range(200):
            if comm.rank == 0:
                queues[0].enqueue_compute(short.fill, turn)
            exchange(queues[0], requests[0])
            queues[0].enqueue_compute(lambda: seen.append(int(short[0])))
            queues[0].enqueue_add(sent)
        exchange(queues[1], requests[1])
        if comm.rank == 0:
            sent.wait(64, timeout=20)
            with pytest.raises(wiresum.TimeoutError, match="still at work"):
                queues[1].wait(0.2)
            assert sent.value == 64
            comm.barrier()
        for queue in queues:
            queue.wait()
        return seen, long.any()

    assert on_ranks(2, work) == [(list(range(200)), False)] * 2


@matrix("count, algorithm", [7, 1_500_001, 0], ["auto", "ring", "tree", "hierarchical"])
def test_allreduce_gives_the_bits_of_the_plain_call(on_ranks, algorithm, count):
    turns = 2 if count > 7 else 300
    inputs = [[random_tensor("float32", count, [r, t]) for r in range(4)] for t in range(turns)]

    def work(comm):
        x, results = np.empty(count, np.float32), []
        request, queue = comm.allreduce_init(x, "avg", algorithm), comm.queue()
        comm.match(request)
        for given in inputs:
            queue.enqueue_compute(lambda own: np.copyto(x, own), given[comm.rank])
            exchange(queue, request)
            queue.enqueue_compute(lambda: results.append(x.copy()))
        queue.wait()
        expected = [comm.allreduce(given[comm.rank].copy(), "avg", algorithm) for given in inputs]
        return np.array_equal(results, expected)

    assert on_ranks(4, work, hosts="aabb") == [True] * 4


def test_a_barrier_holds_every_rank_until_the_last_has_come(on_ranks):
    arrived = wiresum.Counter()

    def work(comm):
        barrier, queue, seen = comm.barrier_init(), comm.queue(), []
        comm.match([barrier])
        for turn in range(6):
            queue.enqueue_compute(time.sleep, 0.02 * (turn % 3 == comm.rank))
            queue.enqueue_add(arrived)
            exchange(queue, barrier)
            queue.enqueue_compute(lambda: seen.append(arrived.value))
        queue.wait()
        return [count // 3 for count in seen]

    assert on_ranks(3, work) == [[1, 2, 3, 4, 5, 6]] * 3


def test_a_start_sends_no_digest(on_ranks):
    def work(comm):
        x = np.zeros(1)
        requests = [(comm.recv_init if comm.rank else comm.send_init)(x, 1 - comm.rank)]
        requests.append(comm.allreduce_init(np.zeros(1)))
        comm.match(requests)
        queue = comm.queue()
        comm.barrier()
        before = comm.stats()["bytes_sent"]
        for _ in range(10):
            exchange(queue, requests)
        queue.wait()
        sent = comm.stats()["bytes_sent"] - before
        together.wait()
        return sent

    together, frame = threading.Barrier(2, timeout=20), 32 + 8
    assert on_ranks(2, work, hosts="ab") == [20 * frame, 10 * frame]


def test_a_thousand_exchanges_while_the_gil_is_held(on_ranks):
    """The ranks are threads of this interpreter, so one call that keeps the GIL stops them all."""
    go, done, together = wiresum.Counter(), wiresum.Counter(), threading.Barrier(2, timeout=20)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_double)
    wait_with_gil = ctypes.cast(wiresum.Counter.native_wait, prototype)

    def work(comm):
        # Each step swaps the two ranks' numbers.
        numbers = np.full((2, 1), comm.rank + 1, np.uint32)
        pairs = [
            [
                comm.send_init(numbers[i], 1 - comm.rank),
                comm.recv_init(numbers[1 - i], 1 - comm.rank),
            ]
            for i in range(2)
        ]
        comm.match(pairs[0] + pairs[1])
        queue = comm.queue()
        queue.enqueue_wait_for(go, 1)
        for turn in range(1001):
            exchange(queue, pairs[turn % 2])
            queue.enqueue_compute(LIBC.sched_yield)
        queue.enqueue_add(done)
        together.wait()
        if comm.rank == 0:
            add_with_gil = ctypes.cast(
                wiresum.Counter.native_add,
                ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p, ctypes.c_uint64),
            )
            assert done.value == 0
            assert (add_with_gil(go.address, 1), wait_with_gil(done.address, 2, 20)) == (1, 0)
        together.wait()
        queue.wait()
        return int(numbers[1, 0])

    assert on_ranks(2, work, hosts="ab") == [2, 1]


def test_queues_and_overlapping_communicators_keep_their_messages_apart(on_ranks):
    """All use the same tag and size, and each rank starts them in another order."""

    def work(comm):
        with comm.split(0) as twin, comm.split(comm.rank // 2) as pair:
            lanes = []
            for number, group in enumerate([comm, comm, twin, pair]):
                x, y, total = (np.full(3, 10 * number + comm.rank) for _ in range(3))
                requests = [
                    group.send_init(x, (group.rank + 1) % group.size),
                    group.recv_init(y, (group.rank - 1) % group.size),
                    group.allreduce_init(total, "max"),
                ]
                group.match(requests)
                lanes.append((group.queue(), requests, y, total))
            for queue, requests, _, _ in lanes[comm.rank :] + lanes[: comm.rank]:
                for _ in range(50):
                    exchange(queue, requests)
            comm.send(np.full(3, -comm.rank), (comm.rank + 1) % 4)
            plain = comm.allreduce(comm.recv(np.empty(3, int), (comm.rank - 1) % 4))
            for queue, *_ in lanes:
                queue.wait()
            return [(y[0], total[0]) for _, _, y, total in lanes], plain[0]

    for rank, (lanes, plain) in enumerate(on_ranks(4, work, hosts="abcc")):
        whole = [(10 * number + (rank - 1) % 4, 10 * number + 3) for number in range(3)]
        assert (lanes, plain) == ([*whole, (30 + (rank ^ 1), 30 + (rank | 1))], -6)


def test_a_kernel_releases_a_deferred_start_while_it_runs(on_ranks):
    def work(comm):
        x, filled, answered = np.zeros(4), wiresum.Counter(), threading.Event()
        request = (comm.recv_init if comm.rank else comm.send_init)(x, 1 - comm.rank)
        comm.match(request, async_op=True).wait()
        queue = comm.queue()
        if comm.rank:
            exchange(queue, request)
            queue.wait()
            return comm.send(x, 0).tolist()

        def kernel():
            time.sleep(0.1)
            x[:] = 7
            wiresum.Counter.native_add(filled.address, 2)
            assert answered.wait(20)

        queue.enqueue_start(request, after=(filled, 2))
        queue.enqueue_compute(kernel)
        queue.enqueue_wait(request)
        echo = comm.recv(np.empty(4), 1)
        answered.set()
        queue.wait()
        return echo.tolist()

    assert on_ranks(2, work) == [[7] * 4] * 2


def test_numba_kernels_work_on_buffers_and_counters(on_ranks):
    numba = pytest.importorskip("numba", reason="Numba is not installed")
    counter, add = wiresum.Counter(), wiresum.Counter.native_add
    address = counter.address

    @numba.cfunc("intc(voidptr)")
    def double(data):
        numba.carray(data, 3, np.int64)[:] *= 2
        add(address, 5)
        return 0

    def work(comm):
        x, queue = np.arange(3), comm.queue()
        for _ in range(4):
            queue.enqueue_compute(double, x)
        queue.wait()
        return x.tolist(), counter.value

    assert on_ranks(1, work) == [([0, 16, 32], 20)]


def test_every_form_of_argument_reaches_a_native_step(on_ranks):
    seen, number, array = [], ctypes.c_int(), np.zeros(2)
    step = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda data: seen.append(data) or 0)

    def work(comm):
        queue = comm.queue()
        for argument in None, 64, array, number, ctypes.byref(number), ctypes.pointer(number):
            queue.enqueue_compute(step, argument)
        queue.wait()

    assert on_ranks(1, work) == [None]
    assert seen == [None, 64, array.ctypes.data, *[ctypes.addressof(number)] * 3]


def test_buffers_live_while_a_request_or_a_queue_needs_them(on_ranks):
    def work(comm):
        x, go = np.arange(1 << 20) * (1 - comm.rank), wiresum.Counter()
        request = (comm.recv_init if comm.rank else comm.send_init)(x, 1 - comm.rank)
        comm.match(request)
        buffer, queue = weakref.ref(x), comm.queue()
        queue.enqueue_wait_for(go, 1)
        exchange(queue, request)
        del x, request
        gc.collect()
        kept = buffer()
        go.add()
        queue.wait()
        right = np.array_equal(kept, np.arange(1 << 20))
        del kept
        return right, buffer()

    assert on_ranks(2, work) == [(True, None)] * 2


def test_closing_finishes_a_dropped_queue_and_leaves_a_started_receive(on_ranks):
    outputs = np.zeros((2, 1 << 17))

    def work(comm):
        peer = 1 - comm.rank
        pair = [comm.send_init(np.ones(1 << 17), peer), comm.recv_init(outputs[comm.rank], peer)]
        comm.match(pair)
        queue = comm.queue()
        queue.enqueue_compute(time.sleep, 0.1 * comm.rank)
        exchange(queue, pair)
        queue.enqueue_start(pair[1])

    assert on_ranks(2, work) == [None, None]
    assert outputs.all()


@pytest.mark.parametrize("ranks", [(1, 1), (1, 3), (2, 2), (3, 2)])
@pytest.mark.parametrize(
    ("width", "periodic", "corners"), [(1, True, True), (2, False, True), (3, (True, False), False)]
)
def test_a_halo_is_filled_from_the_neighbours(on_ranks, ranks, width, periodic, corners):
    world = random_tensor("int32", ranks[0] * 4 * ranks[1] * 5 * 2, 0).reshape(ranks[0] * 4, -1, 2)
    for axis, wraps in enumerate(np.broadcast_to(periodic, 2)):
        padding = [(width * (axis == each),) * 2 for each in range(3)]
        world = np.pad(world, padding, "wrap" if wraps else "constant")

    def work(comm):
        row, column = divmod(comm.rank, ranks[1])
        expected = world[4 * row :, 5 * column :][: 4 + 2 * width, : 5 + 2 * width].copy()
        tile, inner = np.zeros_like(expected, order="F"), slice(width, -width)
        tile[inner, inner] = expected[inner, inner]
        if not corners:
            rim = np.r_[:width, -width:0]
            expected[np.ix_(rim, rim)] = 0
        halo, queue = comm.halo_init(tile, ranks, width, periodic, corners), comm.queue()
        comm.match(halo[:: -1 if comm.rank % 2 else 1])
        exchange(queue, halo)
        queue.wait()
        return np.array_equal(tile, expected)

    assert on_ranks(ranks[0] * ranks[1], work) == [True] * (ranks[0] * ranks[1])


def test_a_rounding_mode_that_a_kernel_sets_changes_no_sum(on_ranks):
    libm, upward = ctypes.CDLL("libm.so.6"), 0x800 if platform.machine() == "x86_64" else 0x400000

    def work(comm):
        x, queue, modes = np.array([2.0 ** (-60 * comm.rank)]), comm.queue(), []
        request = comm.allreduce_init(x)
        comm.match(request)
        queue.enqueue_compute(libm.fesetround, upward)
        exchange(queue, request)
        queue.enqueue_compute(lambda: modes.append(libm.fegetround()))
        queue.wait()
        return x[0], modes

    assert on_ranks(2, work) == [(1, [upward])] * 2


@pytest.mark.wide
def test_the_game_of_life_equals_a_single_process(on_ranks, capsys, monkeypatch):
    if importlib.util.find_spec("numba"):  # Each of the six ranks would take seconds to compile.
        monkeypatch.setattr(life, "compiled", {(22, 22): life.compiled((22, 22))}.get)
    assert on_ranks(6, lambda comm: life.play(comm, 20, 1000), hosts="aabbcc") == [None] * 6
    assert re.search(
        r"[1-9][\d,]* cells live after 1,000 generations, as in", capsys.readouterr().out
    )
