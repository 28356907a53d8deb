"""Queues whose steps run between the kernels of a stream."""

import numpy as np
import pytest

import wiresum
from tests.gpu.ranks import only_simulated
from tests.tensors import random_tensor
from tests.wide import wide


def pass_on(x, y):
    x[...] = y
    x += 1


def ring_of(comm, x, y):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    requests = [comm.recv_init(y, before), comm.send_init(x, after)]
    comm.match(requests)
    return requests


def round_a_ring(comm, gpu, count=1000, steps=50):
    x, y = gpu.array(np.arange(count) + 10_000 * comm.rank), gpu.array(np.zeros(count, int))
    requests = ring_of(comm, x, y)
    with gpu.stream() as stream:
        queue = comm.queue(stream=stream)
        for _ in range(steps):
            queue.enqueue_start(requests)
            queue.enqueue_wait(requests)
            gpu.launch(pass_on, x, y)
        queue.wait()
    origin = (comm.rank - steps) % comm.size
    assert (gpu.read(x) == np.arange(count) + 10_000 * origin + steps).all()


@pytest.mark.parametrize(
    ("hosts", "count", "steps"),
    [
        ("aaa", 5, 200),
        ("ab", 100_000, 21),
        ("a", 0, 3),
        pytest.param("aa", 2_200_001, 3, id="more than the pinned memory for requests"),
        wide("abab", 1000, 1000),
    ],
)
def test_kernels_and_messages_take_turns(on_ranks, hosts, count, steps):
    on_ranks(len(hosts), round_a_ring, count, steps, hosts=hosts)


def enqueued_ahead(comm, gpu):
    x, y = gpu.array(np.full(9, comm.rank)), gpu.array(np.zeros(9, int))
    gpu.launch(pass_on, y, x)  # CUDA may wait for the device to load a kernel
    gpu.synchronize()
    requests, gate = ring_of(comm, x, y), wiresum.Counter()
    with gpu.stream() as stream:
        queue = comm.queue(stream=stream)
        queue.enqueue_wait_for(gate, 1)
        for _ in range(20):
            queue.enqueue_start(requests)
            queue.enqueue_wait(requests)
            gpu.launch(pass_on, x, y)
        with pytest.raises(wiresum.TimeoutError):
            queue.wait(0.1)
        assert not stream.query()
        gate.add()
        stream.synchronize()  # the queue needs nothing more from Python
        assert (gpu.read(x) == comm.rank + 20).all()
    queue.wait()


def test_no_enqueue_waits_for_the_stream_and_the_stream_needs_no_interpreter(on_ranks):
    on_ranks(2, enqueued_ahead)


def summing(comm, gpu):
    values = random_tensor("float32", 70_001, comm.rank)
    x = gpu.array(values)
    request = comm.allreduce_init(x[::2], "avg", "ring")
    comm.match(request)
    with gpu.stream() as stream:
        queue = comm.queue(stream=stream)
        for _ in range(5):
            gpu.launch(pass_on, x, x)
            queue.enqueue_start(request)
            queue.enqueue_wait(request)
            values += 1
            comm.allreduce(values[::2], "avg", "ring")
        queue.wait()
    assert gpu.read(x).tobytes() == values.tobytes()


def test_a_persistent_sum_has_the_bits_of_one_on_the_cpu(on_ranks):
    on_ranks(3, summing)


def blur(tile):
    corners = tile[:-2, :-2] + 2 * tile[:-2, 2:] + 3 * tile[2:, :-2] + 4 * tile[2:, 2:]
    sides = tile[:-2, 1:-1] + 2 * tile[2:, 1:-1] + 3 * tile[1:-1, :-2] + 4 * tile[1:-1, 2:]
    tile[1:-1, 1:-1] = (corners + 5 * sides) % 1009


def with_halos(comm, gpu):
    rows, columns, steps = 13, 17, 12
    world = np.random.default_rng(0).integers(1009, size=(2 * rows, 2 * columns))
    row, column = divmod(comm.rank, 2)
    own = np.s_[row * rows : (row + 1) * rows, column * columns : (column + 1) * columns]
    tile = gpu.array(np.pad(world[own], 1))
    halo = comm.halo_init(tile, (2, 2))
    comm.match(halo)
    with gpu.stream() as stream:
        queue = comm.queue(stream=stream)
        for _ in range(steps):
            queue.enqueue_start(halo)
            queue.enqueue_wait(halo)
            gpu.launch(blur, tile)
            blur(padded := np.pad(world, 1, "wrap"))
            world = padded[1:-1, 1:-1]
        queue.wait()
    assert (gpu.read(tile)[1:-1, 1:-1] == world[own]).all()


def test_halos_on_device_tiles(on_ranks):
    on_ranks(4, with_halos)


