"""Every collective through the public interface, over TCP and shared memory."""

import os
import threading
import time

import numpy as np
import pytest

import wiresum
from tests.collectives import IN_PLACE, ROOTED, Trial
from tests.wide import matrix
from wiresum._planning.algorithms import ALGORITHMS
from wiresum._planning.planner import algorithms_of


def succeed(results):
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


@matrix("collective, hosts", ALGORITHMS, ["abc", "abaab", "aaaa"])
def test_every_algorithm_with_many_calls_under_way(on_ranks, collective, hosts):
    unfit = {"network", "reducers"} | ({"shared"} if "b" in hosts else set())
    names = [name for name in ("auto", *algorithms_of(collective)) if name not in unfit]
    long = 1_500_001 // (1 if collective in IN_PLACE else len(hosts))
    trials = [
        (name, Trial(collective, len(hosts), count, dtype, root=root))
        for name in names
        for count, dtype, root in [(5, "complex64", 0), (long, "int32", 1), (3001, "bfloat16", 2)]
    ]

    def work(comm):
        works = [trial.call(comm, algorithm=name, async_op=True) for name, trial in trials]
        for (_, trial), each in zip(trials, works, strict=True):
            assert each.wait() is trial.outputs[comm.rank]
        return comm.stats()

    stats = succeed(on_ranks(len(hosts), work, hosts=hosts))
    for _, trial in trials:
        trial.check()
    assert all(own["algorithms"] == stats[0]["algorithms"] for own in stats)
    assert stats[0]["choices"] == {collective: names[-1]}
    assert (stats[0]["bytes_shared"] > 0, stats[0]["bytes_sent"] > 0) == (
        hosts.count("a") > 1,
        "b" in hosts,
    )


@pytest.mark.parametrize("hosts", ["aba", "aaa"])
@pytest.mark.parametrize("collective", ALGORITHMS)
def test_strided_buffers(on_ranks, collective, hosts):
    trial = Trial(collective, 3, 1000, "complex128", root=1)

    def spaced(x):
        view = np.zeros(3 * len(x), x.dtype)[::-3]
        view[:] = x
        return view

    trial.inputs = [spaced(x) for x in trial.inputs]
    trial.outputs = trial.inputs if collective in IN_PLACE else [spaced(x) for x in trial.outputs]
    succeed(on_ranks(3, trial.call, hosts=hosts))
    trial.inputs, trial.outputs = ([x.copy() for x in xs] for xs in (trial.inputs, trial.outputs))
    trial.check()


@pytest.mark.parametrize("hosts", ["aba", "aaa"])
@pytest.mark.parametrize("shift", [0, 7, 100_000])
@pytest.mark.parametrize("collective", [name for name in ALGORITHMS if name not in IN_PLACE])
def test_the_input_may_overlap_the_output(on_ranks, collective, shift, hosts):
    """With no shift, a rank's own row is in its place."""
    trial = Trial(collective, 3, 100_000, root=1)
    for rank, (x, out) in enumerate(zip(trial.inputs, trial.outputs, strict=True)):
        memory = np.zeros(700_000, x.dtype)
        row = rank * trial.count * ("alltoall" not in collective) + shift
        x_at, out_at = (row, 0) if len(x) <= len(out) else (0, row)
        trial.inputs[rank], trial.outputs[rank] = (
            memory[x_at:][: len(x)],
            memory[out_at:][: len(out)],
        )
        trial.inputs[rank][:] = x
    succeed(on_ranks(3, trial.call, hosts=hosts))
    trial.inputs = trial.originals
    trial.check()


def test_what_is_only_read_may_be_read_only_or_absent(on_ranks):
    def work(comm):
        root, letter = comm.rank == 1, bytes([97 + comm.rank])
        return (
            bytes(comm.allgather(bytearray(3), letter)),
            comm.gather(bytearray(3) if root else None, letter, root=1),
            bytes(comm.scatter(bytearray(1), b"xyz" if root else None, root=1)),
            bytes(comm.broadcast(b"hi" if root else bytearray(2), root=1)),
        )

    assert on_ranks(3, work) == [
        (b"abc", None, b"x", b"hi"),
        (b"abc", b"abc", b"y", b"hi"),
        (b"abc", None, b"z", b"hi"),
    ]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("op", ["min", "max"])
def test_nan_wins_a_comparison_wherever_it_stands(on_ranks, op, dtype):
    def work(comm):
        x = np.full(4, comm.rank, dtype)
        x[comm.rank] = np.nan
        return comm.allreduce(x, op, "ring")

    for x in succeed(on_ranks(3, work)):
        np.testing.assert_array_equal(x, [np.nan, np.nan, np.nan, 0 if op == "min" else 2])


