"""The public interface over loopback, where no switch aggregates."""

import array
import gc
import threading
import time
import weakref

import numpy as np
import pytest

import wiresum
from tests.tensors import assert_sum, random_tensor
from tests.wide import matrix


def inputs_of(size, count=3000, dtype="float32"):
    return [random_tensor(dtype, count, rank) for rank in range(size)]


@matrix("count, size", [0, 1, 256, 700_001, 3000], [1, 3, 5, 2])
def test_auto_picks_one_host_algorithm_on_all_ranks(on_ranks, size, count):
    inputs = inputs_of(size, count)

    def work(comm):
        x = inputs[comm.rank].copy()
        assert comm.allreduce(x) is x
        return x, comm.stats()

    results = on_ranks(size, work)
    used = results[0][1]["choices"]["allreduce"]
    assert used == "opening" if count <= 256 else used != "network"
    for x, stats in results:
        assert_sum(x, inputs, algorithm=used)
        assert stats["algorithms"] == {used: 1}


def test_network_says_why_it_cannot(on_ranks):
    for error in on_ranks(2, lambda comm: comm.allreduce(np.ones(4), algorithm="network")):
        assert isinstance(error, wiresum.Error)
        assert "on one host" in str(error)


def test_elements_pair_up_by_index_whatever_the_memory_order(on_ranks):
    inputs = [x.reshape(30, 20, 10) for x in inputs_of(4, 6000, "int32")]
    backing = np.full((60, 20, 31), 7, np.int32)
    views = [
        inputs[0].copy(),
        np.asfortranarray(inputs[1]),
        backing[::2, ::-1, 1::3],
        np.frombuffer(bytearray(24_001), np.int32, offset=1).reshape(30, 20, 10),
    ]
    views[2][...], views[3][...] = inputs[2:]
    for result in on_ranks(4, lambda comm: comm.allreduce(views[comm.rank])):
        assert_sum(result, inputs)
    views[2][...] = 7
    assert (backing == 7).all()


def test_other_kinds_of_buffer(on_ranks):
    class OnlyDlpack:
        def __init__(self, x):
            self.__dlpack__, self.__dlpack_device__, self.x = x.__dlpack__, x.__dlpack_device__, x

    def work(comm):
        buffers = (
            array.array("i", [1, 2]),
            bytearray([200, 3]),
            OnlyDlpack(np.ones(2)),
            np.array(2.5),
        )
        first, second, third, fourth = map(comm.allreduce, buffers)
        return list(first), list(second), list(third.x), float(fourth)

    assert on_ranks(2, work) == [([2, 4], [144, 6], [2.0, 2.0], 5.0)] * 2


def test_torch_tensors(on_ranks):
    torch = pytest.importorskip("torch", reason="torch is not installed")

    def work(comm):
        halves = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).T
        parameter = torch.ones(2, requires_grad=True)
        comm.allreduce(torch.ones(2)).resize_(100)  # FSDP frees memory that way
        return comm.allreduce(halves).tolist(), comm.allreduce(parameter).tolist()

    assert on_ranks(2, work) == [([[0, 6], [2, 8], [4, 10]], [2, 2])] * 2


def read_only():
    x = np.ones(4)
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    ("buffer", "options", "kind", "words"),
    [
        (read_only(), {}, ValueError, "read-only"),
        (b"abcd", {}, ValueError, "read-only"),
        (np.lib.stride_tricks.as_strided(np.ones(4), (3, 2), (8, 8)), {}, ValueError, "share"),
        ([1.0, 2.0], {}, TypeError, "list"),
        (np.ones(4, bool), {}, TypeError, "bool"),
        (np.ones(4, np.complex64), {"op": "max"}, TypeError, "complex64"),
        (np.ones(4), {"op": "bxor"}, TypeError, "float64"),
        (np.ones(4, "U1"), {}, TypeError, "dtype <U1"),
        (np.ones(4, ">f4"), {}, TypeError, "byte order"),
        (np.ones(4), {"op": "mean"}, ValueError, "sum, avg"),
        (np.ones(4), {"algorithm": "fast"}, ValueError, "allreduce; use one of auto,"),
    ],
)
def test_bad_arguments_are_refused_and_harm_nothing(on_ranks, buffer, options, kind, words):
    def work(comm):
        with pytest.raises(kind, match=words) as refusal:
            comm.allreduce(buffer, **options)
        return isinstance(refusal.value, wiresum.Error), comm.allreduce(np.ones(1))[0]

    assert on_ranks(2, work) == [(True, 2)] * 2


@pytest.mark.parametrize("odd_rank", [0, 2])
@pytest.mark.parametrize(
    ("count", "dtype", "options", "words"),
    [
        (1000, "float32", {}, "1,000 float32"),
        (1, "float32", {}, "with 1 float32"),
        (0, "float32", {}, "with 0 float32"),
        (1024, "int32", {}, "1,024 int32"),
        (1024, "float32", {"op": "avg"}, "op=avg"),
        (1024, "float32", {"algorithm": "ring"}, "algorithm=ring"),
    ],
)
def test_disagreement_is_the_same_error_on_all(on_ranks, odd_rank, count, dtype, options, words):
    def work(comm):
        odd = comm.rank == odd_rank
        x = random_tensor(*((dtype, count) if odd else ("float32", 1024)), comm.rank)
        before = x.copy()
        with pytest.raises(wiresum.MismatchError) as mismatch:
            comm.allreduce(x, **(options if odd else {}))
        return str(mismatch.value), np.array_equal(x, before), comm.allreduce(np.ones(1))[0]

    ((message, untouched, afterwards),) = set(on_ranks(3, work))
    assert (
        message.index(f"rank {odd_rank} called")
        < message.index(words)
        < message.index("ranks ", 20)
    )
    assert untouched
    assert afterwards == 3


