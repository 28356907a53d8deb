"""Under "auto", no element of a sum depends on how large its neighbours are."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.range_worker import ORDINARY, WIDE
from tests.collectives import Trial
from tests.lossy_network import Faults, LossyNetwork
from tests.tensors import FLOATS, assert_sum, dtype_of, limits_of, random_tensor
from tests.wide import wide
from wiresum._planning.dispatcher import Case, Duel, Model, Tuning
from wiresum_lab.experiments.demo_worker import PARAMETERS

_MODEL = Model([Case(1, 1, 1, 1, 1)], [1.0] * 5, [Duel("network", "ring", 1.0, [], [])], 0)
LOVES_SWITCHES = Tuning({name: [_MODEL] for name in ("allreduce", "reduce", "reduce_scatter")}, "")

# A topology, and each rank's host. Beyond 16 hosts, and then beyond four leaves, the hosts talk in
# other patterns.
FABRICS = {
    "two": ("star:hosts=2", None),
    "seven": ("star:hosts=7", None),
    "seventeen": ("star:hosts=17", None),
    "five leaves": ("leaf-spine:leaves=5,spines=1,hosts=4", (*range(15), 16, 19)),
    "two rails": ("star:hosts=3", (0, 1, 2, 0, 1, 2, 2)),
}


def fresh_network(fabric, **options):
    shape, placement = FABRICS[fabric]
    return LossyNetwork(shape, placement=placement, tuning=LOVES_SWITCHES, **options)


network_of = functools.cache(fresh_network)


def in_switches(network, inputs, op="sum", algorithm="auto"):
    blocks = network.total("blocks")
    result = network.allreduce(inputs, op, algorithm)
    assert network.total("blocks") > blocks
    return result


def wide_tensors(dtype, ranks, count, seed, binades=40, zeros=0.3):
    """Each element has a magnitude of its own, up to so many binades below the dtype's largest."""
    generator, limits = np.random.default_rng(seed), limits_of(dtype_of(dtype))
    highest = limits.maxexp - 6
    binades = min(binades, highest - limits.minexp + limits.nmant)
    top = generator.integers(limits.minexp - limits.nmant + binades, highest, endpoint=True)
    exponents = top - generator.integers(binades, size=count, endpoint=True)
    exponents = exponents - generator.choice([0, 0, 1, binades], (ranks, count))
    values = np.ldexp(generator.uniform(-1, 1, (ranks, count)), exponents)
    values[generator.random((ranks, count)) < zeros] = 0
    cancelling = generator.random(count) < 0.05
    values[0, cancelling] = -values[1, cancelling]
    return list(values.astype(dtype_of(dtype)))


@given(
    fabric=st.sampled_from(list(FABRICS)),
    dtype=st.sampled_from(FLOATS),
    op=st.sampled_from(["sum", "avg"]),
    count=st.integers(513, 3000),
    seed=st.integers(0, 1 << 32),
    binades=st.sampled_from([0, 12, 18, 30, 50, 70, 3000]),
    zeros=st.sampled_from([0, 0.3, 0.95]),
)
def test_every_element_keeps_the_bound(fabric, dtype, op, count, seed, binades, zeros):
    network = network_of(fabric, mtu=1280)
    inputs = wide_tensors(dtype, len(network.cores), count, seed, binades, zeros)
    assert_sum(in_switches(network, inputs, op), inputs, op, "auto")


@pytest.mark.parametrize(("dtype", "lane_bits"), [("float32", 32), ("float64", 64)])
def test_the_bound_holds_where_every_host_rounds_the_worst_way(dtype, lane_bits):
    """Beside 0.5 on 7 hosts a lane's unit is 2^(4 - w). These sums lie around the faint limit."""
    units = np.round(2.0 ** np.linspace(lane_bits - 24, lane_bits - 18, 2048)) + 0.49
    x = (np.ldexp(units, 4 - lane_bits) * np.resize([1, -1, -1], 2048)).astype(dtype)
    x[::32] = 0.5
    result = in_switches(network_of("seven"), [x] * 7)
    assert_sum(result, [x] * 7, "sum", "auto")
    worst = np.abs(result / (7 * x.astype(np.longdouble)) - 1).max()
    assert worst > 0.9 * 7 * 2.0 ** (18 - lane_bits), "the stated bound is looser than it need be"


def test_sums_that_merely_cancel_stand_only_where_their_terms_are_large():
    """Each run of 512 has terms of one size, and the lanes round them all down by 0.49 units."""
    sizes = np.repeat(np.arange(5, 17), 512)
    inputs = np.full((7, len(sizes)), 0.49)
    inputs[:2] += np.exp2(sizes) * [[1], [-1]]
    inputs = np.ldexp(inputs, -28).astype(np.float32)
    inputs[:, ::64] = 0.5
    result = in_switches(network_of("seven"), list(inputs))
    assert_sum(result, list(inputs), "sum", "auto")
    np.testing.assert_array_equal(result[1::64] == 0, sizes[1::64] >= 13)


