"""`wiresum reducer` and its ranks on loopback, with and without a shared secret."""

import contextlib
import os
import re
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import wiresum
from tests.collectives import Trial
from tests.commands import WIRESUM
from tests.commands import wiresum as run
from tests.waiting import PATIENCE, until
from wiresum._bootstrap import mesh, reception, secret
from wiresum._bootstrap.membership import VERSION
from wiresum._bootstrap.messages import Deadline, receive_message, send_message
from wiresum._bootstrap.rendezvous import World
from wiresum.wire import BlockV2, Kind

SECRET = "correct horse battery staple"


class Reducer:
    def __init__(self, process):
        self._process = process
        self.port = int(re.search(r"listening on 127.0.0.1:(\d+)", process.stderr.readline())[1])
        self.endpoint = "127.0.0.1", self.port

    def stop(self):
        """Returns the counts that it logs last."""
        self._process.terminate()
        *_, counts, last = self._process.stderr.read().splitlines()
        assert (self._process.wait(), last.split()[-1]) == (0, "stopped")
        return {
            name: int(n.replace(",", "")) for name, n in re.findall(r"(\w+) (\d[\d,]*)", counts)
        }


@pytest.fixture
def start_reducer(monkeypatch):
    with contextlib.ExitStack() as stack:

        def start(**variables):
            command = [WIRESUM, "reducer", "--listen", "127.0.0.1:0"]
            options = {"env": os.environ | variables, "stderr": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.kill)
            reducer = Reducer(process)
            monkeypatch.setenv("WIRESUM_REDUCERS", f" localhost:{reducer.port}, ")
            return reducer

        yield start


def summing(trial):
    def work(comm):
        trial.call(comm, algorithm="reducers")
        return comm.stats()["blocks"]

    return work


def test_jobs_and_persistent_sums_share_a_reducer(start_reducer, on_ranks):
    reducer, threads = start_reducer(), set(threading.enumerate())
    halves = [Trial("allreduce", 2, 300_000, "float32", seed=seed) for seed in range(2)]

    def work(comm):
        x = np.zeros(50_000, np.int64)
        comm.match(request := comm.allreduce_init(x, algorithm="reducers"))
        queue = comm.queue()
        with comm.split(comm.rank % 2) as half:
            for turn in range(3):
                x[:] = np.arange(x.size) * (comm.rank + turn)
                queue.enqueue_start(request)
                queue.enqueue_wait(request)
                if turn == 0:
                    halves[comm.rank % 2].call(half, algorithm="reducers")
                queue.wait()
                assert np.array_equal(x, np.arange(x.size) * (6 + 4 * turn))

    assert on_ranks(4, work, hosts="abcd") == [None] * 4
    for trial in halves:
        trial.check("network")
    until(lambda: set(threading.enumerate()) <= threads)
    counts = reducer.stop()
    assert counts["sums"] > 0 == counts["damaged"] + counts["strays"]


@pytest.mark.parametrize("hosts", ["aaa", "aabbc"])
def test_ranks_that_share_a_host(start_reducer, on_ranks, hosts):
    reducer, trial = start_reducer(), Trial("allreduce", len(hosts), 400_000, op="avg")
    assert on_ranks(len(hosts), summing(trial), hosts=hosts)[0] > 0
    trial.check()
    assert reducer.stop()["sums"] > 0


