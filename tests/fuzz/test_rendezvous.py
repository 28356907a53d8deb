"""Whatever is at the other end of the rendezvous, `init` goes on or raises one of its errors."""

import contextlib
import ipaddress
import json
import socket
import threading

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import wiresum
from tests.fuzz.edits import edited_bytes, edited_json
from wiresum._bootstrap.messages import Deadline, receive_message
from wiresum._bootstrap.rendezvous import World, exchange_endpoints

ENDPOINT = {
    "addresses": ["127.0.0.1", "::1"],
    "port": 1,
    "signed": False,
    "near": "0061",
    "host": "a",
    "job": 7,
}
GREETING = {"rank": 1, "size": 2, "job": "", "endpoint": ENDPOINT, "left": 5.0}
REPLIES = [
    {"endpoints": [ENDPOINT, ENDPOINT]},
    {"error": "two processes have RANK=1", "timeout": False},
]


def framed(message):
    body = json.dumps(message).encode()
    return len(body).to_bytes(4) + body


def nearly(*messages):
    whole = st.sampled_from(messages)
    return whole.flatmap(edited_json).map(framed) | edited_bytes(whole.map(framed))


def assert_meets_or_says_why(rank, master):
    with contextlib.suppress(wiresum.Error):
        endpoints = exchange_endpoints(World(rank, 2, master), ENDPOINT, Deadline(5))
        assert len(endpoints) == 2
        for endpoint in endpoints:
            assert [ipaddress.ip_address(address.strip()) for address in endpoint["addresses"]]
            assert 0 <= endpoint["port"] < 1 << 16
            assert isinstance(endpoint["host"], str) and endpoint["signed"] in (False, True)
            assert bytes.fromhex(endpoint["near"]) is not None and 0 <= endpoint["job"] < 1 << 64


def say(connection, data):
    with connection, contextlib.suppress(OSError):
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(1 << 16):
            pass


@given(nearly(GREETING), st.binary(max_size=8))
def test_a_message_ends_where_its_length_says(data, following):
    near, far = socket.socketpair()
    with near, far, contextlib.suppress(ConnectionError):
        far.sendall(data + following)
        far.shutdown(socket.SHUT_WR)
        receive_message(near, Deadline(5))
        assert near.recv(1 << 16) == (data + following)[4 + int.from_bytes(data[:4]) :]


@given(data=nearly(GREETING))
@example(data=framed(GREETING | {"rank": 2}))
@example(data=framed(GREETING | {"endpoint": {}}))
def test_rank_0_is_greeted_so_and_then_rightly(data):
    def greet():
        for greeting in (data, framed(GREETING)):
            with contextlib.suppress(OSError):
                say(socket.create_connection(listener.getsockname()), greeting)

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        patch.setattr("wiresum._bootstrap.rendezvous._listen", lambda _: listener)
        (guests := threading.Thread(target=greet)).start()
        assert_meets_or_says_why(0, listener.getsockname())
    guests.join()


@given(data=nearly(*REPLIES))
@example(data=framed(None))
@example(data=framed({"error": "no cause"}))
@example(data=framed({"endpoints": [ENDPOINT]}))
@example(data=framed({"endpoints": [ENDPOINT, ENDPOINT | {"near": "no"}]}))
def test_rank_1_is_answered_so(data):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (host := threading.Thread(target=lambda: say(listener.accept()[0], data))).start()
        assert_meets_or_says_why(1, listener.getsockname())
        host.join()
