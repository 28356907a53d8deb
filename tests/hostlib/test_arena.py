"""Collectives through the arena, and the shortcut that a repeated allreduce takes."""

import time

import numpy as np
import pytest

import wiresum
from tests.hostlib.test_collectives import succeed
from tests.tensors import dtype_of


def test_a_sum_has_the_bits_of_adding_in_rank_order_at_any_length(on_ranks):
    inputs = np.random.default_rng(0).standard_normal((4, 200_001), np.float32)
    expected = inputs[0] + inputs[1] + inputs[2] + inputs[3]

    def work(comm):
        sums = [comm.allreduce(inputs[comm.rank, :length].copy()) for length in (300, 200_001)]
        return sums, comm.stats()["algorithms"]

    for sums, algorithms in succeed(on_ranks(4, work)):
        assert algorithms == {"shared": 2}
        for total in sums:
            np.testing.assert_array_equal(total, expected[: len(total)])


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_16_bit_floats_are_rounded_once_to_nearest_even(on_ranks, name):
    """Every value of the dtype, plus others: ties, subnormals, overflows and NaN are among them."""
    every = np.tile(np.arange(1 << 16, dtype=np.uint16), 4)
    near = every + np.random.default_rng(0).integers(-6000, 6000, len(every)).astype(np.uint16)
    inputs = [bits.view(dtype_of(name)) for bits in (every, near)]
    with np.errstate(all="ignore"):
        wide = inputs[0].astype(np.float32) + inputs[1].astype(np.float32)
        expected = wide.astype(dtype_of(name)).astype(np.float32)
    for total in succeed(on_ranks(2, lambda comm: comm.allreduce(inputs[comm.rank].copy()))):
        np.testing.assert_array_equal(total.astype(np.float32), expected)


def test_ranks_that_have_gone_to_sleep_at_a_barrier_are_woken(on_ranks):
    def work(comm):
        sums = []
        for turn in range(30):
            time.sleep(0.003 * (turn % comm.size == comm.rank))
            sums.append(int(comm.allreduce(np.full(40_000, turn + comm.rank))[-1]))
        return sums

    assert on_ranks(3, work) == [[3 * turn + 3 for turn in range(30)]] * 3


def test_a_rank_that_never_comes_is_named(on_ranks):
    def work(comm):
        return time.sleep(1) if comm.rank == 1 else comm.allreduce(np.ones(100_000))

    first, _, last = on_ranks(3, work, timeout=0.2)
    for error in first, last:
        assert isinstance(error, wiresum.TimeoutError | wiresum.PeerLostError)
        assert "rank 1" in str(error)


def test_a_repeat_is_checked_as_the_first_call_was(on_ranks):
    def work(comm):
        x = np.ones(6, np.float32)
        comm.allreduce(comm.allreduce(x))
        with pytest.raises(wiresum.MismatchError):
            comm.allreduce(x, ["sum", "max"][comm.rank])
        with pytest.raises(ValueError, match="read-only"):
            comm.allreduce(np.broadcast_to(x, 6))
        spaced = np.ones(12, np.float32)
        comm.allreduce(spaced[::2])
        pairs = [comm.allreduce(np.full(6, 1j, np.complex64)) for _ in range(2)]
        return x.tolist(), spaced.tolist(), pairs[1].tolist(), comm.allreduce(x.reshape(2, 3)).sum()

    assert on_ranks(2, work) == [([4] * 6, [2, 1] * 6, [2j] * 6, 48)] * 2


def test_a_repeat_on_torch_tensors_reaches_just_their_elements(on_ranks):
    torch = pytest.importorskip("torch", reason="torch is not installed")

    def work(comm):
        whole = torch.ones(12)
        for part in whole[:3], whole[3:6], whole[6::2]:
            comm.allreduce(part, async_op=True).wait()
        with pytest.raises(TypeError):
            comm.allreduce(torch.ones(3).to_sparse())
        return whole.tolist()

    assert on_ranks(2, work) == [[2] * 6 + [2, 1] * 3] * 2


@pytest.mark.parametrize(("hosts", "call"), [("ab", "allreduce"), ("aa", "allreduce_init")])
def test_where_there_is_no_arena_it_is_refused(on_ranks, hosts, call):
    def work(comm):
        return getattr(comm, call)(np.ones(4), algorithm="shared")

    for error in on_ranks(2, work, hosts=hosts):
        assert 'algorithm="shared" cannot be used' in str(error)
