"""Sweeps: what a file plans, and how its runs are made, kept and written down."""

import csv
import inspect
import json
import re
import subprocess
from pathlib import Path

import pytest

from wiresum_lab.cli import experiment
from wiresum_lab.experiments import trial, trials
from wiresum_lab.model import captures
from wiresum_lab.model.options import parse_options
from wiresum_lab.model.reports import job_report, jobs_report
from wiresum_lab.model.scenario_keys import KEYS
from wiresum_lab.model.scenarios import read_scenario
from wiresum_lab.model.spreads import Spread
from wiresum_topologies.units import InputError

SWEEP = 'size = 1e6\n[sweep]\nalgorithm = ["network", "ring"]\nseed = [1, 2, 3]\n'


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "s.toml").write_text(text, "utf-8")
        return tmp_path / "s.toml"

    return save


class Trials:
    """Stands in for the runs' processes. A call takes as many seconds as the seed says."""

    def __init__(self):
        self.made, self.mishaps = [], {}

    def run(self, command, check):
        settings, report = json.loads(command[-2])["settings"], Path(command[-1])
        self.made.append(key := (settings.get("algorithm"), settings.get("seed", 1)))
        if (mishap := self.mishaps.pop(key, None)) == "interrupt":
            raise KeyboardInterrupt
        if mishap == "crash":
            report.write_text('{"status": 0, "jo')
            return subprocess.CompletedProcess(command, -9)
        job = job_report(10**6, [key[1]], [(0, 0)], int(mishap == "wrong"), [])
        lists = {name: [] for name in ("links", "switches", "faults", "events", "background")}
        jobs = jobs_report(10**6, [job | {"error": None, "algorithm": key[0]}])
        report.write_text(json.dumps({"status": 0, "fabric": {}, **lists, **jobs}))
        return subprocess.CompletedProcess(command, 0)


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(trials, "subprocess", fake := Trials())
    monkeypatch.setattr(trials, "versions", lambda: {"code": "one"})
    monkeypatch.setattr(experiment, "_draw", lambda *_: None)
    return fake


def run(path, **flags):
    return experiment.command(path, path.parent / "out", **flags)


def rows_beside(path):
    with (path.parent / "out/results.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_combination_runs(saved):
    runs = read_scenario(saved(SWEEP + 'routing = ["adaptive", "static"]')).runs
    assert [(r.call.algorithm, r.options.seed, r.options.policy.trees, r.size) for r in runs] == [
        (algorithm, seed, trees, 10**6)
        for algorithm in ("network", "ring")
        for seed in (1, 2, 3)
        for trees in (0, 1)
    ]
    assert runs[1].name == "algorithm=network, seed=1, routing=static"


def test_a_run_is_crossed_with_the_keys_that_it_does_not_set(saved):
    text = '[sweep]\nfault = [[], "down:h1"]\nswitch = ["embedded", "simulated"]\n'
    text += '[[run]]\nname = "a"\n[[run]]\nfault = "down:h2"'
    runs = read_scenario(saved(text), "simulated").runs
    assert [(r.name, [f.target for f in r.options.faults]) for r in runs] == [
        ("a, fault=none", []),
        ("a, fault=down:h1", ["h1"]),
        ("run 2", ["h2"]),
    ]


def test_every_fabric_flag_is_a_key():
    assert set(inspect.signature(parse_options).parameters) <= set(KEYS)
    kinds = [KEYS[key].kind for key in ("trees", "routing", "fault", "pcap", "payload")]
    assert kinds == [int, str, list, Path, str]


def test_files_are_found_beside_the_scenario_and_traffic_sets_the_size(saved, tmp_path):
    (tmp_path / "map.gml").write_text("graph [ node [ id 0 ] ]")
    (tmp_path / "t.csv").write_text("0,300\n100,0")
    text = 'topology = "map.gml:hosts=2"\ncollective = "alltoallv"\ntraffic = "t.csv"\n[[run]]'
    (only,) = read_scenario(saved(text)).runs
    assert (only.options.workers, only.size) == (("h0", "h1"), 2 * 100 * 4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SWEEP + "slot = [1]", "sweep: unknown key 'slot'; did you mean 'slots'?"),
        (SWEEP + "slots = []", "sweep: slots: the list is empty"),
        (SWEEP + "slots = [8, 8]", "sweep: slots: a value is there twice"),
        (SWEEP + "slots = [8, 1.5]", "sweep: slots: must be a whole number, not 1.5"),
        (SWEEP + "slots = [8, 0]", "algorithm=network, seed=1, slots=0: --slots: 0 must be"),
        (SWEEP.replace("3]", "-3]"), "algorithm=network, seed=-3: --seed: -3 must be"),
        (SWEEP + 'title = "late"', "sweep: the title and the version must stand above"),
        (SWEEP + f"slots = {[*range(1, 2000)]}", "the number of runs: 11994 must be from 1 to 10,"),
        ("slots = [8, 16]\n" + SWEEP, "slots: must be one value; to try several, put the key"),
        ("size = 64.000\n[[run]]", "run 1: size: '64.000' is not a whole number of bytes"),
        ('[[run]]\nalgorithm = "reducers"', "run 1: --algorithm: reducers needs hosts that run"),
        ('[[run]]\nalgorithm = "shared"', "run 1: --algorithm: shared needs all ranks on one"),
        ('[[run]]\nnoise = "1%:1us"', "run 1: noise: only a simulated run has this"),
    ],
    ids=lambda value: value[-30:],
)
def test_wrong_sweeps_are_refused_before_any_run(saved, text, words):
    with pytest.raises(InputError, match=re.escape(f"s.toml: {words}")):
        read_scenario(saved(text))


