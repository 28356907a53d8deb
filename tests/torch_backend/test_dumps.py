"""Dumps of the record of calls, read by torch's own flight recorder tool."""

import gc
import logging
import os

import numpy as np
import pytest

pytest.importorskip("torch.distributed.flight_recorder", reason="torch is not installed")

from torch.distributed.flight_recorder import fr_trace
from torch.distributed.flight_recorder.components.fr_logger import FlightRecorderLogger

import wiresum
from tests import commands
from tests.hostlib.conftest import on_ranks  # noqa: F401
from tests.waiting import until
from wiresum._recording.records import records_of
from wiresum_lab.inspect.status import describe, find_communicators


@pytest.fixture
def analysis(caplog):
    """What `torchfrtrace` says about a folder."""

    def analyse(folder, *flags):
        try:
            with caplog.at_level(logging.INFO, FlightRecorderLogger().logger.name):
                fr_trace.main([str(folder), *flags])
        finally:
            gc.enable()  # which the tool turns off
        return caplog.text

    return analyse


@pytest.fixture
def dumps(tmp_path, monkeypatch):
    monkeypatch.setenv("WIRESUM_DUMP", str(tmp_path))
    monkeypatch.setattr("wiresum._recording.dumps._seen", {})
    # Other tests may have left communicators open in this process.
    earlier = {record.label.communicator for record in records_of()}
    monkeypatch.setattr(
        "wiresum._recording.dumps.records_of",
        lambda: [each for each in records_of() if each.label.communicator not in earlier],
    )
    return tmp_path


def every_kind(comm):
    row, whole, rank = np.ones(4, np.float32), np.ones(4 * comm.size, np.float32), comm.rank
    with comm.split(rank % 2) as part:
        for _ in range(700 if rank % 2 == 0 else 3):
            part.allreduce(row, "max")
    if rank < 2:
        comm.recv(row, 1) if rank == 0 else comm.send(row, 0)
    comm.broadcast(row, 1)
    comm.reduce(row, 2)
    comm.allgather(whole, row)
    comm.reduce_scatter(row, whole)
    comm.gather(whole, row, 1)
    comm.scatter(row, whole, 2)
    comm.alltoall(whole.copy(), whole)
    comm.alltoallv(whole.copy(), whole, [rank + 1] * comm.size, range(1, comm.size + 1))
    comm.barrier()


def test_the_tool_finds_no_fault_in_a_sound_job(on_ranks, dumps, analysis):  # noqa: F811
    assert on_ranks(3, every_kind) == [None] * 3
    assert sorted(path.name for path in dumps.iterdir()) == ["rank_0", "rank_1", "rank_2"]
    assert analysis(dumps) == ""
    flags = fr_trace.JobConfig().parse_args([str(dumps)])
    details, version = fr_trace.read_dir(flags)
    gc.enable()
    found = fr_trace.build_db(details, flags, version).collectives
    assert all(each.pass_check and each.collective_state == "completed" for each in found)
    kinds = {each.collective_name.removeprefix("gloo:") for each in found}
    assert kinds == {
        *("all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter"),
        *("gather", "scatter", "all_to_all", "barrier"),
    }


def test_the_tool_names_the_rank_that_made_another_call(on_ranks, dumps, analysis):  # noqa: F811
    def work(comm):
        comm.barrier()
        comm.allreduce(np.ones(10 + (comm.rank == 2)))

    assert all(isinstance(error, wiresum.MismatchError) for error in on_ranks(3, work))
    said = analysis(dumps)
    assert "Collective sequence number: 2 has errors" in said
    assert "SIZE_OR_SYNTAX_MISMATCH" in said
    assert "[[11]]" in said


def test_the_tool_names_the_rank_that_came_too_late(on_ranks, dumps, analysis):  # noqa: F811
    def work(comm):
        for _ in range(1000):
            comm.barrier()
        if comm.rank == 1:
            until((dumps / "rank_0").exists)
        comm._set_timeout(0.3)
        comm.allreduce(np.ones(10))

    assert all(isinstance(error, wiresum.Error) for error in on_ranks(2, work))
    said = analysis(dumps)
    assert said.count("Not all ranks joining collective") == 1
    assert "sequence number: 1001" in said
    assert "missing ranks: {1}" in said


@pytest.mark.wide
def test_status_dumps_a_job_that_hangs(on_ranks, tmp_path, analysis):  # noqa: F811

    def is_held_up():
        return any(describe(each)["held_up_by"] for each in find_communicators([os.getpid()]))

    def work(comm):
        if comm.rank == 1:
            until(is_held_up)
            commands.wiresum("status --dump", tmp_path / "now", os.getpid())
        comm.barrier()

    assert on_ranks(2, work, timeout=120) == [None, None]
    assert "missing ranks: {1}" in analysis(tmp_path / "now", "--allow-incomplete-ranks")
