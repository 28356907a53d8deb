"""Rails and their jobs, as workers, the simulator and the lossy network all place them."""

import pytest

from wiresum._planning.placement import HostInfo, Rails, ReducerSet


def rails(hosts, first_id=1000, nics=1):
    infos = {
        rank: HostInfo(f"10.0.{host}.{local % nics}", "10.1.0.1", 0, 10**8, 0.02, 9000, 8 << 20)
        for host, ranks in enumerate(hosts)
        for local, rank in enumerate(ranks)
    }
    return Rails(hosts, infos, first_id)


def test_rails_are_more_than_a_window_apart_even_where_their_ids_wrap():
    placed = rails(((0, 2), (1, 3)), first_id=2**64 - 1, nics=2)
    jobs = [placed.job_of(rank) for rank in range(4)]
    assert [job.rank for job in jobs] == [0, 1, 0, 1]
    assert jobs[0].id == jobs[1].id == 2**64 - 1
    assert jobs[0].flow.most_window < jobs[2].id == jobs[3].id < 4096 - jobs[0].flow.most_window


def test_rails_share_the_window_of_their_nic():
    alone, shared = (rails(((0, 1), (2, 3)), nics=nics).job_of(0) for nics in (2, 1))
    assert (alone.flow.most_window, shared.flow.most_window) == (40, 20)


def test_a_rank_beyond_the_rails_has_no_job_and_takes_no_share():
    placed = rails(((0, 1), (2,)))
    assert placed.job_of(1) is None
    assert placed.job_of(0).flow.most_window == 40


def test_one_host_has_no_jobs():
    placed = rails(((0, 1),))
    assert (placed.layout.block_words, placed.job_of(0)) == (0, None)


def test_a_long_way_to_reducers_widens_the_window_by_what_is_on_it():
    def job(round_trip):
        info = HostInfo("10.0.0.1", "10.1.0.1", 0, 10**8, 0, 9000, 8 << 20, delay=round_trip)
        named = ReducerSet([("10.0.0.9", 7000)], [1.0], 0, {0: 1, 1: 2})
        return Rails(((0,), (1,)), {0: info, 1: info}, 1, reducers=named).job_of(0)

    near, far = job(0), job(0.032)
    assert far.flow.most_window - near.flow.most_window == 97
    assert far.flow.first_window - near.flow.first_window >= 97
    assert far.flow.target - near.flow.target == pytest.approx(0.096)
