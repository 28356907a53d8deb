"""A user's own program and algorithm, and a baseline, in Mininet."""

import json

import pytest

from tests.commands import on_both_targets, wiresum
from tests.pages import CLONE

pytestmark = pytest.mark.wide

VARIANT = CLONE / "examples/variant"


@on_both_targets
def test_a_variant_steers_an_own_algorithm_and_counts_that(target, tmp_path):
    wiresum(
        f"bench reduce --switch {target} --algorithm star,network -b 1M -e 1M -n 2 -w 0",
        *("--algorithms", VARIANT / "star.py", "--program", VARIANT / "steer_all.json"),
        *("--report", tmp_path / "report.json"),
    )
    report = json.loads((tmp_path / "report.json").read_text())
    assert [(row["algorithm"], row["wrong"]) for row in report["results"]] == [
        ("star", 0),
        ("network", 0),
    ]
    assert report["fabric"]["program"] == "steer_all.json"
    assert sum(switch["steered"] for switch in report["switches"]) > 0


def test_jobs_on_the_same_hosts_keep_to_their_shares(tmp_path):
    (tmp_path / "shares.toml").write_text(
        'switch = "embedded"\ntopology = "star:hosts=3"\nallocation = "switchml"\n'
        'slots = 16\njobs = 4\nsize = "1MiB"\ncalls = 1\n[[run]]\n'
    )
    wiresum("experiment", tmp_path / "shares.toml", "--out", tmp_path / "out")
    (run,) = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    (switch,) = run["switches"]
    assert switch["additions"] > 0 and switch["collisions"] < switch["allocations"] / 20
