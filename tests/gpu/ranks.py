"""Processes that act as ranks, test after test, since each takes seconds to start on a real GPU."""

import importlib.util
import multiprocessing
import os
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait

import pytest

from tests.gpu.simulated import SimulatedGpu
from wiresum._bootstrap.rendezvous import World
from wiresum._communicator import Communicator

ON_REAL_GPU = os.environ.get("WIRESUM_TEST_GPU") == "real"  # `make gpu` sets it
MOST_RANKS = 4
TIMEOUT = 60  # seconds; only a hang takes so long

only_simulated = pytest.mark.skipif(ON_REAL_GPU, reason="this needs the simulated GPU's insides")
only_real = pytest.mark.skipif(not ON_REAL_GPU, reason="this needs a real GPU; run `make gpu`")

_own = {}


class Ranks:
    def __init__(self, driver):
        """`driver` is the simulated one's library, or None."""
        self._driver, self._pools = driver, []

    def run(self, master, size, work, *arguments, hosts=None, timeout=20.0):
        """What `work(comm, gpu, *arguments)` returned on each rank.

        `hosts` has a letter for each rank. Ranks with different ones talk over TCP.
        """
        if hosts and len(set(hosts)) > 1 and not importlib.util.find_spec("scapy"):
            pytest.skip("ranks on several hosts need Scapy, which is not installed")
        worlds = [World(rank, size, master, (hosts or "a" * size)[rank]) for rank in range(size)]
        return self.each([(_as_rank, world, timeout, work, arguments) for world in worlds])

    def each(self, calls):
        """Runs `function(gpu, *arguments)` in a process for each of these tuples."""
        context = multiprocessing.get_context("spawn")
        while len(self._pools) < (MOST_RANKS if ON_REAL_GPU else len(calls)):
            start = self._driver, len(self._pools)
            self._pools.append(ProcessPoolExecutor(1, context, _start, start))
            self._pools[-1].submit(int)  # so that all start side by side
        running = [
            pool.submit(_call, *call) for pool, call in zip(self._pools, calls, strict=False)
        ]
        try:
            wait(running, TIMEOUT, FIRST_EXCEPTION)
            done, hanging = wait(running, 1)  # the first error may only be another's effect
            if errors := [error for each in done if (error := each.exception())]:
                raise BaseExceptionGroup("some ranks failed", errors)
            assert not hanging
        except BaseException:
            self.close()
            raise
        return [each.result() for each in running]

    def close(self):
        while self._pools:
            pool = self._pools.pop()
            for process in list(pool._processes.values()):
                process.kill()
            pool.shutdown()


def _start(driver, seed):
    if driver is None:
        from tests.gpu.real import RealGpu
    _own["gpu"] = RealGpu() if driver is None else SimulatedGpu(driver, seed)


def _call(function, *arguments):
    try:
        result = function(_own["gpu"], *arguments)
    except pytest.fail.Exception as failure:  # which cannot be sent to another process
        raise AssertionError(str(failure)) from failure
    _own["gpu"].synchronize()  # no test may leave a stream waiting
    return result


def _as_rank(gpu, world, timeout, work, arguments):
    with Communicator(world, TIMEOUT) as comm:
        comm._set_timeout(timeout)
        return work(comm, gpu, *arguments)
