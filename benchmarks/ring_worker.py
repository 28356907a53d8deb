"""One rank that times an allreduce of so many bytes, in wiresum and in a bare ring."""

import ctypes
import json
import os
import socket
import statistics
import sys
from functools import partial

import numpy as np
from compiled import native

import wiresum
from wiresum_lab.bench.stopwatch import span, time_calls

PORT, ROUNDS = 29_400, 15


def neighbours(comm: wiresum.Communicator) -> tuple[socket.socket, socket.socket]:
    """Connections to the rank ahead and from the one behind. Each rank has a host of its own."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((os.environ["MASTER_ADDR"], PORT))
        own = probe.getsockname()[0]
    with socket.create_server((own, PORT)) as listener:
        addresses = np.zeros((comm.size, 4), np.uint8)
        comm.allgather(addresses, np.frombuffer(socket.inet_aton(own), np.uint8))
        following = socket.inet_ntoa(addresses[(comm.rank + 1) % comm.size].tobytes())
        ahead = socket.create_connection((following, PORT))
        ahead.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return ahead, listener.accept()[0]


with wiresum.init() as comm:
    terms = [
        np.random.default_rng(rank).integers(1000, size=int(sys.argv[1]) // 4, dtype=np.int16)
        for rank in range(comm.size)
    ]
    x, total, links = np.empty(len(terms[0]), np.float32), sum(terms), neighbours(comm)
    where = *(link.fileno() for link in links), comm.rank, comm.size
    ring = partial(native("ring").ring, *where, x.ctypes, ctypes.c_size_t(len(x)))
    times = np.zeros((2, ROUNDS, 2, comm.size))
    for turn in range(ROUNDS):
        for own, call in zip(times, (partial(comm.allreduce, x), ring), strict=True):
            x[:] = terms[comm.rank]
            own[turn, :, comm.rank] = time_calls(comm, [call])
            comm.barrier()
            assert np.array_equal(x, total)
    comm.allreduce(times)
    if comm.rank == 0:
        medians = [
            statistics.median(span(starts, ends, True) for starts, ends in own) for own in times
        ]
        print(json.dumps(medians))
