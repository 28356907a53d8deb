"""The part of the soak that kills workers, and waits for new ones to take their place."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from ..emulator.launch import StartBarrier
from ..model.options import FabricOptions
from ..terminal import say
from .soak_worker import STALL

Inject = Callable[[str], threading.Thread]

READY = b"ready\n"  # a worker's last line, from when it is a member until it has finished

_MOST_APART = 0.1  # seconds between two deaths, so that the second often falls into the shrink


def _victims(hosts: Sequence[str], chooser: random.Random) -> Iterator[list[str]]:
    """The hosts to strike together, without end. The last quarter are spared, to show leaks.

    The others first die in order. Newcomers come last, so each of them is rank 0 by its turn.
    """
    mortal = hosts[: -max(1, len(hosts) // 4)]
    yield from ([host] for host in mortal)
    most = 2 if len(hosts) > 4 else 1  # most must survive
    while True:
        yield chooser.sample(mortal, chooser.randint(1, most))


def replace_workers(
    options: FabricOptions, barrier: StartBarrier, inject: Inject, count: int
) -> int:
    """Returns how many hosts' new workers have joined. It gives up at the first that do not."""
    chooser, replaced = random.Random(options.seed), 0
    victims = _victims(options.workers, chooser)
    while hosts := next(victims)[: count - replaced]:
        for rank, host in enumerate(options.rank_hosts):
            if host in hosts:
                barrier.last_lines[rank] = b""
        soon = barrier.run.injector.elapsed() + chooser.uniform(0, 0.5)
        for host in hosts:
            inject(f"restart:{host}@{soon + chooser.uniform(0, _MOST_APART):.3f}s")
        deadline = time.monotonic() + 2 * STALL  # so that a worker's own timeout comes first
        while not all(line == READY for line in barrier.last_lines):
            if barrier.workers.any_failed() or time.monotonic() > deadline:
                say(f"the new workers on {' and '.join(hosts)} did not join")
                return replaced
            time.sleep(0.05)
        replaced += len(hosts)
    return replaced
