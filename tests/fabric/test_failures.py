"""Switches, links, the controller and workers fail while sums go on."""

import json
from pathlib import Path

import pytest

from tests.commands import on_both_targets, run_workers, wiresum, worker

TWO_LEAVES = "--topology leaf-spine:leaves=2,spines=3 --workers h0,h1,h2"


@on_both_targets
def test_the_controller_tells_what_died_and_routes_around_it(target):
    faults = "kill:spine0@2s loss:leaf0-to-spine1:100%@2s restart:leaf1@3s stop-clock:leaf0@2s"
    told = "switch-down:spine0,link-down:leaf0-spine1,switch-restarted:leaf1,clock-stopped:leaf0"
    options = " --fault ".join([TWO_LEAVES, *faults.split()])
    seen = run_workers(options, "sum_until", told, target=target)[0]
    switches = {row["switch"]: (row["state"], row["clock"]) for row in seen["switches"]}
    assert (switches["spine0"], switches["leaf0"]) == (("down", "unknown"), ("up", "stopped"))
    down = {row["link"] for row in seen["links"] if row["state"] == "down"}
    assert down == {"leaf0-spine0", "leaf1-spine0", "leaf0-spine1"}
    ways = {(row["switch"], row["destination"]): row["candidates"] for row in seen["routes"]}
    assert ways["leaf0", "h2"] == ways["leaf1", "h0"] == ["spine2"]


@pytest.mark.wide
@on_both_targets
def test_a_new_controller_takes_over_and_mends_the_routes(target, tmp_path):
    faults = "down:leaf0-spine0@0s..2s kill:controller@1.5s..2.5s down:leaf1-spine1@2s"
    told = "controller-restarted:controller,link-down:leaf1-spine1"
    options = " --fault ".join([f"{TWO_LEAVES} --report {tmp_path}/r.json", *faults.split()])
    seen = run_workers(options, "sum_until", told, target=target)[0]
    ways = {(row["switch"], row["destination"]): row["candidates"] for row in seen["routes"]}
    assert ways["leaf0", "h2"] == ["spine0", "spine2"]
    events = json.loads((tmp_path / "r.json").read_text())["events"]
    assert "switch-restarted" not in {event["event"] for event in events}


@pytest.mark.wide
@pytest.mark.parametrize(
    ("fault", "error"),
    [("kill:h2@6s", "PeerLostError: lost rank 2"), ("down:h2@6s", "waiting for rank 2,")],
)
def test_the_others_name_a_lost_worker(fault, error):
    fabric = f"--switch embedded --topology star:hosts=3 --fault {fault}"
    done = wiresum(f"run {fabric}", *worker("sum_for_ever"), status=137 if "kill" in fault else 1)
    assert {line[:3] for line in done.stderr.splitlines() if error in line} == {"[0]", "[1]"}


@pytest.mark.wide
def test_jobs_share_hosts_and_slots_and_ignore_strays(tmp_path):
    options = f"--topology star:hosts=3 --slots 4 --report {tmp_path}/r.json"
    assert all(min(counts) >= 3 for counts in run_workers(options, "two_jobs_and_strays"))
    (switch,) = json.loads((tmp_path / "r.json").read_text())["switches"]
    assert switch["malformed"] == 6


@pytest.mark.wide
def test_a_short_soak(tmp_path):
    fabric = "--switch embedded --topology leaf-spine:leaves=2"
    done = wiresum(f"soak {fabric} --collectives 120 --report {tmp_path}/r.json")
    assert done.stdout.count(" ok") == 10
    report = json.loads((tmp_path / "r.json").read_text())
    assert len(report["faults"]) > 6
    assert [rank["restarts"] for rank in report["ranks"]] == [1, 1, 1, 0]


@pytest.mark.wide
def test_an_experiment(tmp_path):
    scenario = tmp_path / "scenario.toml"
    scenario.write_text("""
title = "costs $5 or $[bold]6"
switch = "embedded"
topology = "leaf-spine:leaves=2"
workers = "h0,h2"
size = "4MiB"
[[run]]
background = "h1-h3:100Mbit:via=spine0"
[[run]]
name = "$\\\\frac$ [red]"
jobs = 2
background = "h0-h2:tcp"
fault = ["pause:h2@0.1s..0.4s"]
""")
    done = wiresum(f"experiment {scenario} --out {tmp_path}/out")
    assert "$\\frac$ [red]" in done.stdout
    congested, shared = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    assert sum(switch["detours"] for switch in congested["switches"]) > 0
    assert [job["wrong"] for job in shared["jobs"]] == [0, 0]
    assert [job["progress"][-1][1] for job in shared["jobs"]] == [3 * (4 << 20)] * 2
    assert shared["background"][0]["delivered_bits_per_second"] > 0
    pictures = {path.name for path in (tmp_path / "out").glob("*.png")}
    assert pictures == {"goodput.png", "summary.png", "links-1.png", "links-2.png"}
    loads = {(k["from"], k["to"]): k["bits_per_second_in_calls"] for k in congested["links"]}
    assert loads["h0", "leaf0"] > 0.8 * congested["goodput_bits_per_second"]


@pytest.mark.wide
def test_an_experiment_with_long_names_a_ring_and_a_killed_worker(tmp_path):
    (scenario := tmp_path / "scenario.toml").write_text(f"""
switch = "embedded"
topology = "{Path("tests/topologies/p4app.json").resolve()}"
size = "256K"
algorithm = "ring"
calls = 1000
background = "node-3-gpu_node01:1M"
fault = ["stop-clock:top-of-rack-2", "delay:node-3-top-of-rack-2:1ms", "kill:gpu_node01@4s"]
[[run]]
""")
    wiresum(f"experiment {scenario} --out {tmp_path}", status=1)
    (run,) = json.loads((tmp_path / "results.json").read_text())["runs"]
    (job,) = run["jobs"]
    assert "lost rank 0" in run["error"]
    assert (job["algorithm"], job["wrong"]) == ("ring", 0)
    assert job["progress"][-1][1] == len(job["call_seconds"]) * (256 << 10) > 0
    assert all(fault["packets"] for fault in run["faults"][:2])
