"""Runs jobs on three machines, which are network namespaces. It must be root of its own.

Each pair of machines shares a network. All have Docker's bridge, with one address, and before
those an interface on which the others seem to be, but where every packet is lost.
"""

import ctypes
import json
import multiprocessing
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import wiresum
from wiresum._bootstrap import hello, mesh
from wiresum._bootstrap.messages import Deadline
from wiresum._bootstrap.rendezvous import exchange_endpoints
from wiresum._communicator import from_store

NUMBERS = {"a": 1, "b": 2, "c": 3}
NETWORKS = {"ab": 1, "ac": 2, "bc": 3}

# For each rank: its machine, and its MASTER_ADDR. With none, the ranks share a store in files.
JOBS = {
    "own name is loopback": [("a", "127.0.1.1"), ("b", "10.1.0.1")] * 2,
    "master by several addresses": [("a", "0.0.0.0"), ("b", "10.1.0.1"), ("c", "10.2.0.1")],
    "ipv6": [("a", "fd01::1"), ("b", "[fd01::1]")],
    "signed ipv6 and ipv4": [("a", "::1"), ("b", "fd01::1"), ("c", "10.2.0.1")],
    "no master": [("a", ""), ("b", ""), ("c", "")],
    "named interfaces": [("a", "localhost"), ("b", "10.1.0.1")],
    "named dead end": [("a", "localhost"), ("b", "10.1.0.1")],
}
VARIABLES = {
    "signed ipv6 and ipv4": {"WIRESUM_SIGN_TCP": "1"},
    "named interfaces": {"WIRESUM_SOCKET_IFNAME": "ab"},
    "named dead end": {"WIRESUM_SOCKET_IFNAME": "dead"},
}


def build():
    lines = ["mount -t tmpfs none /run"]
    for name, number in NUMBERS.items():
        ip = f"ip -n {name}"
        lines += [f"ip netns add {name}", f"{ip} link set lo up"]
        lines += [f"{ip} link add docker0 up type veth peer name dead"]
        lines += [f"{ip} link set dead arp off up", f"{ip} addr add 10.9.0.{number}/24 dev dead"]
        lines += [f"{ip} addr add 172.17.0.1/16 dev docker0"]
    for pair, network in NETWORKS.items():
        lines += [f"ip link add {pair} netns {pair[0]} type veth peer name {pair} netns {pair[1]}"]
        for name in pair:
            ip, number = f"ip -n {name}", NUMBERS[name]
            lines += [f"{ip} addr add 10.{network}.0.{number}/24 dev {pair}"]
            lines += [f"{ip} addr add fd0{network}::{number}/64 dev {pair} nodad"]
            lines += [f"{ip} link set {pair} up"]
    subprocess.run(["sh", "-ec", "\n".join(lines)], check=True)


class FileStore:
    def __init__(self, folder):
        self.path = lambda key: Path(folder, key.replace("/", "-"))

    def set(self, key, value):
        (draft := self.path(f"draft{os.getpid()}")).write_text(value)
        draft.replace(self.path(key))

    def get(self, key):
        return self.path(key).read_bytes()

    def check(self, keys):
        return all(self.path(key).exists() for key in keys)


def as_rank(job, rank, folder):
    """The sum, also in a split, and why the switches cannot make it. Or else the error."""
    (machine, master), size = JOBS[job][rank], len(JOBS[job])
    with Path("/run/netns", machine).open() as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    port = 29500 + list(JOBS).index(job)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR=master)
    os.environ.update(VARIABLES.get(job, {}), MASTER_PORT=str(port))
    timeout = 0.5 if job == "named dead end" else 60
    try:
        comm = (
            wiresum.init(timeout) if master else from_store(FileStore(folder), rank, size, timeout)
        )
    except wiresum.Error as error:
        return str(error)
    with comm, comm.split(0, -rank) as turned:
        sums = [int(each.allreduce(np.array([1 << rank]))[0]) for each in (comm, turned)]
        try:
            comm.allreduce(np.ones(9), algorithm="network")
        except wiresum.Error as error:
            return [sums, str(error)]
    return [sums, ""]


if __name__ == "__main__":
    build()
    socket.sethostname("localhost")
    mesh._TURN, hello._HELLO_TRIES = 0.3, 2
    mesh.exchange_endpoints = lambda world, endpoint, _: exchange_endpoints(
        world, endpoint, Deadline(60)
    )  # however late a rank starts
    with tempfile.TemporaryDirectory() as folder:
        ranks = [(job, rank, folder) for job in JOBS for rank in range(len(JOBS[job]))]
        with multiprocessing.get_context("fork").Pool(len(ranks), maxtasksperchild=1) as pool:
            results = iter(pool.starmap(as_rank, ranks, chunksize=1))
    print(json.dumps({job: [next(results) for _ in JOBS[job]] for job in JOBS}))
