"""A fabric's faults and events, and its ranks' repairs, on one timeline."""

import json
import os

import pytest

from tests.commands import wiresum, worker


@pytest.mark.wide
def test_faults_events_and_repairs_lie_on_one_clock(tmp_path):
    faults = "--fault loss:h0:5%@1s --fault kill:spine0@3s"
    done = wiresum(
        f"run --switch embedded --topology leaf-spine:leaves=2,spines=2 --workers h0,h2 {faults}",
        *worker("sum_until", "switch-down:spine0"),
        env={**os.environ, "WIRESUM_TRACE": str(tmp_path), "WIRESUM_LOG": "info"},
    )
    assert "rank 0 of 2: has found switches that sum" in done.stderr
    assert 'as "network"' in done.stderr
    wiresum("trace", tmp_path)
    events = json.loads((tmp_path / "timeline.json").read_text())

    def times_of(name):
        return [event["ts"] for event in events if event["name"] == name]

    (killed,), noticed = times_of("kill:spine0@3s"), max(times_of("switch-down spine0"))
    (lossy,) = times_of("loss:h0:5%@1s")
    ends = [event["ts"] + event["dur"] for event in events if event["name"] == "allreduce"]
    assert max(lossy, killed) < noticed
    assert lossy < max(times_of("repair")) <= max(ends)
    assert abs(max(ends) - noticed) < 60e6
    assert times_of("closing round")
    assert len({event["pid"] for event in events}) == 3
