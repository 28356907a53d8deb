"""What docs/numerics.md promises, for every dtype and algorithm."""

import functools

import numpy as np
import pytest

from tests.lossy_network import LossyNetwork
from tests.tensors import FLOATS, INTEGERS, assert_sum, dtype_of, limits_of, random_tensor
from tests.wide import matrix

ALGORITHMS = ["network", "ring", "recursive", "opening"]


@functools.cache
def network_of(size):
    if size <= 64:
        return LossyNetwork(f"star:hosts={size}")
    return LossyNetwork(f"leaf-spine:leaves={size // 32},spines=1,hosts=32")


def check(inputs, op="sum", algorithm="network"):
    result = network_of(len(inputs)).allreduce(inputs, op, algorithm)
    assert_sum(result, inputs, op, algorithm)
    return result


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("op", ["sum", "avg"])
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_random_tensors(dtype, op, algorithm):
    for size, count in [(2, 1), (3, 2047), (5, 2049), (8, 4097), (16, 3), (7, 1024)]:
        check([random_tensor(dtype, count, [size, rank]) for rank in range(size)], op, algorithm)


@matrix("count, algorithm", [1_400_000, 262_143, 262_144, 262_145], ALGORITHMS[:3])
def test_the_edges_of_chunks_and_segments(count, algorithm):
    check([random_tensor("float32", count, rank) for rank in range(3)], algorithm=algorithm)


@matrix("dtype, size", INTEGERS, [2, 3, 8])
def test_integers_at_the_edge_of_every_lane_width(dtype, size):
    limits = np.iinfo(dtype)
    for bits in range(limits.bits + 1):
        edges = np.array([min(2**bits - 1, limits.max), max(-(2**bits), limits.min)] * 70, dtype)
        for op in ("sum", "avg"):
            check([edges] * size, op)


def test_small_integers_take_narrow_lanes():
    network = LossyNetwork("star:hosts=4")
    network.allreduce([np.arange(8192, dtype=np.int64)] * 4)
    assert network.cores[0].stats()["blocks"] == 2


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinities_follow_ieee(dtype, algorithm):
    inputs = [random_tensor(dtype, 5000, rank) for rank in range(3)]
    inputs[0][[1, 2, 3, 4999]] = np.inf
    inputs[1][[2, 70, 71]] = [-np.inf, -np.inf, np.nan]
    inputs[2][[3, 4999]] = [np.inf, np.nan]
    result = check(inputs, algorithm=algorithm).astype(np.float64)
    special = [np.inf, np.nan, np.inf, -np.inf, np.nan, np.nan]
    np.testing.assert_array_equal(result[[1, 2, 3, 70, 71, 4999]], special)
    assert np.isfinite(result).sum() == 5000 - len(special)


@pytest.mark.parametrize("size", [2, 8])
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_ends_of_a_float_range(dtype, size):
    limits = limits_of(dtype_of(dtype))
    for value in (limits.max, limits.smallest_normal, limits.smallest_subnormal, 0):
        inputs = [np.array([value, -value] * 40, dtype_of(dtype))] * size
        check(inputs)
        np.testing.assert_array_equal(check(inputs, "avg"), inputs[0])


def test_a_value_that_rounds_up_to_a_power_of_two_does_not_carry():
    # With 256 hosts a lane keeps 23 bits of a float's 24.
    almost_two = np.nextafter(np.float32(2), np.float32(0))
    inputs = [np.array([0.25, almost_two] * 32, np.float32)] * 256
    result = network_of(256).allreduce(inputs)
    np.testing.assert_array_equal(result, [64, 512] * 32)


def test_a_word_is_not_disturbed_by_its_neighbours():
    inputs = [random_tensor("float32", 128, rank) for rank in range(4)]
    for x in inputs:
        x[:64] *= 1e30
        x[64:] *= 1e-30
    assert np.all(check(inputs)[64:] != 0)


