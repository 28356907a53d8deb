"""The benchmark's checks can fail, and its effort follows the budget. The clock is the test's."""

import types

import numpy as np
import pytest

from wiresum_lab.bench import stopwatch
from wiresum_lab.bench.stopwatch import Effort, measure
from wiresum_lab.model.workloads import COLLECTIVES, Case, Data


class Idler:
    """A library whose calls take time, and do nothing."""

    def __init__(self, clock, seconds):
        self.clock, self.seconds, self.calls = clock, seconds, 0

    def bind(self, collective, operands):
        return self.call

    def call(self):
        self.clock.now += self.seconds
        self.calls += 1

    def settle(self):
        self.clock.now += 100

    def choice(self, collective):
        return None


class FirstOfTwo:
    """A communicator whose other rank starts with this one, and finishes `lag` later."""

    rank, size = 0, 2

    def __init__(self, lag=0):
        self.lag = lag

    def barrier(self):
        pass

    def allreduce(self, rows, algorithm):
        rows[1, :2] = rows[0, 0], rows[0, 1] + self.lag
        return rows


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(stopwatch, "time", clock)
    return clock


CASE = Case(COLLECTIVES["allgather"], 64, Data(2), rank=0)


@pytest.mark.parametrize(
    ("effort", "seconds", "timed", "made"),
    [
        (Effort(), (5, 9), [1, 1], [1, 1]),
        (Effort(warmup=2), (5, 9), [1, 1], [3, 3]),
        (Effort(warmup=0), (5, 9), [1, 1], [1, 1]),
        (Effort(), (0.25, 9), [3, 3], [4, 4]),
        (Effort(budget=7), (0.125, 0.25, 1.5), [56, 56, 14], [57, 57, 15]),
        (Effort(calls=30, warmup=0), (5, 0.125), [30, 30], [30, 30]),
    ],
)
def test_effort(clock, effort, seconds, timed, made):
    libraries = [Idler(clock, each) for each in seconds]
    measured = measure(FirstOfTwo(), libraries, CASE, effort)
    assert [m.seconds for m in measured] == list(seconds)
    assert [m.calls for m in measured] == timed
    assert [library.calls for library in libraries] == made
    assert [m.wrong for m in measured] == [16 * calls for calls in made]


def test_a_batch_lasts_until_the_last_rank_has_finished(clock):
    assert measure(FirstOfTwo(lag=3), [Idler(clock, 1)], CASE, Effort())[0].seconds == 4


def test_clocks_that_differ_do_not_lengthen_a_batch():
    starts, ends = np.array([0.0, 1000.0]), np.array([2.0, 1003.0])
    assert stopwatch.span(starts, ends, one_clock=False) == 3


@pytest.mark.parametrize("name", [name for name in COLLECTIVES if name != "barrier"])
def test_a_call_that_does_nothing_is_wrong_on_some_rank(name):
    cases = [Case(COLLECTIVES[name], 1200, Data(3), rank) for rank in range(3)]
    operands = [case.operands(1) for case in cases]
    assert sum(map(Case.wrong, cases, operands)) >= 300
    sized = slice(name == "alltoallv", 2)  # its size is what a rank sends
    buffers = [buffer for (call,) in operands for buffer in call[sized] if buffer is not None]
    assert max(buffer.nbytes for buffer in buffers) == 1200


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "int8", "uint64"])
@pytest.mark.parametrize(("op", "reducer"), [("sum", np.add), ("product", np.multiply)])
def test_reductions_are_exact_in_any_order(dtype, op, reducer):
    data = Data(9, dtype, op)
    for order in (range(9), range(8, -1, -1)):
        inputs = np.array([data.of(rank, 20_000, start=5) for rank in order])
        total = reducer.reduce(inputs, dtype=inputs.dtype)
        assert np.array_equal(total, data.reduced(20_000, start=5))
    assert len(np.unique(total)) > 10
