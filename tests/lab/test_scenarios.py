import math
import re
from pathlib import Path

import pytest

from wiresum_lab.model.faults import parse_fault
from wiresum_lab.model.scenarios import read_scenario
from wiresum_topologies.shapes import parse_topology
from wiresum_topologies.units import InputError

GOOD = 'size = "1MiB"\nlink-rate = "0.1gbit"\n[[run]]\n[[run]]\nname = "b"\nfault = "down:h1@1s"\n'


@pytest.mark.parametrize("path", sorted(Path("experiments").rglob("*.toml")), ids=str)
def test_the_ready_scenarios_are_valid(path):
    assert len(read_scenario(path).runs) > 1


def test_the_documented_scenarios_are_valid(tmp_path):
    listed, swept = re.findall(r"```toml\n(.*?)```", Path("docs/experiments.md").read_text(), re.S)
    for text, runs in (listed, 2), (swept, 18):
        (tmp_path / "example.toml").write_text(text)
        assert len(read_scenario(tmp_path / "example.toml").runs) == runs


def test_runs_inherit_and_override_in_a_file_from_windows(tmp_path):
    (tmp_path / "fabrics").mkdir()
    (tmp_path / "fabrics/two.toml").write_text(Path("topologies/dumbbell.toml").read_text())
    text = "topology = 'fabrics\\two.toml'\n" + GOOD + 'size = "2M"'
    (tmp_path / "s.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    runs = read_scenario(tmp_path / "s.toml").runs
    assert [(r.name, r.size, len(r.options.faults)) for r in runs] == [
        ("run 1", 1 << 20, 0),
        ("b", 2 << 20, 1),
    ]
    assert runs[1].options.topology.rate("left", "right") == 10**8


def test_runs_can_have_several_ranks_and_nics_a_host(tmp_path):
    (tmp_path / "s.toml").write_text("ranks-per-host = 3\n" + GOOD + "nics_per_host = 2")
    plain, doubled = (run.options for run in read_scenario(tmp_path / "s.toml").runs)
    assert (plain.ranks, plain.rank_hosts[2:4]) == (24, ("h0", "h1"))
    assert (len(plain.topology.nics), len(doubled.topology.nics)) == (8, 16)


@pytest.mark.parametrize(
    ("target", "nics"), [("h1", {"h1", "h1.1"}), ("h1.1", {"h1.1"}), ("h1-leaf0", {"h1"})]
)
def test_a_fault_on_a_host_strikes_all_its_nics(target, nics):
    topology = parse_topology("star").with_nics(2)
    hops = parse_fault(f"down:{target}@1.5s..2s", topology, topology.hosts).hops
    assert {node for hop in hops for node in hop} == {"leaf0", *nics}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('title = "no runs"', "the key 'run' is missing"),
        ("[run]\ncalls = 1", "run: write each run under its own [[run]]"),
        (GOOD + "bandwidth = '1G'", "run 2: unknown key 'bandwidth'; did you mean 'link_rate'?"),
        (GOOD + "loss = '1%'", "run 2: unknown key 'loss'; did you mean 'fault'?"),
        (GOOD + "faults = []", "run 2: unknown key 'faults'; did you mean 'fault'?"),
        (GOOD + 'slots = "8"', "run 2: slots: must be a whole number"),
        (GOOD + "workers = 4", "run 2: workers: must be a list of strings"),
        (GOOD + "jobs = 0", "run 2: jobs: 0 must be from 1"),
        (GOOD.replace("h1@", "h9@"), "run 2: --fault: down:h9@1s: 'h9' names no link"),
        ("version = 2\n" + GOOD, "version: 2 is unknown"),
    ],
)
def test_wrong_files_are_named_with_the_run_and_key(tmp_path, text, words):
    path = tmp_path / "s.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=re.escape(f"{path}: {words}")):
        read_scenario(path)


@pytest.mark.parametrize(
    ("text", "hops", "value", "start", "end"),
    [
        ("loss:all:1%", 32, 0.01, 0, math.inf),
        ("Loss: leaf0-to-spine0 : 100 %", 1, 1, 0, math.inf),
        ("delay:spine1-leaf0:5ms@0..1.5s", 2, 0.005, 0, 1.5),
        ("rate:leaf0:100 Mbps@500ms", 8, 1e8, 0.5, math.inf),
        ("pause:h3@2s..3s", 0, 1, 2, 3),
    ],
)
def test_faults(text, hops, value, start, end):
    topology = parse_topology("leaf-spine")
    fault = parse_fault(text, topology, topology.hosts)
    assert (len(fault.hops), fault.value, fault.start, fault.end) == (hops, value, start, end)