@pytest.mark.parametrize("algorithm", ["network", "ring"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_value_is_added_with_one_rounding(dtype, algorithm):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype_of(dtype))
    inputs = [every, np.roll(every, 1)]  # neighbours, whose sums are all ties or exact
    with np.errstate(invalid="ignore", over="ignore"):
        expected = (inputs[0].astype("f8") + inputs[1].astype("f8")).astype(every.dtype)
        result = network_of(2).allreduce(inputs, algorithm=algorithm)
        same = (result == expected) | (
            np.isnan(result.astype("f8")) & np.isnan(expected.astype("f8"))
        )
    assert same.all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_sum_has_the_same_bits_in_and_after_the_vectors(dtype):
    values = np.array([0x7FFF, 0xFE01, 0x7F81, 0x7C01, 0x7F7F, 0x7BFF, 1, 0x8001], np.uint16)
    for value in values:
        sums = network_of(2).allreduce(
            [np.full(35, value).view(dtype_of(dtype))] * 2, "sum", "tree"
        )
        assert len(set(sums.view(np.uint16))) == 1


def test_the_opening_round_loses_nothing_beside_a_large_value():
    inputs = [np.array([1e-3 * (rank + 1), 1e9], np.float32) for rank in range(5)]
    exact = np.sum(inputs, axis=0, dtype=np.float64).astype(np.float32)
    np.testing.assert_array_equal(check(inputs, algorithm="opening"), exact)


@pytest.mark.parametrize("divisor", [2, 3, 8])
def test_float32_is_rounded_once_down_to_the_subnormals(divisor):
    generator = np.random.default_rng(0)
    scales = np.repeat(np.exp2(np.arange(-149.0, -90)), 64)
    inputs = [generator.integers(1 << 23, size=len(scales)) * scales for _ in range(divisor)]
    result = network_of(divisor).allreduce([x.astype(np.float32) for x in inputs], "avg")
    np.testing.assert_array_equal(result, (sum(inputs) / divisor).astype(np.float32))


def fast_network(shape, **options):
    network = LossyNetwork(shape, **options)
    network.precision = "fast"
    return network


@pytest.mark.parametrize("size", [2, 5, 8, 16])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_fast_precision_halves_the_blocks_and_keeps_its_bound(dtype, size):
    network, limits = fast_network(f"star:hosts={size}"), limits_of(dtype_of(dtype))
    inputs = [random_tensor(dtype, 8192, rank) for rank in range(size)]
    for x in inputs:
        x[:128], x[128:256], x[256:384] = limits.max, -limits.max, limits.smallest_subnormal
    assert_sum(network.allreduce(inputs), inputs, "sum", "network-fast")
    assert network.cores[0].stats()["blocks"] == 2

    inputs[0][[400, 401]], inputs[1][[401, 402, 403]] = np.inf, [-np.inf, -np.inf, np.nan]
    result = network.allreduce([x[:4099] for x in inputs], "avg")
    assert_sum(result, [x[:4099] for x in inputs], "avg", "network-fast")
    np.testing.assert_array_equal(result[400:404].astype("f8"), [np.inf, np.nan, -np.inf, np.nan])


@pytest.mark.parametrize("algorithm", ["ring", "recursive", "tree", "hierarchical-ring"])
@pytest.mark.parametrize("op", ["sum", "avg"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_fast_precision_on_the_hosts_keeps_its_bound(dtype, op, algorithm):
    network = fast_network("star:hosts=5", placement=[0, 1, 2, 3, 4, 4, 0])
    inputs = np.random.default_rng(0).standard_normal((7, 999)).astype(dtype_of(dtype))
    exact, divisor = inputs.astype("f8"), 7 if op == "avg" else 1
    result = network.allreduce(list(inputs), op, algorithm).astype("f8") * divisor
    bound = 7 * float(limits_of(inputs.dtype).eps) / 2 * np.abs(exact).sum(axis=0)
    assert (np.abs(result - exact.sum(axis=0)) <= bound).all()


@pytest.mark.parametrize(
    ("dtype", "shape", "placement", "blocks"),
    [
        ("float32", "star:hosts=2", None, 4),
        ("float16", "star:hosts=17", None, 4),
        ("bfloat16", "star:hosts=17", None, 2),
        ("bfloat16", "star:hosts=2", [0, 0, 1, 1], 1),
        ("bfloat16", "leaf-spine:leaves=3,spines=1,hosts=43", None, 4),
    ],
)
def test_where_fast_precision_applies(dtype, shape, placement, blocks):
    network = fast_network(shape, placement=placement)
    generator = np.random.default_rng(0)
    inputs = generator.integers(2, size=(len(network.cores), 8192))
    result = network.allreduce(list(inputs.astype(dtype_of(dtype))))
    np.testing.assert_array_equal(result.astype(int), inputs.sum(axis=0))
    assert network.cores[0].stats()["blocks"] == blocks
