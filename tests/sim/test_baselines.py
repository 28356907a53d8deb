"""The baselines, and a user's own program and algorithm, in the simulator."""

import pytest

from tests.commands import wiresum
from tests.pages import CLONE
from tests.sim.test_simulator import counted, pytestmark, share, sim  # noqa: F401, for its skip

VARIANT = CLONE / "examples/variant"


def uplink_loads(report):
    links = [link for link in report["links"] if link["from"] == "leaf1" and "spine" in link["to"]]
    return [link["bits_per_second"] / report["goodput_bits_per_second"] for link in links]


@pytest.mark.parametrize("routing", ["ecmp", "spray", "flowlet"])
def test_contributions_still_meet_in_the_spines(routing):
    report = sim(routing=routing)
    assert share(report) > 0.85 and counted(report, "detours") == 0


def test_spraying_spreads_one_tcp_flow_and_ecmp_does_not():
    flow = {"workers": "h2,h4", "collective": "broadcast", "algorithm": "ring"}
    assert min(uplink_loads(sim(routing="spray", **flow))) > 0.4
    assert min(uplink_loads(sim(routing="ecmp", **flow))) < 0.1


def test_as_in_switchml_jobs_never_collide_and_each_has_one_tree():
    tenants = {"jobs": 4, "slots": 32, "size": "1MiB"}
    assert counted(sim(**tenants), "collisions") > 0
    fixed = sim(allocation="switchml", **tenants)
    assert counted(fixed, "collisions") == 0 and share(fixed) > 0.8
    alone = sim(allocation="switchml", slots=32, shares=16)
    assert alone["most_slots_in_use"] <= 2 and min(uplink_loads(alone)) < 0.01


def test_as_in_atp_what_finds_no_slot_goes_to_one_server():
    report = sim(allocation="atp", slots=2, size="512KiB")
    into = {link["to"]: link["bits_per_second"] for link in report["links"]}
    assert counted(report, "collisions") > 0
    assert all(into["h0"] > 1.5 * into[f"h{host}"] for host in range(1, 8))
    assert share(sim(allocation="atp")) > 0.85


@pytest.mark.parametrize(("flush_timeout", "least"), [(None, 0.3), ("8us", 0.01)])
def test_one_leader_under_congestion_is_not_swamped_by_repairs(flush_timeout, least):
    """The short timeout leaves so many stragglers that the leader's link overflows."""
    fabric = {"topology": "leaf-spine:leaves=8,spines=8,hosts=8", "link_rate": "100G", "seed": 1}
    traffic = {"workers": "50%", "background": ["uniform:tcp"], "flush_timeout": flush_timeout}
    assert share(sim("1MiB", allocation="atp", **fabric, **traffic), 100e9) > least


@pytest.mark.wide
def test_an_own_algorithm_runs_on_an_own_program():
    flags = "--collective reduce --algorithm star --size 1MiB --algorithms"
    done = wiresum(f"sim {flags}", VARIANT / "star.py", "--program", VARIANT / "steer_all.json")
    assert "by star" in done.stdout and "right on every rank" in done.stdout
