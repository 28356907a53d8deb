"""Times `plan_alltoallv` beside plain planners built on SciPy's two matching functions."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

import wiresum
from wiresum._engine import DeferredSteps, Dtype
from wiresum._planning.algorithms import alltoall
from wiresum._planning.algorithms.shape import Shape
from wiresum._planning.layout import Layout, group_by_host

Matrix = npt.NDArray[np.int64]
Stages = list[list[tuple[int, int, int]]]

RANK_BYTES = 4 << 20
SEEDS = 5


def any_matching(padded: Matrix) -> Any:
    return maximum_bipartite_matching(csr_array(padded > 0), perm_type="column")


def heaviest_matching(padded: Matrix) -> Any:
    return linear_sum_assignment(np.where(padded > 0, -padded, np.inf))[1]


def plain_stages(match: Callable[[Matrix], Any], matrix: Matrix, ranks_per_host: int) -> Stages:
    n = len(matrix) // ranks_per_host
    traffic = matrix.reshape(n, ranks_per_host, n, ranks_per_host).sum(axis=(1, 3))
    np.fill_diagonal(traffic, 0)
    sent, received = traffic.sum(axis=1), traffic.sum(axis=0)
    left = max(sent.max(), received.max())
    # Idle time, from the top left corner on, until every row and column adds up to `left`.
    rows, columns = (np.cumsum([0, *(left - sums)]) for sums in (sent, received))
    idle = np.minimum.outer(rows[1:], columns[1:]) - np.maximum.outer(rows[:-1], columns[:-1])
    padded, hosts, stages = traffic + idle.clip(0), np.arange(n), []
    while left:
        partners = match(padded)
        length = padded[hosts, partners].min()
        sizes = np.minimum(traffic[hosts, partners], length)
        padded[hosts, partners] -= length
        traffic[hosts, partners] -= sizes
        left -= length
        moves = zip(range(n), partners.tolist(), sizes.tolist(), strict=True)
        stages.append([move for move in moves if move[2]])
    return stages


def our_stages(matrix: Matrix, ranks_per_host: int) -> Stages:
    return wiresum.plan_alltoallv(matrix, ranks_per_host).stages


def all_steps(matrix: Matrix, ranks_per_host: int) -> Callable[[], object]:
    """What rank 0's engine plans in a call: balancing, the stages, and each chunk's steps."""
    layout = Layout(group_by_host(rank // ranks_per_host for rank in range(len(matrix))))
    deferred_plan = alltoall.fast(Shape("alltoallv", 0, layout, 0, Dtype.uint8)).deferred_plan
    assert deferred_plan is not None
    return partial(DeferredSteps, deferred_plan, 0, matrix)


def skewed(ranks: int, seed: int) -> Matrix:
    """Zipf shares, in an order of each sender's own, which takes the most stages."""
    shares = np.arange(1, ranks + 1) ** -0.8
    rows = np.tile(shares / shares.sum() * RANK_BYTES, (ranks, 1)).astype(np.int64)
    return np.random.default_rng(seed).permuted(rows, axis=1)


def microseconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.1:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return 1e6 * statistics.median(times)


def measure(matrix: Matrix, ranks_per_host: int) -> list[float]:
    calls: list[Callable[[], Any]] = [
        partial(our_stages, matrix, ranks_per_host),
        partial(plain_stages, any_matching, matrix, ranks_per_host),
        partial(plain_stages, heaviest_matching, matrix, ranks_per_host),
    ]
    plans = [call() for call in calls]
    if len({sum(max(move[2] for move in stage) for stage in plan) for plan in plans}) != 1:
        raise AssertionError("the planners disagree on the length of the exchange")
    return [*map(microseconds, [*calls, all_steps(matrix, ranks_per_host)]), *map(len, plans)]


def main() -> None:
    print(f"Medians of {SEEDS} matrices: microseconds (stages, and times as long as wiresum)")
    print(f"{'ranks':9}{'wiresum':>18}{'any matching':>27}{'heaviest':>27}{'all steps':>12}")
    for ranks, ranks_per_host in (16, 4), (32, 8), (64, 8), (320, 8):
        runs = [measure(skewed(ranks, seed), ranks_per_host) for seed in range(SEEDS)]
        ours, first, second, steps, *stages = np.median(runs, axis=0)
        cells = [
            f"{took:,.0f} ({count:.0f}, {took / ours:.1f})"
            for took, count in zip((first, second), stages[1:], strict=True)
        ]
        own = f"{ours:,.1f} ({stages[0]:.0f})"
        name = f"{ranks // ranks_per_host} x {ranks_per_host}"
        print(f"{name:9}{own:>18}{cells[0]:>27}{cells[1]:>27}{steps:>12,.0f}")


if __name__ == "__main__":
    main()
