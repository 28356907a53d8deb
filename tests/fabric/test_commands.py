"""demo, run, up and ctl, on a real fabric."""

import json
import re
import sys

import pytest

from tests.commands import on_both_targets, run_workers, wiresum

SMALL = "--switch embedded --topology star:hosts=2"


@pytest.mark.wide
def test_the_demo_learns(tmp_path):
    report = tmp_path / "demo.json"
    done = wiresum(f"demo --switch embedded --steps 20 --link-rate 400Mbit --report {report}")
    results = json.loads(report.read_text())
    assert results["accuracy"] > 0.9
    assert 0 < results["largest_difference"] < 1e-6 * results["largest_sum"]
    assert all(switch["additions"] > 0 for switch in results["switches"])
    for words in ("test accuracy", "from a float64 sum", "of the link rate", "spine1"):
        assert words in done.stdout


def test_run_prefixes_output_and_passes_arguments_as_they_are():
    script = "import os, sys; print(os.environ['RANK'], sys.argv[1]); print('e', file=sys.stderr)"
    done = wiresum(f"run {SMALL} --", sys.executable, "-c", script, "$HOME; 'a  b'")
    assert sorted(done.stdout.splitlines()) == [f"[{r}] {r} $HOME; 'a  b'" for r in range(2)]
    assert "[1] e" in done.stderr.splitlines()


@pytest.mark.wide
def test_a_remark_on_the_topology_is_made_once(tmp_path):
    links = [["h1", "s1", {"jitter": "1ms"}], ["h2", "s1"]]
    nodes = {"hosts": {"h1": {}, "h2": {}}, "switches": {"s1": {}}}
    (path := tmp_path / "p4app.json").write_text(json.dumps({"topology": nodes | {"links": links}}))
    scenario = tmp_path / "scenario.toml"
    scenario.write_text('switch = "embedded"\ntopology = "p4app.json"\nsize = "1KiB"\n[[run]]\n')
    for line in (
        f"run --switch embedded --topology {path} -- true",
        f"experiment {scenario} --out {tmp_path}/out",
    ):
        assert wiresum(line).stderr.count("jitter is not taken") == 1


@pytest.mark.wide
def test_run_ends_with_the_first_failure_and_stops_the_rest(tmp_path):
    report = tmp_path / "run.json"
    wiresum(
        f"run {SMALL} --report {report} -- sh -c", "[ $RANK = 1 ] && exit 7; sleep 200", status=7
    )
    assert [rank["status"] for rank in json.loads(report.read_text())["ranks"]] == [143, 7]


@pytest.mark.wide
def test_the_example_runs():
    done = wiresum(f"run {SMALL} -- python examples/allreduce.py")
    assert done.stdout.count("the mean of ranks 0 to 1 is 0.5") == 2


@pytest.mark.wide
@on_both_targets
def test_up_gives_the_mininet_prompt(target):
    typed = "pingall\nh3 echo rank $RANK\nsh wiresum ctl counters\nexit\n"
    done = wiresum(f"up --switch {target} --topology leaf-spine:leaves=2", input=typed)
    output = done.stdout + done.stderr
    assert "0% dropped (12/12 received)" in output
    assert "rank 3" in output
    assert re.search(r"counter +leaf0 +leaf1 +spine0 +spine1", output)


@on_both_targets
def test_ctl_shows_live_slots_and_counters(target):
    seen = run_workers(
        "--topology leaf-spine:leaves=2 --link-rate 10Mbit", "inspect", target=target
    )[0]
    assert seen["live"]
    for slot in seen["live"]:
        assert slot["leader"] == f"h{slot['block'] % 4}"
        assert 1 <= slot["count"] <= 3
        assert slot["children"]
        assert int(slot["job"], 16) > 0
        assert slot["age_ms"] >= 0
    assert seen["left"] == []
    (leaf,) = seen["counters"]
    assert leaf["switch"] == "leaf1"
    assert leaf["additions"] > 0
    assert leaf["packets_in"] == sum(port["packets_in"] for port in leaf["ports"].values())
