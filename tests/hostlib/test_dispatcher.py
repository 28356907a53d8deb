"""Training, the tuning file, and the choices made from it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import wiresum
from wiresum._bootstrap.mesh import Mesh
from wiresum._planning.dispatcher import DEFAULT, Case, Tuning, fingerprint, read_tuning
from wiresum_lab.tune.survey import group_sizes
from wiresum_lab.tune.training import (
    Sample,
    mean_regret,
    read_samples,
    regrets,
    train,
    write_tuning,
)


def modelled(size, ranks, held_out):
    """Times by latency and bandwidth, under which each algorithm wins somewhere."""
    seconds = {
        "ring": 2e-4 * (ranks - 1) + size * 1e-8,
        "recursive": 2e-4 * np.log2(ranks) + size * 1.5e-8,
        "direct": 2e-4 + size * ranks * 1e-8,
    }
    return Sample("allgather", Case(size, ranks, 1, 1, 1), seconds, held_out)


SAMPLES = [modelled(4**i, n, False) for i in range(3, 12) for n in (2, 4, 8, 16, 32)]
SAMPLES += [modelled(2 * 4**i, n, True) for i in range(3, 11) for n in (3, 6, 11, 23)]


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    path = tmp_path / "mine.json"
    write_tuning(path, train(SAMPLES), SAMPLES)
    monkeypatch.setenv("WIRESUM_TUNING", str(path))
    return path


def test_training_finds_the_boundaries_that_no_one_algorithm_does(tuned):
    assert mean_regret(regrets(read_tuning(tuned)[0].models, SAMPLES)) < 0.02
    for name in SAMPLES[0].seconds:
        assert np.mean([s.seconds[name] / min(s.seconds.values()) for s in SAMPLES]) > 1.2
    assert read_samples(tuned) == SAMPLES


def test_held_out_samples_teach_nothing():
    assert train(SAMPLES) == train([sample for sample in SAMPLES if not sample.held_out])


def test_the_default_is_near_the_best_on_cases_that_it_never_saw():
    samples, models = read_samples(DEFAULT), read_tuning(DEFAULT)[0].models
    for collective, own in models.items():
        for model in own:
            links = model.rate, model.round_trip
            alike = (s for s in samples if (s.collective, s.links) == (collective, links))
            unseen = {sample.case for sample in alike if sample.held_out}
            assert unseen
            assert collective == "alltoallv" or not unseen & set(model.cases)
    for links in {sample.links for sample in samples}:
        assert mean_regret(regrets(models, [s for s in samples if s.links == links])) < 0.05


def test_the_nearest_rate_decides_unless_it_lacks_a_candidate():
    def sample(rate, **seconds):
        return Sample("allreduce", Case(4096, 4, 4, 1, 1), seconds, False, rate)

    slow, fast = sample(10**8, ring=1, tree=2, network=3), sample(10**10, ring=2, tree=1)
    tuning = Tuning(train([slow, fast]), "")
    choices = [
        tuning.choose("allreduce", slow.case, (10**n, 0), ["ring", "tree"]) for n in (6, 8, 10)
    ]
    assert choices == ["ring", "ring", "tree"]
    assert tuning.choose("allreduce", slow.case, (10**10, 0), list(slow.seconds)) == "ring"


def test_a_long_round_trip_counts_for_more_than_the_rate():
    case = Case(4096, 4, 4, 1, 1)
    near = Sample("allreduce", case, {"tree": 1, "direct": 2}, False, 10**10)
    far = Sample("allreduce", case, {"tree": 2, "direct": 1}, False, 10**7, 64)
    tuning, links = Tuning(train([near, far]), ""), [(10**7, 0), (10**10, 1)]
    choices = [tuning.choose("allreduce", case, each, ["tree", "direct"]) for each in links]
    assert choices == ["tree", "direct"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_an_earlier_version_still_chooses_and_can_be_extended(version):
    path = Path(__file__).with_name(f"tuning_v{version}.json")
    tuning, samples = read_tuning(path)[0], read_samples(path)
    assert {sample.rate for sample in samples} == {100_000_000}
    assert train(samples).keys() == tuning.models.keys()
    for sample in samples:
        choice = tuning.choose(sample.collective, sample.case, (10**10, 0), list(sample.seconds))
        assert choice == min(sample.seconds, key=sample.seconds.get)


def test_workers_follow_the_file_and_fall_back_on_the_default(on_ranks, tuned):
    def work(comm):
        choices = []
        for count in (16, 1 << 20):
            comm.allgather(np.empty(4 * count, np.uint8), np.ones(count, np.uint8))
            choices.append(comm.stats()["choices"]["allgather"])
        return choices, comm.broadcast(np.full(5000, comm.rank), root=3)[-1]

    assert on_ranks(4, work, hosts="abcd") == [(["direct", "ring"], 3)] * 4


def test_ranks_with_different_tunings_cannot_start(on_ranks, tuned):
    tunings = [read_tuning(DEFAULT)[0], read_tuning(tuned)[0]]
    for error in on_ranks(2, lambda comm: None, tunings=tunings):
        assert isinstance(error, wiresum.MismatchError)
        assert "rank 1 has another tuning" in str(error)


def test_ranks_of_different_releases_cannot_start(on_ranks, monkeypatch):
    """Rank 1 sends only its tuning's fingerprint, as the first releases did."""
    exchange = Mesh.exchange
    monkeypatch.setattr(
        Mesh, "exchange", lambda mesh, value: exchange(mesh, value[1] if mesh.rank else value)
    )
    for error in on_ranks(2, lambda comm: None):
        assert isinstance(error, wiresum.MismatchError)
        assert "rank 1 has another release" in str(error)