def with_steps_on_the_host(comm, gpu):
    x, order, done = gpu.array(np.zeros(1, int)), [], wiresum.Counter()
    on_host = np.full(4, comm.rank + 1)
    request = comm.allreduce_init(on_host)
    comm.match(request)
    with gpu.stream() as stream:
        queue = comm.queue(stream=stream)
        gpu.sleep(0.3)
        queue.enqueue_add(done)
        queue.enqueue_start(request)
        queue.enqueue_wait(request)
        queue.enqueue_compute(lambda: order.append(int(on_host[0])))
        assert (done.value, order) == (0, [])
        gpu.read(x)
        assert (done.value, order) == (1, [3])
        queue.wait()


def test_steps_and_requests_on_the_host_keep_their_place_in_the_stream(on_ranks):
    on_ranks(2, with_steps_on_the_host)


def failing(comm, gpu, cause):
    x, y = gpu.array(np.ones(9, int)), gpu.array(np.zeros(9, int))
    requests = ring_of(comm, x, y)
    if comm.rank == 1:
        comm._set_timeout(20)
        if cause == "lost":
            comm.recv(np.zeros(1), 0)
            return comm._calls.fail("it has crashed")
        with pytest.raises(wiresum.Error):
            comm.barrier()
        return None
    expected = {"lost": wiresum.PeerLostError, "silent": wiresum.TimeoutError}.get(cause, KeyError)
    gate = wiresum.Counter()
    with gpu.stream() as stream:
        queue = comm.queue(stream=stream)
        queue.enqueue_wait_for(gate, 1)
        if cause == "step":
            queue.enqueue_compute(lambda: {}["missing"])
        for _ in range(10):
            queue.enqueue_start(requests)
            queue.enqueue_wait(requests)
        gate.add()
        if cause == "lost":
            comm.send(np.zeros(1), 1)
        stream.synchronize()
    with pytest.raises(wiresum.Error):  # nobody has asked the queue
        comm.allreduce(np.ones(1))
    for call in (lambda: queue.enqueue_start(requests)), queue.wait, queue.wait:
        with pytest.raises(expected):
            call()
    return None


@pytest.mark.parametrize("cause", ["lost", "silent", "step"])
def test_a_failure_releases_the_stream_and_sticks(on_ranks, cause):
    on_ranks(2, failing, cause, timeout=0.5 if cause == "silent" else 20)


def giving_up(comm, gpu):
    requests = ring_of(comm, gpu.array(np.ones(9)), gpu.array(np.ones(9)))
    comm.barrier()  # or rank 0 could give up while the other is still matching
    if comm.rank == 1:
        with pytest.raises(wiresum.PeerLostError):
            comm.barrier()
        return
    with gpu.stream() as stream:
        queue = comm.queue(stream=stream)
        queue.enqueue_start(requests)
        queue.enqueue_wait(requests)
        with pytest.raises(KeyboardInterrupt), comm:
            raise KeyboardInterrupt
        stream.synchronize()


def test_a_rank_that_gives_up_releases_its_stream(on_ranks):
    on_ranks(2, giving_up)


def never_waited_for(comm, gpu):
    x, y = gpu.array(np.full(9, comm.rank + 1)), gpu.array(np.zeros(9, int))
    requests = ring_of(comm, x, y)
    with gpu.stream() as stream:
        queue = comm.queue(stream=stream)
        gpu.sleep(0.2)
        queue.enqueue_start(requests)
        queue.enqueue_wait(requests)
    del queue, requests, x
    comm.close()
    assert stream.query()
    return int(gpu.read(y)[0])


def test_closing_finishes_a_queue_and_its_copies(on_ranks):
    assert on_ranks(2, never_waited_for) == [2, 1]


def misused(comm, gpu):
    requests = ring_of(comm, gpu.array(np.ones(9)), gpu.array(np.ones(9)))
    with pytest.raises(ValueError, match=r"is on GPU 0.*comm.queue\(stream=...\)"):
        comm.queue().enqueue_start(requests)
    if gpu.devices > 1:
        with pytest.raises(ValueError, match="is on GPU 0"):
            comm.queue(stream=gpu.stream(1)).enqueue_start(requests)
    with pytest.raises(ValueError, match="cannot start after a counter"):
        comm.queue(stream=gpu.stream()).enqueue_start(requests, after=(wiresum.Counter(), 1))
    with pytest.raises(TypeError, match=r"expected a CUDA stream.* got str"):
        comm.queue(stream="default")


def test_what_a_queue_refuses(on_ranks):
    on_ranks(1, misused)


def capturing(comm, gpu):
    x = gpu.array(np.ones(9))
    requests = ring_of(comm, x, gpu.array(np.zeros(9)))
    queue = comm.queue(stream=(stream := gpu.stream()))
    gpu.driver.set_capturing(stream, True)
    with pytest.raises(wiresum.Error, match="cannot be captured in a CUDA graph"):
        queue.enqueue_start(requests)
    comm.allreduce(x)  # on another stream, which must not disturb the capture
    gpu.driver.set_capturing(stream, False)
    queue.enqueue_start(requests)
    queue.enqueue_wait(requests)
    queue.wait()


@only_simulated
def test_a_stream_that_records_a_graph_is_refused(on_ranks):
    on_ranks(1, capturing)
