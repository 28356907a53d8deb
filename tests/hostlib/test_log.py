"""What WIRESUM_LOG says, and what a timeout says of the missing ranks."""

import logging
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import wiresum
from tests.hostlib.test_detector import BARRIER, Job
from wiresum._engine import ANY_RANK, Dtype, Transfer
from wiresum._errors import error_for

ALONE = "import numpy, wiresum\n{}\nwiresum.init().allreduce(numpy.ones(3))"


def logged(level, setup=""):
    environment = {**os.environ, "RANK": "0", "WORLD_SIZE": "1", "WIRESUM_LOG": level}
    command = [sys.executable, "-c", ALONE.format(setup)]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=60, check=True
    ).stderr


def test_the_log_is_silent_unless_it_is_asked_for():
    assert logged("") == ""
    assert logged(" INFO\r").count("wiresum: rank 0 of 1: runs allreduce with 3 float64") == 1


@pytest.mark.wide
def test_a_program_with_a_handler_gets_each_line_once_and_in_its_own_form():
    text = logged("info", "import logging; logging.basicConfig(format='mine %(message)s')")
    assert text.count("runs allreduce") == text.count("mine rank 0 of 1: runs allreduce") == 1


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("WIRESUM_LOG", "loud", "must be one of debug, info"),
        ("WIRESUM_TRACE", __file__, "cannot be made a folder: File exists"),
        ("WIRESUM_DUMP", f"{__file__}/below", "cannot be made a folder: Not a directory"),
    ],
)
def test_a_wrong_variable_is_named_before_the_ranks_meet(
    on_ranks, monkeypatch, variable, value, words
):
    monkeypatch.setenv(variable, value)
    (error,) = on_ranks(2, None, ranks=[1])
    assert isinstance(error, ValueError)
    assert f"{variable}={value} {words}" in str(error)


def test_the_log_tells_each_finding_and_each_new_algorithm_once(on_ranks, caplog):
    def work(comm):
        for length in 1, 1, 2, 3:
            comm.allreduce(np.ones(length))
        comm.allreduce(np.ones(3), algorithm="ring")

    with caplog.at_level(logging.INFO, "wiresum"):
        assert on_ranks(3, work, hosts="aab") == [None] * 3
    lines = [each.removeprefix("rank 0 of 3: ") for each in caplog.messages if "0 of 3: " in each]
    assert "reaches rank 1 through shared memory" in lines
    assert "reaches rank 2 over TCP, from the interface lo (127.0.0.1)" in lines
    assert sum(line.startswith("uses no switches: ") for line in lines) == 1
    assert "uses no reducers: WIRESUM_REDUCERS names none" in lines
    assert [line for line in lines if line.startswith("runs")] == [
        'runs allreduce with 1 float64, op=sum, algorithm=auto as "opening"',
        'runs allreduce with 3 float64, op=sum, algorithm=ring as "ring"',
    ]


@pytest.mark.parametrize("hosts", ["aaaa", "abcd"])
def test_a_timeout_says_which_call_each_missing_rank_last_made(on_ranks, hosts):
    over, sent = threading.Event(), threading.Event()

    def work(comm):
        comm.barrier()
        comm.broadcast(np.ones(1000, np.int8), root=1)
        if comm.rank == 3:
            comm.send(np.ones(4, np.float32), 0, tag=7)
            sent.set()
        if comm.rank != 0:
            return over.wait(60)
        sent.wait(60)
        comm._set_timeout(0.5)
        try:
            return comm.barrier()
        finally:
            over.set()

    error = on_ranks(4, work, hosts=hosts)[0]
    assert isinstance(error, wiresum.TimeoutError)
    assert error._missing == (1, 2, 3)
    # On a busy machine a rank may be too slow to answer, but it is then still known by this call.
    assert "collective 2 (broadcast with 1,000 int8, root=1, algorithm=auto)" in str(error)
    assert " a send of 4 float32 to rank 0, tag=7" in str(error)


def message_of(job, call):
    job.outcome(call)
    rank, ticket = call
    return str(error_for(dict(job.network.outcomes[rank])[ticket]))


def test_missing_ranks_that_are_in_the_same_place_are_named_together():
    job = Job(4)
    job.call(0, 2, Transfer("1 uint8", Dtype.uint8, job.word, False, ANY_RANK, 5))
    assert message_of(job, job.call(0, 0, BARRIER)).endswith(
        "; rank 2 last made a recv of 1 uint8 from any rank, tag=5; ranks 1 and 3 made no call yet"
    )


def test_a_silent_rank_is_placed_by_the_last_call_that_all_made():
    job = Job(2)
    for rank in 0, 1:
        job.call(0, rank, BARRIER)
    job.at(50, 1, lambda *_: job.network.slow_frames.update({(1, 0): 10**12}))
    assert message_of(job, job.call(100, 0, BARRIER)).endswith(
        "; rank 1 did not answer, and had last been seen in collective 1 (barrier)"
    )
