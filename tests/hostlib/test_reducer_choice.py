"""Sums at reducers on the seeded network, with the reducers' own code between the hosts."""

import numpy as np
import pytest

from tests.collectives import Trial
from tests.lossy_network import MILLISECOND, Faults, LossyNetwork
from tests.tensors import random_tensor
from tests.wide import matrix

HOSTS, BLOCKS = 8, 256


def network_with(reducers, hosts=HOSTS, **options):
    return LossyNetwork(f"star:hosts={hosts}", reducers=reducers, mtu=1500, **options)


def sums(network):
    return [reducer.counts()["sums"] for reducer in network.reducers.values()]


@pytest.fixture(scope="module")
def case():
    """Some inputs, and their sum as the switches make it."""
    network = network_with([])
    inputs = [random_tensor("float32", BLOCKS * 2048, rank) for rank in range(HOSTS)]
    return inputs, network.allreduce(inputs).tobytes()


@pytest.mark.parametrize("weights", [[1], [1, 1], [1, 3], [1] * 8, [0.5, 0.5, 9]])
def test_each_link_carries_what_byteps_gives_it(case, weights):
    network, (inputs, total) = network_with(weights), case
    assert network.allreduce(inputs, algorithm="reducers").tobytes() == total
    n, k = HOSTS, min(HOSTS, sum(weights))
    maxima = 1 + -(-(BLOCKS * 32 + 2) // 1024) + 1  # the digest, and the exponents of two segments
    at_reducers = (BLOCKS + maxima) * 2 * (n - 1) * k / (n * n + k * (n - 2))
    assert sums(network) == pytest.approx([at_reducers * w / sum(weights) for w in weights], abs=4)
    least = 2 * n * (n - 1) / (n * n + k * (n - 2)) * inputs[0].nbytes * (8256 + 6 * 50) / 8192
    sent = [network.bytes_over[host, "leaf0"] for host in network.topology.hosts[:n]]
    assert sent == pytest.approx([least] * n, rel=0.03)
    assert network.counted("allocations") == 0


@matrix("fault, seed", ["loss", "duplicate", "reorder", "damage"], range(3))
def test_faults_change_no_bit(case, fault, seed):
    network = network_with([1, 1], faults=Faults(**{fault: 0.02}), seed=seed)
    assert network.allreduce(case[0], algorithm="reducers").tobytes() == case[1]
    assert min(sums(network)) > 0


@matrix("reducers, moment", [1, 3], [0, 30, 90])
def test_a_reducer_that_dies_is_avoided_and_one_that_returns_is_used(case, reducers, moment):
    network, (inputs, total) = network_with([1] * reducers), case
    network.after(moment * MILLISECOND, network.reducers.pop, "r0")
    assert network.allreduce(inputs, algorithm="reducers").tobytes() == total
    network.allreduce(inputs, algorithm="reducers")
    repairs = network.total("repairs")
    assert network.allreduce(inputs, algorithm="reducers").tobytes() == total
    assert network.total("repairs") == repairs > 0

    network.start_reducer("r0")
    assert network.allreduce(inputs, algorithm="reducers").tobytes() == total
    assert network.reducers["r0"].counts()["sums"] > 10


def test_all_avoid_a_reducer_that_one_host_cannot_hear(case):
    network = network_with([1, 1])
    address = bytes(map(int, network.topology.address["r1"].split(".")))
    network.tamper = lambda _, to, frame: None if (to, frame[26:30]) == ("h3", address) else frame
    for _ in range(2):
        network.allreduce(case[0], algorithm="reducers")
    before, repairs = sums(network), network.total("repairs")
    assert network.allreduce(case[0], algorithm="reducers").tobytes() == case[1]
    assert (sums(network)[1], network.total("repairs")) == (before[1], repairs)
    assert sums(network)[0] > before[0]


def test_a_reducer_without_room_forgets_and_the_hosts_repair(case):
    network = network_with([8], reducer_memory=20_000, faults=Faults(reorder=0.1))
    held = []
    network.tamper = lambda *hop: held.append(network.reducers["r0"].counts()) or hop[2]
    inputs = [x[: 60 * 2048] for x in case[0]]
    assert network.allreduce(inputs, algorithm="reducers").tobytes() == case[1][: inputs[0].nbytes]
    assert 0 < max(counts["slot_bytes"] for counts in held) <= 20_000
    assert held[-1]["evictions"] > 0


@pytest.mark.parametrize(
    ("weights", "size", "dtype", "op", "chosen"),
    [
        ([1] * 8, 4 << 20, "float32", "sum", True),
        ([1], 16 << 20, "float32", "avg", True),
        ([1] * 8, 64 << 10, "float32", "sum", False),
        ([1] * 8, 4 << 20, "float32", "max", False),
        ([1] * 2, 4 << 20, "int8", "sum", False),
        ([0.01], 16 << 20, "float32", "sum", False),
    ],
)
def test_auto_takes_them_only_where_they_help(weights, size, dtype, op, chosen):
    network = network_with(weights, switches_sum=False)
    plan = network.plan(0, "allreduce", size // np.dtype(dtype).itemsize, dtype, op)
    assert (plan.algorithm == "reducers") == chosen


def test_switches_and_reducers_take_turns_in_one_communicator():
    network = network_with([1, 1], hosts=3, placement=[0, 1, 2, 0, 1, 2], faults=Faults(loss=0.01))
    for algorithm in "reducers", "network", "reducers":
        before = sum(sums(network))
        network.run(trial := Trial("allreduce", 6, 100_000), algorithm)
        trial.check()
        assert (sum(sums(network)) > before) == (algorithm == "reducers")
