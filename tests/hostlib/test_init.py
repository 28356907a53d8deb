"""How ranks meet, as threads and as processes."""

import os
import socket
import subprocess
import sys

import pytest

import wiresum
from wiresum._bootstrap.mesh import Mesh

SUM = "print(comm.allreduce(numpy.full(2000, comm.rank + 1))[0])"


def run_processes(master, size, body):
    script = f"import os, signal, sys, time, numpy, wiresum\n{body}"
    world = {"WORLD_SIZE": str(size), "MASTER_ADDR": "localhost", "MASTER_PORT": str(master[1])}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", script],
            env={**os.environ, **world, "RANK": str(rank), "GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(size)
    ]
    return [process.communicate(timeout=90)[0].strip() for process in processes]


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({}, "WORLD_SIZE is not set"),
        ({"WORLD_SIZE": "2", "RANK": "2"}, "RANK=2 must be a number from 0 to 1"),
        ({"WORLD_SIZE": "1025", "RANK": "0"}, "from 1 to 1024"),
        ({"WORLD_SIZE": "two", "RANK": "0"}, "WORLD_SIZE=two"),
        ({"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1"}, "MASTER_PORT is not set"),
    ],
)
def test_a_wrong_environment_is_named(monkeypatch, environment, words):
    monkeypatch.setattr(os, "environ", environment)
    with pytest.raises(wiresum.Error, match=words):
        wiresum.init()


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf"), "30", None])
def test_a_wrong_timeout_is_refused(timeout):
    with pytest.raises(ValueError, match="timeout="):
        wiresum.init(timeout)


@pytest.mark.parametrize(("present", "absent"), [([0, 1], "rank 2"), ([1, 2], "rank 0")])
def test_a_rank_that_never_starts_is_named(on_ranks, present, absent):
    for error in on_ranks(3, lambda comm: None, timeout=1.5, ranks=present):
        assert isinstance(error, wiresum.TimeoutError)
        assert f"waiting for {absent} to call wiresum.init" in str(error)


def test_a_repeated_rank_is_named(on_ranks):
    errors = on_ranks(3, lambda comm: None, ranks=[0, 1, 1])
    assert [str(error) for error in errors] == ["two processes have RANK=1"] * 3


def test_a_taken_port_is_named(on_ranks, master):
    with socket.create_server(master):
        (error,) = on_ranks(2, lambda comm: None, ranks=[0])
    assert f"cannot listen on MASTER_ADDR:MASTER_PORT, 127.0.0.1:{master[1]}" in str(error)


def test_an_error_while_a_subgroup_connects_gives_the_global_rank(on_ranks, monkeypatch):
    def hang_up_in_a_subgroup(mesh, peer, deadline, greet=Mesh._greet):
        if mesh.global_ranks:
            mesh._peers[peer].shutdown(socket.SHUT_RDWR)
        greet(mesh, peer, deadline)

    def work(comm):
        comm._timeout = 0.5
        return comm.split(0 if comm.rank else None, -comm.rank)

    monkeypatch.setattr(Mesh, "_greet", hang_up_in_a_subgroup)
    _, caller, called = on_ranks(3, work)
    assert "lost rank 0 (global rank 2) during" in str(caller)
    assert "waiting for rank 1 during" in str(called)


def test_several_communicators_and_an_exit_without_closing(master):
    body = f"first, second = wiresum.init(), wiresum.init()\nfor comm in (second, first): {SUM}"
    assert run_processes(master, 3, body) == ["6\n6"] * 3


def test_a_killed_rank_is_named(master):
    body = f"comm = wiresum.init()\nif comm.rank == 2: os.kill(os.getpid(), signal.SIGKILL)\n{SUM}"
    for output in run_processes(master, 3, body)[:2]:
        assert "PeerLostError: lost rank 2: its connection ended" in output


def test_ctrl_c_ends_a_call_and_tells_the_others(master):
    body = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
with wiresum.init(timeout=60) as comm:
    if comm.rank == 0:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
    if comm.rank == 2:
        time.sleep(2)
    comm.barrier()
"""
    first, *others = run_processes(master, 3, body)
    assert first.endswith("KeyboardInterrupt")
    assert all("lost rank 0: it left the call on KeyboardInterrupt" in text for text in others)


def test_a_forked_child_neither_uses_nor_closes_the_communicator(master):
    body = f"""
import warnings; warnings.simplefilter("ignore")
comm = wiresum.init()
if os.fork() == 0:
    try:
        comm.barrier()
    except wiresum.Error as error:
        sys.exit("forked" not in str(error))
assert os.wait()[1] == 0
{SUM}
"""
    assert run_processes(master, 2, body) == ["3"] * 2


def test_a_worker_loads_nothing_heavy():
    heavy = "{'grpc', 'mininet', 'torch', 'matplotlib', 'networkx', 'scapy', 'sklearn'}"
    script = f"import sys, wiresum; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.wide
def test_after_torch_has_taken_the_port(master):
    pytest.importorskip("torch", reason="torch is not installed")
    body = (
        f"import torch.distributed as d; d.init_process_group('gloo'); comm = wiresum.init()\n{SUM}"
    )
    assert all("3" in text.splitlines() for text in run_processes(master, 2, body))


@pytest.mark.wide
def test_under_torchrun(master):
    pytest.importorskip("torch", reason="torch is not installed")
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={master[1]}"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "examples/allreduce.py"]
    output = subprocess.check_output(command, text=True, timeout=120)
    assert output.count("is 0.5") == 2
