"""What each algorithm is said to cost. This checks them all, on so many ranks:

python -m tests.schedules 2048
"""

import gc
import math
import sys
import time

from wiresum._planning import algorithms
from wiresum._planning.checker import check, layout_of


def stated_costs(collective, algorithm, n):
    """docs/algorithms.md: the steps, and the most that a rank sends or receives, in buffers."""
    doublings, height, others = math.ceil(math.log2(n)), math.floor(math.log2(n)), (n - 1) / n
    children = min(2, n - 1)
    halves = {
        "ring": (n - 1, others),
        "recursive": (doublings, others),
        "direct": (1, others),
        "network": (1, others),
    }
    rooted = {
        "opening": (1, n - 1),
        "ring": (n - 1, 1),
        "tree": (height, children),
        "recursive": (height, doublings),
        "direct": (2, 1),
        "network": (1, 1),
    }
    personal = {
        "opening": (1, others),
        "ring": (n - 1, others),
        "tree": (height, others),
        "recursive": (height, others),
        "direct": (1, others),
    }
    exchanges = {
        "opening": (2, n - 1),
        "direct": (1, others),
        "pairwise": (n - 1, others),
        "fast": (1, others),
    }
    return {
        "allreduce": {
            **{name: (2 * steps, 2 * load) for name, (steps, load) in halves.items()},
            "opening": (2, n - 1),
            "tree": (2 * height, children + (n > 5)),
            "network": (1, 1),
        },
        "reduce_scatter": {**halves, "opening": (2, n - 1)},
        "allgather": {**halves, "opening": (2, n - 1)},
        "reduce": rooted,
        "broadcast": {**rooted, "direct": (min(2, n - 1), 1)},
        "gather": personal,
        "scatter": personal,
        "alltoall": exchanges,
        "alltoallv": exchanges,
    }[collective][algorithm]


def check_costs(collective, algorithm, n):
    """On one rank a host, with root 0, and with a count that every algorithm can divide evenly."""
    rows = n if collective in algorithms.shape.BY_ROWS else 1
    count = 1 if rows > 1 else n if collective == "allreduce" else n - 1
    costs = check(collective, algorithm, layout_of(n), count)
    load = max(*costs.sent.values(), *costs.received.values()) / (rows * count)
    steps, stated = stated_costs(collective, algorithm, n)
    assert (costs.steps, load) == (steps, stated), f"{costs.steps} steps, {load} buffers"


def check_two_levels(collective, algorithm, hosts, ranks_per_host):
    """A host sends what a lone rank would, after and before one step inside it."""
    n = hosts * ranks_per_host
    rows = n if collective in algorithms.shape.BY_ROWS else 1
    count = 1 if rows > 1 else n
    costs = check(collective, algorithm, layout_of(n, ranks_per_host), count)
    steps, load = stated_costs(collective, algorithm.removeprefix("hierarchical-"), hosts)
    if (collective, algorithm) == ("allgather", "network"):
        load = 1 / hosts  # its own rows, once; the switches make the copies
    inside = 2 if collective == "allreduce" else 1
    assert (costs.steps, max(costs.left_host.values())) == (
        steps + inside,
        round(load * rows * count),
    )


FLAT = [
    (collective, algorithm)
    for collective, names in algorithms.ALGORITHMS.items()
    for algorithm in names
    if "hierarchical" not in algorithm and algorithm != "shared"
]
TWO_LEVELS = [
    (collective, algorithm)
    for collective in ("allreduce", "reduce_scatter", "allgather")
    for algorithm in ("hierarchical-ring", "hierarchical-recursive", "network")
]


def main(n):
    gc.disable()  # a ring has millions of steps, and they form no cycles
    for name, algorithm, ranks_per_host in [(*c, 8) for c in TWO_LEVELS] + [(*c, 1) for c in FLAT]:
        started = time.monotonic()
        if ranks_per_host == 1:
            check_costs(name, algorithm, n)
        else:
            check_two_levels(name, algorithm, n // ranks_per_host, ranks_per_host)
        took = time.monotonic() - started
        print(f"{name} by {algorithm}, {ranks_per_host} a host: right ({took:.0f} s)", flush=True)
        gc.collect()


if __name__ == "__main__":
    main(int(sys.argv[1]))
