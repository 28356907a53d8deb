"""The worker of a scenario's run, on ranks that are threads."""

import pytest

from tests.wide import wide
from wiresum_lab.experiments.trial_worker import _Buffers

OTHERS = "reduce", "broadcast", "allgather", "reduce_scatter", "gather", "alltoall"


@pytest.mark.parametrize("collective", ["allreduce", "scatter", "alltoallv", *map(wide, OTHERS)])
def test_it_takes_a_right_result_and_finds_a_stale_one(on_ranks, collective):
    orders = {"collective": collective, "algorithm": "auto", "traffic": "zipf", "seed": 1}

    def work(comm):
        buffers, wrong = _Buffers(comm, {**orders, "size": 60_000}), []
        for filled, checked in (0, 0), (5, 5), (5, 6):
            buffers.fill(filled)
            buffers.start().wait()
            wrong.append(buffers.count_wrong(checked))
        return wrong

    first, second, stale = zip(*on_ranks(3, work, hosts="abc"), strict=True)
    assert first == second == (0, 0, 0)
    assert stale[0] >= 5000
