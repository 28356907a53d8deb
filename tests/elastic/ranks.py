"""Jobs of real processes, which a test can kill and pause. Being forked, they start at once."""

import multiprocessing
import os
import signal

import numpy as np

import wiresum
from tests.waiting import PATIENCE
from wiresum._bootstrap.rendezvous import World
from wiresum._communicator import Communicator

# Forked from a server that has no threads, and that has loaded what a rank needs.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.elastic.test_grow", "wiresum._bootstrap.hello"])


class Process:
    """Runs `work(comm, *arguments)`, and can be asked for each value that it yields."""

    def __init__(self, world, timeout, work, arguments, environment):
        self._pipe, theirs = _CONTEXT.Pipe()
        task = theirs, world, timeout, work, arguments, environment
        self._process = _CONTEXT.Process(target=_serve, args=task)
        self._process.start()
        theirs.close()

    def next(self):
        """Its next value or its error, or None once it has ended."""
        assert self._pipe.poll(PATIENCE)
        try:
            return self._pipe.recv()
        except EOFError:
            return None

    def rest(self):
        return list(iter(self.next, None))

    def signal(self, number):
        os.kill(self._process.pid, number)

    def close(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(pipe, world, timeout, work, arguments, environment):
    import wiresum._bootstrap.hello

    wiresum._bootstrap.hello._HELLO_TRIES = 1
    os.environ.update(environment)
    try:
        comm = Communicator(world, PATIENCE) if world else wiresum.join(PATIENCE)
        comm._set_timeout(timeout)
        for value in work(comm, *arguments):
            pipe.send(value)
    except wiresum.Error as error:
        pipe.send(error)


class Job:
    def __init__(self, master):
        self._master, self._processes = master, []

    def start(self, hosts, work, *arguments, timeout=10 * PATIENCE, **environment):
        """By default the timeout is longer than a test waits, so one that passes has not met it."""
        worlds = [World(rank, len(hosts), self._master, host) for rank, host in enumerate(hosts)]
        return [self._add(world, timeout, work, arguments, environment) for world in worlds]

    def newcomer(self, work, *arguments, **environment):
        master = {"MASTER_ADDR": self._master[0], "MASTER_PORT": str(self._master[1])}
        return self._add(None, 10 * PATIENCE, work, arguments, {**master, **environment})

    def close(self):
        while self._processes:
            self._processes.pop().close()

    def _add(self, *task):
        self._processes.append(Process(*task))
        return self._processes[-1]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def checked_sum(comm, length=20_000):
    """Whether the call has finished. If it has, its sum is right."""
    x = np.random.default_rng(comm.rank).integers(1 << 20, size=length)
    try:
        comm.allreduce(x)
    except (wiresum.PeerLostError, wiresum.TimeoutError):
        return False
    terms = (
        np.random.default_rng(rank).integers(1 << 20, size=length) for rank in range(comm.size)
    )
    assert np.array_equal(x, sum(terms))
    return True
