"""Every collective, algorithm, dtype and op, on 1 to 9 ranks, through the real switch code."""

import functools
import itertools
import random

import pytest

from tests.collectives import REDUCING, Trial
from tests.lossy_network import LossyNetwork
from tests.wide import matrix, wide
from wiresum._device.buffers import ELEMENTS
from wiresum._planning.algorithms import ALGORITHMS
from wiresum._planning.planner import algorithms_of

CASES = [(name, algorithm) for name in ALGORITHMS for algorithm in ("auto", *algorithms_of(name))]
COUNTS = [0, 1, 2, 3, 7, 63, 65, 127, 257, 641]

# Each rank's host: equal and unequal numbers of ranks, and ranks that are not side by side.
SHARED = ["0", "00", "010", "0011", "01021", "001122", "0100111", "00001111", "012012012"]


def reducers_for(algorithm):
    return (1, 1) * (algorithm == "reducers")


@functools.cache
def network_of(hosts, reducers):
    # With a small MTU, short rows still take several blocks.
    shape = f"star:hosts={max(2, len(set(hosts)))}"
    return LossyNetwork(shape, mtu=1280, placement=[int(host) for host in hosts], reducers=reducers)


def run(hosts, algorithm, trial):
    in_network = algorithm in ("network", "reducers")
    network = network_of(hosts, reducers_for(algorithm))
    shared = len(set(hosts)) < len(hosts)
    if (
        in_network
        and (len(hosts) > 1 or algorithm == "network")
        and (
            trial.op not in ("", "sum", "avg")
            or hosts == "00"
            or (shared and trial.op == "avg" and trial.dtype in ("int64", "uint64"))
        )
    ):
        with pytest.raises(Exception, match=f'algorithm="{algorithm}" cannot be used'):
            network.run(trial, algorithm)
        return
    blocks = network.total("blocks")
    network.run(trial, algorithm)
    in_switches = network.total("blocks") > blocks
    bound = "network-anywhere" if in_network else "auto"
    trial.check(bound if in_switches else "")
    assert in_switches or not in_network or trial.count == 0 or len(hosts) == 1


@pytest.mark.parametrize("diagonal", [pytest.param(True, id="diagonal"), wide(False, id="rest")])
@pytest.mark.parametrize(("collective", "algorithm"), CASES)
def test_every_dtype_and_op(collective, algorithm, diagonal):
    """The diagonal has each dtype and op once, on a number of ranks that changes with them."""
    chance = random.Random(collective + algorithm)
    for (row, element), size in itertools.product(enumerate(ELEMENTS.values()), range(1, 10)):
        for column, op in enumerate(element.ops if collective in REDUCING else [""]):
            alone = "hierarchical" not in algorithm and chance.random() < 0.6
            hosts = "012345678"[:size] if alone else SHARED[size - 1]
            if algorithm == "shared":
                hosts = "0" * size
            count, root = chance.choice(COUNTS), chance.randrange(size)
            seed = chance.getrandbits(32)
            if ((row + column) % 9 == size - 1) == diagonal:
                run(hosts, algorithm, Trial(collective, size, count, element.name, op, root, seed))


@matrix("hosts, collective, algorithm", ["012", "01001"], CASES)
def test_many_chunks_and_a_short_last_one(collective, algorithm, hosts):
    rows = 1 if collective in ("allreduce", "reduce", "broadcast") else len(hosts)
    trial = Trial(collective, len(hosts), 700_001 // rows, "int64", root=2)
    if algorithm == "shared":
        hosts = "0" * len(hosts)
    network = LossyNetwork(
        "star:hosts=3", placement=[int(host) for host in hosts], reducers=reducers_for(algorithm)
    )
    network.run(trial, algorithm)
    trial.check()