def test_a_reducer_that_is_never_there(on_ranks, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WIRESUM_REDUCERS", f"127.0.0.1:{unused.getsockname()[1]}")
        trial = Trial("allreduce", 3, 100_000)
        assert all(blocks > 0 for blocks in on_ranks(3, summing(trial), hosts="abc"))
    trial.check()


def join(reducer, datagrams, rank, /, **changes):
    """As a host of a job of two. Returns its connection, or None if it is turned away."""
    member = {"port": datagrams.getsockname()[1], "batch": 1, "hosts": 2, "datagram": 1472}
    member |= {"job": 5, "rank": rank, **changes}
    connection = socket.create_connection(reducer.endpoint)
    try:
        send_message(connection, {"reducer": VERSION, "member": member}, Deadline(PATIENCE))
        return connection if "link" in receive_message(connection, Deadline(PATIENCE)) else None
    except ConnectionError:
        return connection.close()


def test_it_answers_only_members_and_counts_the_rest(start_reducer):
    reducer = start_reducer()
    hello = BlockV2(magic=0xD7537602, kind=Kind.HELLO, job=5, count=1, contributors=1)
    hello.check = hello.residue(5, [0])
    with (
        socket.socket(type=socket.SOCK_DGRAM) as own,
        socket.socket(type=socket.SOCK_DGRAM) as other,
    ):
        for each in own, other:
            each.connect(reducer.endpoint)
            each.settimeout(PATIENCE)
        for changes in (
            {"hosts": 1},
            {"job": -1},
            {"rank": 2},
            {"port": -1},
            {"datagram": 1 << 20},
        ):
            assert join(reducer, own, 0, **changes) is None
        with join(reducer, own, 0):
            assert join(reducer, other, 0) is None
            assert join(reducer, other, 1, hosts=3) is None
            for datagram in bytes(hello), b"?", os.urandom(2000):
                other.send(datagram)
            for datagram in (
                b"?",
                bytes(hello).replace(b"\1", b"\3"),
                os.urandom(2000),
                bytes(hello),
            ):
                own.send(datagram)
            assert own.recv(9000) == bytes(hello)[:4] + bytes([Kind.WELCOME]) + bytes(hello)[5:]
            counts = reducer.stop()
    assert (counts["strays"], counts["damaged"], counts["bytes_sent"]) == (3, 3, len(hello))


@pytest.mark.parametrize("theirs", [SECRET, SECRET + "!", ""])
def test_a_secret_keeps_ranks_from_a_reducer_with_another(
    start_reducer, on_ranks, monkeypatch, theirs
):
    reducer, trial = start_reducer(WIRESUM_SECRET=theirs), Trial("allreduce", 3, 100_000)
    monkeypatch.setenv("WIRESUM_SECRET", f"{SECRET}\n")
    assert on_ranks(3, summing(trial), hosts="aab")[0] > 0
    trial.check()
    assert (reducer.stop()["contributions"] > 0) == (theirs == SECRET)


def test_a_reducer_with_a_secret_admits_nobody_without(start_reducer):
    reducer = start_reducer(WIRESUM_SECRET=SECRET)
    with socket.socket(type=socket.SOCK_DGRAM) as own:
        own.connect(reducer.endpoint)
        assert join(reducer, own, 0) is None
    assert reducer.stop()["jobs"] == 0


@pytest.mark.parametrize(
    ("hosts", "guests", "told"),
    [
        (SECRET, None, "the other end has a WIRESUM_SECRET"),
        (SECRET, SECRET + "!", "has another WIRESUM_SECRET"),
        (None, SECRET, "the other end has none"),
    ],
)
def test_a_stranger_is_told_and_the_job_goes_on(on_ranks, master, monkeypatch, hosts, guests, told):
    own = threading.local()  # the stranger is this thread, and the ranks have theirs
    own.text = guests
    for module in secret, reception, mesh:
        monkeypatch.setattr(
            module, "shared_secret", lambda: (text := getattr(own, "text", hosts)) and text.encode()
        )

    def total(comm):
        return comm.allreduce(np.array([comm.rank + 1]))[0]

    with ThreadPoolExecutor() as pool:
        first = pool.submit(on_ranks, 2, total, PATIENCE, [0])
        with pytest.raises(wiresum.MismatchError, match=told):
            wiresum.Communicator(World(1, 2, master), PATIENCE)
        assert on_ranks(2, total, PATIENCE, [1]) == first.result() == [3]


def test_a_stranger_who_has_read_the_store_is_kept_out_of_the_mesh(monkeypatch):
    monkeypatch.setenv("WIRESUM_SECRET", SECRET)
    endpoints, both = {}, threading.Barrier(2)

    def as_rank(rank):
        def meet(endpoint, deadline):
            endpoints[rank] = endpoint
            both.wait()
            if rank == 1:
                with socket.create_connection(("127.0.0.1", endpoints[0]["port"])) as stranger:
                    greeting = {"rank": 1, "to": 0, "job": endpoints[0]["job"]}
                    send_message(stranger, greeting, deadline)
                    assert "WIRESUM_SECRET" in receive_message(stranger, deadline)["error"]
            return [endpoints[0], endpoints[1]]

        world = World(rank, 2, ("127.0.0.1", 0), "ab"[rank], meet)
        with wiresum.Communicator(world, PATIENCE) as comm:
            return comm.allreduce(np.array([rank + 1]))[0]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(as_rank, range(2))) == [3, 3]


@pytest.mark.parametrize(
    ("name", "value", "told"),
    [
        ("WIRESUM_REDUCERS", "127.0.0.1", "must be HOST:PORT"),
        ("WIRESUM_REDUCERS", "127.0.0.1:0", "must be HOST:PORT"),
        ("WIRESUM_REDUCERS", "127.0.0.1:70000", "must be HOST:PORT"),
        ("WIRESUM_REDUCERS", "[::1]:7000", "has no IPv4 address"),
        ("WIRESUM_REDUCERS", " ".join(f"127.0.0.1:{n}" for n in range(1, 66)), "the most is 64"),
        ("WIRESUM_SECRET", "hunter2", "at least 16 characters"),
    ],
)
def test_a_wrong_variable_is_named(on_ranks, monkeypatch, name, value, told):
    monkeypatch.setenv(name, value)
    for error in on_ranks(2, print):
        assert isinstance(error, ValueError)
        assert name in str(error) and told in str(error)


def test_the_algorithm_needs_reducers(on_ranks):
    for error in on_ranks(2, summing(Trial("allreduce", 2, 10))):
        assert "WIRESUM_REDUCERS names none" in str(error)


def test_wrong_flags_are_named(master):
    assert "must be HOST:PORT" in run("reducer --listen 7000", status=2).stderr
    assert "--memory" in run("reducer --listen 127.0.0.1:0 --memory 1", status=2).stderr
    with socket.create_server(master):
        taken = run(f"reducer --listen 127.0.0.1:{master[1]}", status=1)
    assert "cannot listen" in taken.stderr and "Traceback" not in taken.stderr
