"""Long frames leave from the caller's memory, yet must carry what it held when they were sent."""

import socket

import numpy as np

from wiresum._engine import (
    Action,
    Compiled,
    Core,
    Dtype,
    Engine,
    Prepared,
    Queue,
    Request,
    Status,
    Transfer,
)
from wiresum._planning.schedule import Draft

LENGTH = 60_000  # bytes: long enough to be borrowed, and short enough to be sent unasked


def rows(count):
    return np.random.default_rng(0).integers(0, 256, (count, LENGTH), np.uint8)


def test_a_step_may_overwrite_what_the_step_before_has_sent():
    """Rank 1 gets the verdict and the data together, so it sends and receives in one go."""
    cores, buffers = [Core(rank, 2, 30.0, None) for rank in range(2)], rows(2)
    for rank, (core, x) in enumerate(zip(cores, buffers, strict=True)):
        draft = Draft(Dtype.uint8)
        (chunk,) = draft.chunks(LENGTH, LENGTH)
        chunk.step(Action.AGREE)
        chunk.send(1 - rank, chunk.input())
        chunk.receive(1 - rank, chunk.output())
        swap = Compiled(draft.schedule(1))
        core.submit(0, Prepared("swap", swap, Dtype.uint8, (), False).on(x, x, False), 0)
    for rank in 1, 0, 1, 0:
        cores[rank].advance(0)
        for frame in cores[rank].take_frames():
            cores[frame.peer].receive_frame(rank, frame, 0)
    for core in cores:
        assert [outcome.status for _, outcome in core.take_outcomes()] == [Status.DONE]
    np.testing.assert_array_equal(buffers, rows(2)[::-1])


def mover(rank, own_socket, x):
    """A function that has a queue send `x` from rank 0, or receive it at rank 1."""
    links = [(-1, -1), (-1, -1)]
    links[1 - rank] = own_socket.detach(), -1
    queue = Queue(Engine(rank, links, -1, 30.0, None))
    request = Request.of_transfer(Transfer("", Dtype.uint8, x, rank == 0, 1 - rank, 0), False, 0)

    def move():
        queue.start([request], None, 0)
        queue.wait([request])
        assert queue.wait_idle(30.0)
        assert queue.failure() is None

    return move


def test_a_buffer_may_be_filled_again_while_its_bytes_wait_for_a_full_socket():
    near, far = socket.socketpair()
    near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    sent, received = np.empty((2, LENGTH), np.uint8)
    send = mover(0, near, sent)
    for row in rows(3):
        sent[:] = row
        send()
    sent[:] = 0
    receive = mover(1, far, received)
    for row in rows(3):
        receive()
        np.testing.assert_array_equal(received, row)