def resealed(change):
    def damage(text):
        document = json.loads(text)
        change(document["models"]["allgather"][0])
        return json.dumps({**document, "fingerprint": fingerprint(document["models"])})

    return damage


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: "", "Expecting value"),
        (lambda text: text[: len(text) // 2], "line"),
        (lambda text: "[" * 100_000, "recursion"),
        (lambda text: "[]", "format"),
        (lambda text: text.replace('"version": 3', '"version": 4'), "version 4"),
        (lambda text: text.replace('"models"', '"muddles"'), "lacks 'models'"),
        (lambda text: text.replace('"bias":', '"bias":1', 1).replace("1-", "-1"), "damaged"),
        (resealed(lambda model: model["duels"][0].update(first="fast")), "unsound"),
        (resealed(lambda model: model["duels"][0].update(bias=float("nan"))), "unsound"),
        (resealed(lambda model: model["duels"][0]["support"].insert(0, 999)), "unsound"),
        (resealed(lambda model: model.update(scales=[0, 1, 1, 1, 1])), "unsound"),
        (resealed(lambda model: model.update(cases=[])), "unsound"),
        (resealed(lambda model: model.update(rate=1e8)), "unsound"),
        (resealed(lambda model: model.update(cases=[["a", 1, 1, 1, 1]])), "str"),
    ],
)
def test_a_damaged_file_is_refused_by_name(on_ranks, tuned, damage, words):
    tuned.write_text(damage(tuned.read_text()))
    (error,) = on_ranks(1, lambda comm: None)
    assert isinstance(error, wiresum.Error)
    assert str(tuned) in str(error)
    assert words in str(error)


def test_a_missing_file_is_refused_by_name(on_ranks, tuned):
    tuned.unlink()
    assert f"{tuned}: there is no such file" in str(on_ranks(1, lambda comm: None)[0])


def test_a_worker_chooses_without_scikit_learn():
    program = """
import sys, wiresum._planning.dispatcher as d
case = d.Case(1 << 24, 8, 8, 1, 1)
print(d.load_tuning().choose("allreduce", case, (10**8, 0), ["ring", "network"]))
print("sklearn" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [
        b"network",
        b"False",
    ]


@pytest.mark.parametrize(
    ("ranks", "ranks_per_host", "trained", "held_out"),
    [
        (8, 1, [2, 3, 4, 6, 8], [5, 7]),
        (2, 1, [2], [2]),
        (7, 7, [2, 3, 4, 6, 7], [5]),
        (12, 2, [2, 4, 6, 8, 12], [10]),
    ],
)
def test_the_groups_that_tune_measures(ranks, ranks_per_host, trained, held_out):
    assert group_sizes(ranks, ranks_per_host) == (trained, held_out)