@pytest.mark.parametrize("algorithm", ["auto", "hierarchical"])
@pytest.mark.parametrize("fabric", FABRICS)
@pytest.mark.parametrize("dtype", [*FLOATS, "complex64"])
def test_a_small_value_on_one_rank_survives_a_sentinel_on_another(dtype, fabric, algorithm):
    network = network_of(fabric)
    limits = limits_of(dtype_of(dtype))
    inputs = np.zeros((len(network.cores), 5000), dtype_of(dtype))
    inputs[0, ::16], inputs[-1, 1::16] = limits.min, 2.0**-20
    result = in_switches(network, list(inputs), algorithm=algorithm)
    assert result.tobytes() == (inputs[0] + inputs[-1]).tobytes()


def test_the_default_tuning_is_guarded_and_an_explicit_network_is_not():
    network = LossyNetwork("star:hosts=4")
    inputs = [np.resize(np.float32([-1e9, 0.25]), 100_000)] * 4
    assert set(in_switches(network, inputs)) == {-4e9, 1}
    assert set(in_switches(network, inputs, algorithm="network")) == {-4e9, 0}


@pytest.mark.parametrize(("dtype", "small"), [("float32", 1), ("bfloat16", 0)])
def test_fast_precision_gives_up_the_guard_only_where_it_applies(dtype, small):
    network = fresh_network("two")
    network.precision = "fast"
    inputs = [np.resize([-1e9, 0.5], 5000).astype(dtype_of(dtype))] * 2
    assert set(in_switches(network, inputs)[1::2].astype(float)) == {small}


@pytest.mark.parametrize("algorithm", ["auto", "hierarchical"])
@pytest.mark.parametrize("fabric", ["two", "two rails"])
def test_sums_that_only_one_rank_gets_are_guarded_too(fabric, algorithm):
    network = network_of(fabric)
    size = len(network.cores)
    for collective in ["reduce_scatter", "reduce"][: 2 if algorithm == "auto" else 1]:
        trial = Trial(collective, size, 5000, "float32", root=1)
        for original, x in zip(trial.originals, trial.inputs, strict=True):
            original[::50] = x[::50] = -1e9
        network.run(trial, algorithm)
        trial.check("auto")


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinities_beside_faint_sums(dtype):
    inputs = [random_tensor(dtype, 3000, rank) for rank in range(7)]
    for x in inputs:
        x[::20], x[5::20] = limits_of(x.dtype).min / 8, -np.inf
    inputs[2][[1, 25, 2999]] = np.inf, np.inf, np.nan
    result = in_switches(network_of("seven"), inputs)
    assert_sum(result, inputs, "sum", "auto")
    np.testing.assert_array_equal(result[[1, 5, 25]].astype(float), [np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("fabric", ["five leaves", "two rails"])
def test_the_bits_do_not_depend_on_loss_or_timing(fabric):
    quiet = network_of(fabric)
    inputs = wide_tensors("float32", len(quiet.cores), 30_000, 1)
    lossy = fresh_network(fabric, faults=Faults(0.03, 0.05, 0.2, 0.01), seed=5)
    assert in_switches(lossy, inputs).tobytes() == in_switches(quiet, inputs).tobytes()
    assert lossy.total("repairs") > 0


def test_more_chunks_than_are_ever_under_way_and_strided_tensors():
    network = LossyNetwork("star:hosts=2", placement=[0, 0, 1], tuning=LOVES_SWITCHES)
    trial = Trial("allreduce", 3, 0, "float64")
    trial.count = 2_300_000
    trial.inputs = trial.outputs = [np.ones(2 * trial.count)[::-2] for _ in range(3)]
    expected = np.full(trial.count, 3.0)
    # Some chunks have no faint sums, and skip the steps that the others need.
    for start in range(0, trial.count, 300_000):
        trial.inputs[2][start] = expected[start] = 1e300
    network.run(trial, "auto")
    assert network.total("blocks") > 0
    for result in trial.outputs:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    "kind", [*(wide(kind) if kind == "real gradients" else kind for kind in ORDINARY), "a mask"]
)
def test_ordinary_data_take_under_3_percent_more_bytes(kind):
    generator = np.random.default_rng(0)
    count = PARAMETERS if kind == "real gradients" else 100_000
    inputs = [(ORDINARY | WIDE)[kind](generator, count).astype(np.float32) for _ in range(8)]
    sent = []
    for algorithm in "auto", "network":
        network = LossyNetwork("star:hosts=8")
        in_switches(network, inputs, algorithm=algorithm)
        over_udp = (
            n for (node, _), n in network.bytes_over.items() if node not in network.switches
        )
        sent.append(sum(over_udp) + sum(network.frame_bytes.values()))
    assert sent[0] < 1.03 * sent[1]
