"""Damage that TCP's own checksum lets through."""

import contextlib
import socket
import threading

import numpy as np
import pytest

import wiresum
from wiresum._bootstrap import mesh
from wiresum._engine import Dtype, Engine, Status, Transfer

HEADER = 32


def relay(source, sink, flips):
    position = 0
    with contextlib.suppress(OSError):
        while data := bytearray(source.recv(1 << 16)):
            for place in (each - position for each in flips):
                if 0 <= place < len(data):
                    data[place] ^= 1
            position += len(data)
            sink.sendall(data)


@pytest.mark.parametrize(
    "flips", [(), (0, 8), (HEADER, HEADER + 2), (1000, 1002), (1000, 1032), (1000, 1096)]
)
def test_flips_that_cancel_end_the_call_on_both_ranks(flips):
    """In the data, one flip of each pair clears a bit and the other sets it."""
    (near, a), (b, far) = socket.socketpair(), socket.socketpair()
    for ends in (a, b, flips), (b, a, ()):
        threading.Thread(target=relay, args=ends, daemon=True).start()
    links = [(-1, -1), (near.detach(), -1)], [(far.detach(), -1), (-1, -1)]
    engines = [Engine(rank, own, -1, 20.0, None) for rank, own in enumerate(links)]
    buffers = np.full(4 << 20, 2, np.uint8), np.zeros(4 << 20, np.uint8)
    buffers[0][1000 - 2 * HEADER - 16] = 3  # after the offer, and the first piece's header
    for rank, engine in enumerate(engines):
        engine.submit(0, Transfer("", Dtype.uint8, buffers[rank], rank == 0, 1 - rank, 0))
    with a, b:
        for engine in engines:
            assert engine.wait(0, 20, 0)
            engine.move_outcomes(outcomes := {})
            outcome = outcomes[0]
            assert outcome.status == (Status.BROKEN if flips else Status.DONE)
            assert all("damaged a message from rank 0" in note for note in outcome.notes)
    assert np.array_equal(buffers[1], buffers[0] * (not flips))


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
