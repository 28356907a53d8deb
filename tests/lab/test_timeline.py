"""The one timeline of faults, and the one definition of goodput, that every driver shares."""

import math

import pytest

from wiresum_lab.model.faults import parse_fault
from wiresum_lab.model.reports import JOB_COUNTS, job_report, jobs_report
from wiresum_lab.model.timeline import Timeline
from wiresum_topologies.shapes import parse_topology

TOPOLOGY = parse_topology("star:hosts=2")


class Recorder:
    """A fabric whose nodes get 100 packets a second."""

    def __init__(self):
        self.now, self.log = 0, []

    def elapsed(self):
        return self.now

    def impair(self, hops, impairment, chance, hold):
        return 0

    def lift(self, handle):
        return 7

    def set_rate(self, hop, rate):
        self.log.append((self.now, rate))

    def turn(self, node, kind, on):
        self.log.append((self.now, on))

    def packets_for(self, node, kind):
        return 100 * self.now


def play(*texts, until=10):
    target = Recorder()
    timeline = Timeline(target, block_seconds=0.001)
    scripts = [timeline.script(parse_fault(text, TOPOLOGY, TOPOLOGY.hosts)) for text in texts]
    due = {script: next(script) for script in scripts}
    while due[script := min(due, key=due.get)] <= until:
        target.now = due[script]
        due[script] = next(script, math.inf)
    target.now = until
    for script in scripts:
        script.close()
    records = [(r["struck_at"], r["lifted_at"], r["packets"]) for r in timeline.records()]
    return target.log, records


@pytest.mark.parametrize("fault", ["pause:h0", "stop-clock:leaf0", "kill:leaf0"])
def test_a_node_stays_off_until_the_last_fault_on_it_is_lifted(fault):
    log, records = play(f"{fault}@1s..3s", f"{fault}@2s..5s")
    assert log == [(1, False), (5, True)]
    assert records == [(1, 3, 200), (2, 5, 300)]


def test_a_restart_does_not_revive_a_switch_that_another_fault_keeps_dead():
    assert play("kill:leaf0@1s..3s", "restart:leaf0@2s")[0] == [(1, False), (3, True)]


def test_the_latest_rate_holds_and_the_earlier_returns():
    log, records = play("rate:h0-to-leaf0:5Mbit@1s..4s", "rate:h0-to-leaf0:9Mbit@2s..3s")
    assert log == [(1, 5e6), (2, 9e6), (3, 5e6), (4, None)]
    assert records == [(1, 4, 7), (2, 3, 7)]


def test_the_end_of_a_run_wakes_the_paused_but_starts_no_switch():
    assert play("pause:h0@1s") == ([(1, False), (10, True)], [(1, None, 900)])
    assert play("kill:leaf0@1s") == ([(1, False)], [(1, None, 900)])


def test_a_fault_that_comes_too_late_is_named(capsys):
    assert play("down:h0@11s") == ([], [(None, None, 0)])
    assert "down:h0@11s never struck" in capsys.readouterr().err


def job(call_seconds, blocks):
    return job_report(1000, call_seconds, blocks, 0, [dict.fromkeys(JOB_COUNTS, 1)] * 2)


def test_a_job_alone_is_timed_inside_its_calls():
    report = jobs_report(1000, [job([1, 3], [(0, 0), (10, 8)])])
    assert report["goodput_bits_per_second"] == 8 * 1000 / 2
    assert report["jobs"][0]["repairs"] == 2


def test_several_jobs_are_timed_while_all_of_them_run():
    """The second has the whole link once the first is done, which must not count twice."""
    first, second = job([1], [(0, 0), (1, 8)]), job([2], [(0, 0), (1, 0), (2, 8)])
    report = jobs_report(1000, [first, second])
    assert [each["goodput_bits_per_second"] for each in report["jobs"]] == [8000, 0]
    assert (report["goodput_bits_per_second"], report["jain_index"]) == (8000, 0.5)