@pytest.mark.parametrize("hosts", ["aba", "aaa"])
@matrix("collective, count, odd_rank", ALGORITHMS, [(4, 2), (3000, 0), (400_000, 2)])
def test_disagreement_changes_no_buffer_and_breaks_nothing(
    on_ranks, collective, count, odd_rank, hosts
):
    other = "broadcast" if collective == "reduce" else "reduce"
    deviations = [(other, count, "int32", 0), (collective, count, "float32", 0)]
    deviations += [(collective, count + 1, "int32", 0)] * (collective != "alltoallv")
    deviations += [(collective, count, "int32", 1)] * (collective in ROOTED)
    usual, afterwards = Trial(collective, 3, count), Trial(collective, 3, count, seed=1)
    odd = [Trial(name, 3, length, dtype, root=root) for name, length, dtype, root in deviations]

    def work(comm):
        messages = []
        for trial in odd if comm.rank == odd_rank else [usual] * len(odd):
            before = trial.outputs[comm.rank].copy()
            with pytest.raises(wiresum.MismatchError, match=f"rank {odd_rank} called") as mismatch:
                trial.call(comm)
            assert np.array_equal(trial.outputs[comm.rank], before)
            messages.append(str(mismatch.value))
        afterwards.call(comm)
        return tuple(messages)

    assert len(set(succeed(on_ranks(3, work, hosts=hosts)))) == 1
    afterwards.check()


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda c: c.allgather(np.ones(5), np.ones(2)), ValueError, "out has 5 .* must have 4"),
        (lambda c: c.reduce_scatter(np.ones(2), np.ones(5)), ValueError, "x has 5 .* must have 4"),
        (lambda c: c.allgather(np.ones(4, "f4"), np.ones(2)), TypeError, "float32, and x has"),
        (lambda c: c.allgather(bytes(2), bytes(1)), ValueError, "read-only"),
        (lambda c: c.gather(None, np.ones(2), root=c.rank), TypeError, "NoneType"),
        (lambda c: c.broadcast(np.ones(2), root=2), ValueError, "root=2 must be from 0 to 1"),
        (lambda c: c.reduce(np.ones(2), root="0"), TypeError, "must be an integer"),
        (lambda c: c.alltoall(np.ones(3), np.ones(3)), ValueError, "use alltoallv"),
        (lambda c: c.alltoall(np.ones(2), np.ones(2), "ring"), ValueError, "for alltoall; use"),
        (lambda c: c.alltoallv(np.ones(2), np.ones(2), [2], [1, 1]), ValueError, "each of the 2"),
        (lambda c: c.alltoallv(np.ones(2), np.ones(2), [1, 0.5], [1, 1]), TypeError, r"\[1\]=0.5"),
        (lambda c: c.broadcast(np.ones(2), algorithm="network"), wiresum.Error, "one host"),
        (lambda c: c.send(np.ones(2), 2), ValueError, "dst=2"),
        (lambda c: c.recv(np.ones(2), 0, tag=-1), ValueError, "tag=-1"),
        (lambda c: c.split("red"), TypeError, "color"),
    ],
)
def test_bad_arguments_are_refused_and_harm_nothing(on_ranks, call, kind, words):
    def work(comm):
        with pytest.raises(kind, match=words) as refusal:
            call(comm)
        return isinstance(refusal.value, wiresum.Error), comm.allreduce(np.ones(1))[0]

    assert on_ranks(2, work) == [(True, 2)] * 2


def test_split_orders_by_key_and_leaves_out_none(on_ranks):
    def work(comm):
        group = comm.split([7, -1, 7, None, 7, -1, 3][comm.rank], key=-(comm.rank // 2))
        if group is None:
            return comm.barrier()
        with group, group.split(group.rank == 0) as inner:
            members = group.allgather(np.empty(group.size, int), np.array([comm.rank]))
            total = inner.allreduce(np.array([comm.rank]), async_op=True)
            comm.barrier()
            return members.tolist(), group.rank, total.wait()[0]

    assert on_ranks(7, work, hosts="aabbaab") == [
        ([4, 2, 0], 2, 2),
        ([5, 1], 1, 1),
        ([4, 2, 0], 1, 2),
        None,
        ([4, 2, 0], 0, 4),
        ([5, 1], 0, 5),
        ([6], 0, 6),
    ]


def test_a_split_does_not_pair_with_an_allgather(on_ranks):
    def work(comm):
        if comm.rank:
            return comm.split(0)
        return comm.allgather(bytearray(512), bytes(256), "recursive")

    assert all(isinstance(error, wiresum.MismatchError) for error in on_ranks(2, work))


def test_closed_communicators_keep_no_descriptor_or_thread(on_ranks):
    def work(comm):
        for _ in range(10):
            comm.split(0).close()

    def held():
        return len(os.listdir("/proc/self/fd")), threading.active_count()  # noqa: PTH208

    succeed(on_ranks(3, work))
    before = held()
    succeed(on_ranks(3, work))
    assert held() <= before


def test_a_slow_receiver_is_not_flooded(on_ranks):
    sent = []

    def work(comm):
        x = np.ones(16 << 20, np.uint8)
        if comm.rank == 1:
            time.sleep(0.3)
            sent.append(comms[0].stats()["bytes_sent"])
            comm.broadcast(x)
            comm.recv(x, 0)
        else:
            comms.append(comm)
            works = comm.send(x, 1, async_op=True), comm.broadcast(x, async_op=True)
            for each in works:
                each.wait()

    comms = []
    succeed(on_ranks(2, work, hosts="ab"))
    assert sent[0] < 1 << 20
