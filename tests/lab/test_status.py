"""`wiresum status`, on ranks that are late, paused, or hold the GIL."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.commands import wiresum
from tests.elastic.ranks import Job
from tests.lab.test_no_fabric import PLAIN
from tests.waiting import until
from wiresum._recording.records import records_of
from wiresum_lab.inspect.status import describe, find_communicators


@pytest.fixture
def start(master):
    """Starts ranks, whose first value is their process id. Gives the ids."""
    with contextlib.closing(Job(master)) as job:
        yield lambda hosts, work: [rank.next() for rank in job.start(hosts, work)]


def seen_once(pids, condition, only=None):
    """The first description that meets the condition, of all the ranks or `only` of these."""
    seen = []

    def is_met():
        (ranks,) = find_communicators(pids)
        seen[:] = [describe({rank: ranks[rank] for rank in only or ranks})]
        return condition(seen[0])

    until(is_met)
    return seen[0]


def last_rank_holds_the_gil(comm):
    comm.allreduce(np.ones(10, np.float32))
    yield os.getpid()
    if comm.rank == comm.size - 1:
        ctypes.PyDLL(None).sleep(600)
    comm.allreduce(np.ones(1 << 20, np.float32), algorithm="ring")


@pytest.mark.parametrize("hosts", ["abc", pytest.param("aaa", marks=pytest.mark.wide)])
def test_a_rank_that_holds_the_gil_stands_out_even_without_the_lab_extra(start, hosts):
    pids = start(hosts, last_rank_holds_the_gil)
    seen = seen_once(pids, lambda seen: all((r["quiet"] or 0) > 0.2 for r in seen["ranks"][:2]))
    assert seen["held_up_by"] == [2]
    assert [(r["pid"], r["state"], r["waits_for"], r["call"]["number"]) for r in seen["ranks"]] == [
        (pids[0], "opening round", [2], 2),
        (pids[1], "opening round", [2], 2),
        (pids[2], "between calls", [], 1),
    ]
    command = [sys.executable, "-c", PLAIN, "status", str(pids[1]), "--calls", "2"]
    text = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert "3 of 3 ranks on this machine" in text
    assert f"Others wait for rank 2 (pid {pids[2]}), which is between calls." in text
    assert text.count("#2 allreduce with 1,048,576 float32, op=sum, algorithm=ring") == 4
    assert text.count("#1 allreduce with 10 float32, op=sum, algorithm=auto (opening)") == 4


def last_rank_is_missing(comm):
    comm._set_timeout(8)  # so that probes are sent every half second
    yield from last_rank_holds_the_gil(comm)


@pytest.mark.wide
def test_probes_show_who_is_missing_on_another_machine(start):
    pids = start("abc", last_rank_is_missing)
    assert seen_once(pids, lambda seen: seen["held_up_by"] == [2], only=[1])["size"] == 3


def sum_for_ever(comm):
    x = np.zeros(1 << 22, np.float32)
    yield os.getpid()
    while True:
        comm.allreduce(x, algorithm="ring")


@pytest.mark.wide
def test_a_paused_rank_is_shown_with_how_far_the_call_has_come(start):
    pids = start("ab", sum_for_ever)

    def is_stuck_midway():
        os.kill(pids[1], signal.SIGCONT)
        time.sleep(0.01)
        os.kill(pids[1], signal.SIGSTOP)
        seen = seen_once(pids, lambda seen: seen["ranks"][1]["paused"] and seen["held_up_by"])
        assert seen["held_up_by"] == seen["ranks"][0]["waits_for"] == [1]
        return (
            0 < (seen["ranks"][0]["progress"] or 0) < 1
            and seen["ranks"][0]["state"] == "moving data"
        )

    until(is_stuck_midway)
    assert f"rank 1 (pid {pids[1]}), which is paused." in wiresum("status", pids[0]).stdout


def second_rank_dawdles(comm):
    for _ in range(5):
        time.sleep(0.1 * (comm.rank == 1))
        comm.barrier()
    yield os.getpid()
    comm.recv(np.empty(3, np.int8), 1 - comm.rank, tag=4)


@pytest.mark.wide
def test_a_rank_that_is_always_late_is_named_and_a_deadlock_shows(start):
    pids = start("aa", second_rank_dawdles)
    seen = seen_once(pids, lambda seen: all(row["waits_for"] for row in seen["ranks"]))
    assert seen["straggler"] == 1
    assert [row["waits_for"] for row in seen["ranks"]] == [[1], [0]]
    assert seen["ranks"][0]["call"]["title"] == "recv of 3 int8 from rank 1, tag=4"


def call_on_different_communicators(comm):
    other = comm.split(0)
    yield os.getpid()
    (comm, other)[comm.rank].barrier()


@pytest.mark.wide
def test_a_rank_that_is_stuck_on_another_communicator_is_said_to_be_there(start):
    pids = start("aa", call_on_different_communicators)
    until(lambda: all(describe(each)["held_up_by"] for each in find_communicators(pids)))
    names = {describe(each)["held_up_by"][0]: describe(each) for each in find_communicators(pids)}
    text = wiresum("status", *pids).stdout
    for rank, pid in enumerate(pids):
        assert (
            f"{pid}), which is in a call on communicator {names[1 - rank]['communicator']}" in text
        )


def idle(comm):
    yield os.getpid()
    time.sleep(600)


def test_a_reader_of_a_record_is_not_taken_for_its_rank(start):
    (pid,) = start("a", idle)
    (label,) = (record.label for record in records_of(pid))
    links = Path(f"/proc/{pid}/fd").iterdir()
    with next(link for link in links if "wiresum-calls" in str(link.readlink())).open("rb"):
        assert label not in [record.label for record in records_of()]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_only_its_owner_sees_a_job(start):
    (pid,) = start("a", idle)
    assert describe(find_communicators([pid])[0])["ranks"][0]["state"] == "no call yet"
    if (child := os.fork()) == 0:
        status = 2
        try:
            os.setuid(65534)
            status = len(find_communicators([pid]) + list(records_of(pid)))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.wide
def test_json_and_what_is_refused(start):
    (pid,) = start("a", idle)
    shown = json.loads(wiresum("status --json", pid).stdout)
    assert (shown["version"], shown["communicators"][0]["ranks"][0]["pid"]) == (1, pid)
    assert "no rank running in these processes" in wiresum("status 1", status=1).stderr
    assert "must not be negative" in wiresum("status --calls -1", status=2).stderr
