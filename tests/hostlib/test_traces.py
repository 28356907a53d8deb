"""The files of WIRESUM_TRACE, and the record of calls that they are made from."""

import contextlib
import gc
import itertools
import json
import logging.handlers
import os
import resource
import signal
import threading
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from tests.commands import wiresum
from tests.elastic.ranks import Job, die
from tests.waiting import until
from wiresum._recording.records import records_of

PHASES = "opening round", "moving data", "closing round", "delivering"


@pytest.fixture
def job(master):
    with contextlib.closing(Job(master)) as job:
        yield job


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WIRESUM_TRACE", str(tmp_path / "new folder"))
    return tmp_path / "new folder"


def events_of(folder, rank):
    (path,) = folder.glob(f"rank-{rank}-*.json")
    return json.loads(path.read_text())


def calls_in(events):
    return [event for event in events if "number" in event.get("args", ())]


def assert_slices_nest(events):
    """Perfetto drops a slice that only partly overlaps another of its lane."""
    lanes = defaultdict(list)
    for event in (each for each in events if each["ph"] == "X"):
        lanes[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    for slices in lanes.values():
        open_until = []
        for start, end in sorted(slices, key=lambda each: (each[0], -each[1])):
            open_until = [each for each in open_until if each > start]
            assert all(start <= end <= each for each in open_until)
            open_until.append(end)


@pytest.mark.parametrize("hosts", ["aa", "ab"])
def test_a_trace_has_each_call_with_its_phases_at_the_time_of_day(on_ranks, folder, hosts):
    def work(comm):
        receiving = comm.recv(np.empty(5, np.int16), 1 - comm.rank, tag=3, async_op=True)
        if comm.rank == 1:
            until(lambda: any("opening round" in path.read_text() for path in folder.iterdir()))
            time.sleep(0.05)
        comm.allreduce(np.ones(100_000, np.float32), algorithm="ring")
        for each in [comm.barrier(async_op=True) for _ in range(5)]:
            each.wait()
        comm.send(np.ones(5, np.int16), 1 - comm.rank, tag=3)
        receiving.wait()

    before = time.time()
    assert on_ranks(2, work, hosts=hosts) == [None, None]
    events = events_of(folder, 0)
    assert events[0]["args"]["name"].startswith("rank 0 of 2, communicator ")
    assert_slices_nest(events)
    calls = {(call["name"], call["args"]["number"]): call for call in calls_in(events)}
    barriers = (("barrier", number) for number in range(2, 7))
    assert set(calls) == {("recv", 1), ("allreduce", 1), *barriers, ("send", 2)}
    assert calls["recv", 1]["args"]["call"] == "recv of 5 int16 from rank 1, tag=3"
    ring = calls["allreduce", 1]
    assert before < ring["ts"] / 1e6 < time.time()
    assert [ring["args"][key] for key in ("bytes", "algorithm", "state")] == [
        400_000,
        "ring",
        "done",
    ]
    after = events[events.index(ring) + 1 :]
    phases = list(itertools.takewhile(lambda event: event["name"] in PHASES, after))
    assert [phase["name"] for phase in phases[:2]] == list(PHASES[:2])
    assert phases[0]["dur"] >= 50_000
    assert sum(phase["dur"] for phase in phases) == ring["dur"]


def test_every_call_of_a_flood_is_counted(on_ranks, folder):
    def work(comm):
        x = np.ones(1)
        for _ in range(10_000):
            comm.allreduce(x)

    assert on_ranks(1, work) == [None]
    events = events_of(folder, 0)
    assert_slices_nest(events)
    counted = sum(event["args"]["calls"] for event in events if event["name"] == "short calls")
    numbers = [call["args"]["number"] for call in calls_in(events)]
    assert numbers[:2000] == list(range(1, 2001))
    assert len(numbers) + counted == 10_000


def test_the_record_has_the_latest_calls_with_their_outcomes(on_ranks):
    def work(comm):
        for _ in range(600):
            comm.barrier()
        with pytest.raises(Exception, match="disagree"):
            comm.allreduce(np.ones(300 + comm.rank, np.int32), algorithm="ring")
        (own,) = (each for each in records_of() if each.label.rank == comm.rank and is_new(each))
        return own.calls

    def is_new(record):
        return record.label.communicator not in earlier

    earlier = {record.label.communicator for record in records_of()}
    *barriers, last = on_ranks(2, work)[1]
    assert [call.number for call in barriers] == list(range(90, 601))
    assert all(call.is_done and call.began <= call.ended for call in barriers)
    assert (last.number, last.bytes, last.algorithm, last.has_failed) == (601, 1204, "ring", True)


def test_closed_communicators_keep_nothing_but_a_file_each(on_ranks, folder):
    gc.collect()  # which closes what other tests have left open

    def held():
        links = [each for each in Path("/proc/self/fd").iterdir() if each.exists()]
        names = " ".join(os.path.realpath(link) for link in links)
        maps = Path("/proc/self/maps").read_text()
        return names.count("wiresum-calls"), names.count(str(folder)), maps.count("wiresum-calls")

    def work(comm):
        before, kept = held(), [comm.split(0) for _ in range(20)]
        assert held() == tuple(count + 20 for count in before)
        for part in kept:
            part.barrier()
            part.close()
        assert held() == before

    assert on_ranks(1, work) == [None]
    assert (
        sorted(len(calls_in(json.loads(p.read_text()))) for p in folder.iterdir())[:20] == [1] * 20
    )
    assert len({json.loads(path.read_text())[0]["pid"] for path in folder.iterdir()}) > 1


def sum_and_wait(comm):
    for _ in range(10):
        comm.allreduce(np.ones(1000))
    if comm.rank == 1:
        threading.Event().wait()
    yield "waiting"
    comm.barrier()


def test_a_killed_rank_leaves_a_whole_trace_with_the_call_that_it_was_in(job, tmp_path):
    first, second = job.start("ab", sum_and_wait, WIRESUM_TRACE=str(tmp_path))
    assert first.next() == "waiting"
    (path,) = tmp_path.glob("rank-0-*")
    until(lambda: "under way" in path.read_text())
    first.signal(signal.SIGSTOP)  # which lets a write end
    until(lambda: ") T " in Path(f"/proc/{first._process.pid}/stat").read_text())
    first.close()
    whole = events_of(tmp_path, 0)
    states = [(call["name"], call["args"]["state"]) for call in calls_in(whole)]
    assert states == [("allreduce", "done")] * 10 + [("barrier", "under way")]
    second.close()

    with path.open("a") as file:
        file.write('{"name":"cut sh')
    joined = wiresum("trace", tmp_path)
    assert "is no whole event, and is left out" in joined.stderr
    events = json.loads((tmp_path / "timeline.json").read_text())
    assert len({event["pid"] for event in events}) == 2
    assert calls_in(events) == calls_in(whole + events_of(tmp_path, 1))


def die_at_once(comm):
    for _ in range(10):
        comm.barrier()
    yield die()


@pytest.mark.wide
def test_calls_are_in_the_file_as_soon_as_they_have_returned(job, tmp_path):
    assert job.start("a", die_at_once, WIRESUM_TRACE=str(tmp_path))[0].rest() == []
    assert len(calls_in(events_of(tmp_path, 0))) == 10


def fill_the_disk(comm):
    logging.getLogger("wiresum").addHandler(said := logging.handlers.BufferingHandler(10))
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    total = sum(comm.allreduce(np.ones(1))[0] for _ in range(100))
    comm.close()
    yield total, [record.getMessage() for record in said.buffer]


@pytest.mark.wide
def test_a_trace_that_finds_no_room_ends_whole_and_the_job_goes_on(job, tmp_path):
    (rank,) = job.start("a", fill_the_disk, WIRESUM_TRACE=str(tmp_path))
    assert rank.next() == (100, ["rank 0 of 1: its trace is cut short: File too large"])
    assert 0 < len(calls_in(events_of(tmp_path, 0))) < 100


@pytest.mark.wide
def test_joining_refuses_a_folder_without_traces_and_to_overwrite_one(tmp_path):
    assert "has no traces" in wiresum("trace", tmp_path, status=2).stderr
    (path := tmp_path / "rank-0-0.json").write_text("[\n{}\n]\n")
    assert "is one of the traces" in wiresum("trace", tmp_path, "--out", path, status=2).stderr
    assert json.loads(path.read_text()) == [{}]
