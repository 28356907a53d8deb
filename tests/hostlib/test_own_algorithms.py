"""Algorithms that users register."""

import numpy as np
import pytest

from tests.collectives import Trial
from tests.pages import CLONE
from wiresum._planning import algorithms, plugins
from wiresum.algorithms import ScheduleError, check, register

STAR = CLONE / "examples/variant/star.py"


@pytest.fixture(autouse=True)
def forgotten(monkeypatch):
    monkeypatch.setattr(algorithms, "REGISTERED", {name: {} for name in algorithms.ALGORITHMS})
    monkeypatch.setattr(plugins, "_loaded", set())


@pytest.mark.parametrize(("dtype", "op"), [("bfloat16", "avg"), ("int32", "max")])
def test_one_from_a_file_runs_in_the_engine(on_ranks, monkeypatch, dtype, op):
    monkeypatch.setenv("WIRESUM_ALGORITHMS", str(STAR))
    trial = Trial("reduce", 3, 300_001, dtype, op, root=1)

    def work(comm):
        trial.call(comm, algorithm="star")
        comm.reduce(np.ones(100_000))
        return comm.stats()["algorithms"]["star"]

    assert on_ranks(3, work, hosts="aab") == [1] * 3  # "auto" has not chosen it
    trial.check()


def test_check_gives_the_costs():
    plugins.load(STAR)
    costs = check("reduce", "star", ranks=5, count=1000, root=2)
    assert (costs.steps, costs.received[2], costs.sent[0]) == (1, 4000, 1000)


def all_to_all_sum(shape, chunk, flaw=None):
    others = [peer for peer in range(shape.size) if peer != shape.rank]
    total = chunk.scratch(shape.accumulator, chunk.length)
    arrived = total if flaw == "dtype" else chunk.scratch(shape.dtype, chunk.length)
    if flaw == "in place":
        chunk.copy(total, chunk.output())
    chunk.copy(chunk.input(), total)
    for peer in others[: 0 if flaw == "silent" else None]:
        chunk.send(shape.size if flaw == "peer" else peer, chunk.input())
    for peer in others[flaw == "deaf" :]:
        chunk.receive(peer, chunk.input() if flaw == "input" else arrived)
        chunk.copy(arrived, total, combine=shape.combine)
    chunk.copy(total, chunk.output(), divisor=1 if flaw == "mean" else shape.divisor)


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("silent", "it deadlocks: rank 0 waits for rank 1; rank 1 waits for rank 0"),
        ("deaf", "rank 1 never receives what rank 0 sends"),
        ("peer", "rank 0 sends to rank 2, which is no other rank"),
        ("dtype", "sends float16, and rank . receives float32"),
        ("input", "on rank 0, .*writes to the input"),
        ("in place", "the result is wrong"),
        ("mean", "the result is wrong"),
    ],
)
def test_a_faulty_one_is_refused_with_its_flaw(flaw, cause):
    register("allreduce", "sound")(all_to_all_sum)
    with pytest.raises(ScheduleError, match=f'allreduce "mine" fails on 2 ranks: .*{cause}'):
        register("allreduce", "mine")(lambda shape, chunk: all_to_all_sum(shape, chunk, flaw))
    assert list(algorithms.REGISTERED["allreduce"]) == ["sound"]


def test_one_may_serve_only_some_sizes():
    @register("allreduce", "pairs")
    def pairs(shape, chunk):
        if shape.size != 2:
            raise NotImplementedError
        all_to_all_sum(shape, chunk)

    assert check("allreduce", "pairs", 2).steps == 1


@pytest.mark.parametrize(
    ("collective", "name"), [("allreduce", "ring"), ("reduce", "a,b"), ("alltoallv", "mine")]
)
def test_names_that_cannot_be_had(collective, name):
    with pytest.raises(ValueError, match=r"name=|collective="):
        register(collective, name)


def test_a_files_error_has_its_line(tmp_path, monkeypatch):
    (file := tmp_path / "mine.py").write_text("import wiresum\nwiresum.nothing\n")
    for named, cause in (file, "mine.py, line 2: AttributeError"), ("none.py", "there is no file"):
        monkeypatch.setenv("WIRESUM_ALGORITHMS", str(named))
        with pytest.raises(ValueError, match=f"WIRESUM_ALGORITHMS: .*{cause}"):
            plugins.load_named()
