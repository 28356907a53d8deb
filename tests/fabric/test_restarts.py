"""Workers that are killed and started again, and jobs that go on without one."""

import json
import re
import sys

import pytest

from tests.commands import run_workers, wiresum

STAR = "run --switch bridge --topology star:hosts={}"

# A script that begins so ends only once the test's folder, its first argument, has such a file.
AWAIT = 'await() { until [ -e "$0/$1" ]; do sleep 0.05; done; }; '


def run(tmp_path, hosts, options, script, status=0):
    """What was printed, and each rank's last status and number of restarts."""
    line = f"{STAR.format(hosts)} {options} --report {tmp_path}/r.json -- sh -c"
    done = wiresum(line, AWAIT + script, tmp_path, status=status)
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["status"] == status
    return done, [(rank["status"], rank["restarts"]) for rank in report["ranks"]]


def test_a_restarted_worker_knows_it_and_where_to_join(tmp_path):
    script = """
    touch $0/$RANK-$WIRESUM_RESTARTS; await 1-1; await 2-1
    [ $RANK$WIRESUM_RESTARTS = 10 -o $RANK$WIRESUM_RESTARTS = 20 ] && await never
    echo $WIRESUM_RESTARTS $WIRESUM_JOIN; echo again $WIRESUM_RESTARTS >&2
    """
    done, ranks = run(tmp_path, 3, "--fault restart:h1@0.1s --fault kill:h2@0.1s..0.4s", script)
    assert ranks == [(0, 0), (0, 1), (0, 1)]
    places = "10.0.1.1:29600,10.0.1.2:29600,10.0.1.3:29600"
    assert sorted(done.stdout.splitlines()) == [f"[{n}] {min(n, 1)} {places}" for n in range(3)]
    assert "[2] again 1" in done.stderr
    assert "rank 1 ended with status 137" in done.stderr


@pytest.mark.wide
def test_the_run_waits_for_a_restart_when_all_are_dead_and_a_pause_outlasts_it(tmp_path):
    faults = "--ranks-per-host 2 --workers h0 --fault kill:h0@0.1s..0.6s --fault pause:h0@0.3s..2s"
    _, ranks = run(tmp_path, 2, faults, "[ $WIRESUM_RESTARTS = 1 ] && sleep 0.3 || await never")
    assert ranks == [(0, 1), (0, 1)]
    assert json.loads((tmp_path / "r.json").read_text())["seconds"] > 2


@pytest.mark.wide
@pytest.mark.parametrize(
    ("faults", "script", "status", "statuses"),
    [
        # The survivor outlasts the 12 s after which it would have been stopped, but
        # the run does not wait for the end of the fault.
        ("--fault kill:h1@0s..1000s", "sleep 13", 0, [0, 137]),
        ("", "exit $((RANK * 3))", 3, [0, 3]),
        ("--fault kill:h0 --fault kill:h1", "await never", 137, [137, 137]),
    ],
)
def test_keep_going_forgives_only_a_kill_and_only_if_a_rank_finishes(
    tmp_path, faults, script, status, statuses
):
    _, ranks = run(tmp_path, 2, f"--keep-going {faults}", script, status)
    assert ranks == [(each, 0) for each in statuses]


@pytest.mark.wide
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --mpi --fault restart:h1@1s -- true", "mpirun ends the job when a rank dies"),
        ("run --mpi --keep-going -- true", "so it cannot --keep-going"),
        ("sim --topology star:hosts=2 --fault kill:h1@1s..2s", "simulated ranks cannot join"),
        ("bench allreduce --switch bridge --workers h0,h1 --fault restart:h1", "only `wiresum run"),
    ],
)
def test_whatever_cannot_start_a_worker_again_says_so(line, words):
    assert words in wiresum(line, status=2).stderr.splitlines()[-1]


@pytest.mark.wide
def test_the_example_trains_through_deaths_as_well_as_without():
    def scores(done):
        found = re.findall(r"accuracy (\S+)%, loss (\S+)", done.stdout)
        assert len(found) == 4
        (same_on_all,) = set(found)
        return [float(each) for each in same_on_all]

    line = "run --switch embedded --topology leaf-spine:leaves=2 --"
    undisturbed = scores(wiresum(line, sys.executable, "examples/elastic.py", "--steps", 100))
    trainer = '"$0" -m tests.fabric.mortal_trainer --steps 100'
    twice = f"{trainer} || {{ [ $? = 137 ] && WIRESUM_RESTARTS=1 {trainer}; }}"
    done = wiresum(line, "sh", "-c", twice, sys.executable)

    changes = re.findall(r"step (\d+): (\d) workers sum by network", done.stdout)
    assert [size for _, size in sorted(changes, key=lambda each: int(each[0]))] == list("43434")
    accuracy, loss = scores(done)
    assert accuracy == pytest.approx(undisturbed[0], abs=0.2)
    assert loss == pytest.approx(undisturbed[1], abs=0.001)
    assert accuracy > 50  # guessing gives 10


@pytest.mark.wide
def test_after_a_partition_only_the_majority_goes_on_and_sums_in_the_switches():
    options = "--topology leaf-spine:leaves=3,spines=1 --workers h0-h4"
    *minority, a, b, c = run_workers(options, "outlast_a_partition")
    assert a == b == c == [False, [2, 3, 4], True]
    assert all("not among a majority of the 5 ranks" in error for error in minority)
