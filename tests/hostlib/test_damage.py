"""Damage that TCP's own checksum lets through."""

import contextlib
import socket
import threading

import numpy as np
import pytest

import wiresum
from tests.waiting import until
from wiresum._bootstrap import mesh
from wiresum._engine import Dtype, Engine, Outcome, Status, Transfer

HEADER = 32
PIECE = 64 << 10  # the first of a send


def relay(source, sink, flips):
    position = 0
    with contextlib.suppress(OSError):
        while data := bytearray(source.recv(1 << 16)):
            for place in (each - position for each in flips):
                if 0 <= place < len(data):
                    data[place] ^= 1
            position += len(data)
            sink.sendall(data)


def start_transfer(near, far, buffers):
    links = [(-1, -1), (near.detach(), -1)], [(far.detach(), -1), (-1, -1)]
    engines = [Engine(rank, own, -1, 20.0, None) for rank, own in enumerate(links)]
    for rank in 1, 0:
        call = Transfer("", Dtype.uint8, buffers[rank], rank == 0, 1 - rank, 0)
        engines[rank].submit(0, call)
    return engines


@pytest.mark.parametrize(
    "flips", [(), (0, 8), (HEADER, HEADER + 2), (1000, 1002), (1000, 1032), (1000, 1096)]
)
def test_flips_that_cancel_end_the_call_on_both_ranks(flips):
    """In the data, one flip of each pair clears a bit and the other sets it."""
    (near, a), (b, far) = socket.socketpair(), socket.socketpair()
    for ends in (a, b, flips), (b, a, ()):
        threading.Thread(target=relay, args=ends, daemon=True).start()
    buffers = np.full(4 << 20, 2, np.uint8), np.zeros(4 << 20, np.uint8)
    buffers[0][1000 - 2 * HEADER - 16] = 3  # after the offer, and the first piece's header
    engines = start_transfer(near, far, buffers)
    with a, b:
        for engine in engines:
            assert engine.wait(0, 20, 0)
            engine.move_outcomes(outcomes := {})
            outcome = outcomes[0]
            assert outcome.status == (Status.BROKEN if flips else Status.DONE)
            assert all("damaged a message from rank 0" in note for note in outcome.notes)
    after = PIECE if flips else 0  # the damaged piece itself may have landed
    assert np.array_equal(buffers[1][after:], buffers[0][after:] * (not flips))


def test_a_piece_lands_as_it_arrives_and_stops_once_its_call_has_failed():
    (near, a), (b, far) = socket.socketpair(), socket.socketpair()
    buffers = np.full(PIECE, 2, np.uint8), np.zeros(PIECE, np.uint8)
    sender, receiver = start_transfer(near, far, buffers)
    with a, b:
        stream = a.recv(2 * HEADER + 16 + PIECE, socket.MSG_WAITALL)
        b.sendall(stream[: -PIECE // 2])
        until(lambda: buffers[1][PIECE // 2 - 1] == 2)
        receiver.fail(Outcome(Status.PEER_LOST, [1], ["it gave up"]))
        assert receiver.wait(0, 20, 0)
        b.sendall(stream[-PIECE // 2 :])
        until(lambda: receiver.stats()["bytes_received"] == len(stream))
    assert sender.wait(0, 20, 0)
    assert not buffers[1][PIECE // 2 :].any()


def test_signed_connections(on_ranks, monkeypatch):
    with socket.socket() as probe:
        if not mesh._sign(probe):
            pytest.skip("this kernel has no TCP MD5 signatures")
    signed, sign = [], mesh._sign
    monkeypatch.setattr(mesh, "_sign", lambda each: signed.append(each) or sign(each))
    monkeypatch.setenv("WIRESUM_SIGN_TCP", "1")
    sums = on_ranks(3, lambda comm: comm.allreduce(np.ones(100_000))[-1], hosts="abc")
    assert (sums, len(signed)) == ([3, 3, 3], 3 + 3)  # the listeners, and the callers

    monkeypatch.setenv("WIRESUM_SIGN_TCP", "yes")
    for error in on_ranks(2, id, 1.0, hosts="ab"):
        assert isinstance(error, wiresum.Error)
        assert "must be 0 or 1" in str(error)