def test_a_sweep_survives_bad_runs_and_gives_them_no_figures(saved, fake, capsys):
    fake.mishaps = {("network", 2): "crash", ("ring", 1): "wrong"}
    path = saved(SWEEP)
    assert run(path) == 1
    rows = rows_beside(path)
    assert [
        (r["algorithm"], r["seed"], r["result"], r["goodput_bits_per_second"]) for r in rows
    ] == [
        ("network", "1", "right", "8000000.0"),
        ("network", "2", "failed", ""),
        ("network", "3", "right", str(8e6 / 3)),
        ("ring", "1", "wrong", ""),
        ("ring", "2", "right", "4000000.0"),
        ("ring", "3", "right", str(8e6 / 3)),
    ]
    assert rows[1]["error"] == "its process ended with status -9"
    assert (rows[0]["size"], rows[0]["mtu"], rows[0]["code_version"]) == ("1e6", "9000", "one")
    said = capsys.readouterr()
    assert re.search(r"run 2 of 6, about \d+ s left: algorithm=network, seed=2", said.err)
    assert re.search(r"algorithm=ring +WRONG +2 of 3 +3\.3", said.out)


def test_a_sweep_resumes_and_tries_its_failed_runs_again(saved, fake):
    fake.mishaps = {("network", 2): "crash", ("ring", 2): "interrupt"}
    with pytest.raises(KeyboardInterrupt):
        run(path := saved(SWEEP))
    assert len(rows_beside(path)) == 4
    fake.made.clear()
    assert run(saved(SWEEP.replace("3]", "3, 4]"))) == 0
    assert fake.made == [("network", 2), ("network", 4), ("ring", 2), ("ring", 3), ("ring", 4)]
    assert [row["seed"] for row in rows_beside(path)] == list("12341234")


@pytest.mark.parametrize("change", ["none", "fresh", "setting", "file", "code", "no sweep"])
def test_no_run_is_kept_that_could_come_out_otherwise(saved, fake, monkeypatch, change):
    text = 'topology = "t.toml"\n' + ("[[run]]" if change == "no sweep" else "[sweep]\nseed = 1")
    topology = saved(text).with_name("t.toml")
    topology.write_text(Path("topologies/dumbbell.toml").read_text())
    run(saved(text))
    if change == "file":
        topology.write_text(Path("topologies/uneven.toml").read_text())
    if change == "code":
        monkeypatch.setattr(trials, "versions", lambda: {"code": "two"})
    run(saved("mtu = 1500\n" * (change == "setting") + text), fresh=change == "fresh")
    assert len(fake.made) == (1 if change == "none" else 2)


def test_a_sweep_of_more_than_64_runs_keeps_their_details_apart(saved, fake):
    path = saved(f'topology = "star"\n[sweep]\nseed = {[*range(1, 66)]}')
    assert run(path) == 0
    last = json.loads((path.parent / "out/results.json").read_text())["runs"][-1]
    whole = json.loads((path.parent / "out" / last["report"]).read_text())
    assert (len(rows_beside(path)), whole["jobs"][0]["call_seconds"]) == (65, [65])
    assert last["goodput_bits_per_second"] == 8e6 / 65


def test_no_name_becomes_a_formula(saved, fake):
    names = ["=1+1", "+1", "-1", "@A1", " =1", "a;=1", "a\n=1", 'Zoë, "b" - c']
    run(path := saved("".join(f"[[run]]\nname = {json.dumps(name)}\n" for name in names)))
    safe = ["'=1+1", "'+1", "'-1", "'@A1", "' =1", "a;'=1", "a\n'=1", names[-1]]
    assert [row["name"] for row in rows_beside(path)] == safe


def test_an_earlier_scenarios_pictures_go_and_other_files_stay(saved, fake, tmp_path):
    (out := tmp_path / "out").mkdir()
    for name in ("links-7.png", "sweep.pdf", "links-mine.png"):
        (out / name).touch()
    run(saved("[[run]]"))
    assert [path.name for path in out.glob("*.p??")] == ["links-mine.png"]


def test_a_run_that_is_made_again_replaces_only_its_own_captures(saved, monkeypatch, tmp_path):
    def capture(_, run):
        captures.require_unused(run.options.pcap)
        captures.prepare(run.options.pcap, run.options.topology)

    monkeypatch.setattr("wiresum_lab.experiments.trial_emulated.emulate_to", capture)
    (plan,) = read_scenario(saved('pcap = "caps"\n[[run]]')).plans
    for name in ("a.json", "b.json", "a.json"):
        trial._run_trial(plan, tmp_path / name)
    assert sorted(path.parent.name for path in tmp_path.glob("caps/*/fabric.json")) == ["a", "b"]


def test_the_table_tells_of_a_fault_that_never_struck(saved, fake, monkeypatch, capsys):
    make, late = trials._make, {"faults": [{"fault": "kill:h1@9s", "struck_at": None}]}
    monkeypatch.setattr(trials, "_make", lambda *given: make(*given) | late)
    run(saved(SWEEP))
    assert capsys.readouterr().out.count("right; a fault never struck") == 2


def test_the_interval_is_students():
    spread = Spread.of([{"x": x} for x in (1, None, 2, 3)], "x")
    assert (spread.mean, spread.failed) == (2, 1)
    assert spread.margin == pytest.approx(4.303 / 3**0.5, rel=1e-3)
    assert Spread([1], 0).margin is None