def test_a_barrier_does_not_pair_with_an_allreduce(on_ranks):
    errors = on_ranks(2, lambda comm: comm.allreduce(np.ones(0)) if comm.rank else comm.barrier())
    assert all(isinstance(e, wiresum.MismatchError) and "barrier" in str(e) for e in errors)


def test_a_barrier_holds_everyone_for_the_last(on_ranks):
    arrived = []

    def work(comm):
        time.sleep(0.2 * (comm.rank == 2))
        arrived.append(comm.rank)
        comm.barrier()
        return len(arrived)

    assert on_ranks(3, work) == [3] * 3


@pytest.mark.parametrize("absent", [0, 3])
def test_a_rank_that_never_calls_is_named(on_ranks, absent):
    others = threading.Barrier(4)

    def work(comm):
        try:
            return None if comm.rank == absent else comm.allreduce(np.ones(5000))
        finally:
            others.wait()

    errors = on_ranks(4, work, timeout=2)
    del errors[absent]
    for error in errors:
        assert isinstance(error, wiresum.TimeoutError)
        assert isinstance(error, TimeoutError)
        assert f"waiting for rank {absent}," in str(error)


def test_a_rank_that_leaves_is_named_and_later_calls_fail_too(on_ranks):
    def work(comm):
        if comm.rank != 1:
            with pytest.raises(wiresum.PeerLostError):
                comm.barrier()
            comm.barrier()

    errors = on_ranks(3, work)
    assert errors.pop(1) is None
    assert all(
        isinstance(e, wiresum.PeerLostError) and "rank 1: it closed" in str(e) for e in errors
    )


def test_async_calls_overlap_and_can_be_awaited_in_any_order(on_ranks):
    tensors = [inputs_of(3, count, "int64") for count in (10, 50_000, 3000)]
    started = threading.Event()

    def work(comm):
        if comm.rank == 0:
            started.wait()
        works = [comm.allreduce(inputs[comm.rank].copy(), async_op=True) for inputs in tensors]
        if comm.rank == 1:
            try:
                assert not works[0].is_completed()
                with pytest.raises(wiresum.TimeoutError, match="still under way"):
                    works[0].wait(timeout=0.05)
            finally:
                started.set()
        results = [work.wait() for work in reversed(works)][::-1]
        assert all(work.is_completed() for work in works)
        return results

    for results in on_ranks(3, work):
        for result, inputs in zip(results, tensors, strict=True):
            assert_sum(result, inputs)


def test_a_buffer_lives_until_its_call_ends_and_no_longer(on_ranks):
    dropped = threading.Event()

    def work(comm):
        if comm.rank == 0:
            dropped.wait()
        x = np.ones(100_000)
        alive = weakref.ref(x)
        comm.allreduce(x, async_op=True)
        del x
        gc.collect()
        during = comm.rank == 0 or alive() is not None
        dropped.set()
        comm.barrier()
        return during, alive() is None

    assert on_ranks(2, work) == [(True, True)] * 2


def test_closing_finishes_what_is_under_way(on_ranks):
    def work(comm):
        x = np.ones(500_000)
        comm.allreduce(x, async_op=True)
        comm.close()
        with pytest.raises(wiresum.Error, match="closed"):
            comm.barrier()
        return set(x)

    assert on_ranks(3, work) == [{3}] * 3


def test_fast_precision_changes_nothing_on_one_host(on_ranks):
    inputs = inputs_of(2, dtype="float16")

    def results(comm, precision):
        x = inputs[comm.rank]
        return np.concatenate(
            [
                comm.allreduce(x.copy(), precision=precision),
                comm.reduce(x.copy(), precision=precision),
                comm.reduce_scatter(x[:1500].copy(), x, precision=precision),
            ]
        )

    for full, fast in on_ranks(2, lambda comm: (results(comm, "full"), results(comm, "fast"))):
        np.testing.assert_array_equal(fast, full)


@pytest.mark.parametrize(
    ("algorithm", "precision", "tensors"),
    [
        ("direct", "full", 1.5),
        ("recursive", "full", 1.75),
        ("ring", "full", 2),
        ("recursive", "fast", 1.5),
        ("ring", "fast", 1.5),
    ],
)
def test_only_partial_sums_of_full_precision_travel_wide(on_ranks, algorithm, precision, tensors):
    def work(comm):
        x = np.ones(1 << 18, np.float16)
        comm.allreduce(x, algorithm=algorithm, precision=precision)
        return comm.stats()["bytes_sent"] / x.nbytes

    assert on_ranks(4, work, hosts="abcd") == pytest.approx([tensors] * 4, rel=0.01)


def test_ranks_must_agree_on_a_known_precision(on_ranks):
    def work(comm):
        x = np.ones(3000, np.float16)
        with pytest.raises(ValueError, match="precision"):
            comm.allreduce_init(x, precision="low")
        with pytest.raises(wiresum.MismatchError, match="precision=fast"):
            comm.allreduce(x, precision=("full", "fast")[comm.rank])
        return comm.allreduce(x)[0]

    assert on_ranks(2, work) == [2, 2]
