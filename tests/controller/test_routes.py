import dataclasses
import ipaddress

import pytest

from wiresum_controller.program import CPU_PORT, changes, entry_of, replication
from wiresum_controller.routes import Policy, plan
from wiresum_controller.timing import Timing
from wiresum_topologies.shapes import parse_topology

SHAPES = ["star", "leaf-spine", "fat-tree", "topologies/uneven.toml", "topologies/dumbbell.toml"]


class Routes:
    def __init__(self, shape, dead=(), **given):
        self.topology = dataclasses.replace(parse_topology(shape).with_rate(10**8), **given)
        self.entries = plan(self.topology, Policy(), dead)

    def at(self, switch, node):
        match = {"destination": int(ipaddress.IPv4Address(self.topology.address[node]))}
        (route,) = (entry.parameters for entry in self.entries[switch] if entry.match == match)
        return route

    def path(self, source, target):
        path = [self.topology.leaf_of(source)]
        while path[-1] != target and len(path) < 10:
            path.append(self.topology.neighbours[path[-1]][self.at(path[-1], target)["port"]])
        return path


@pytest.mark.parametrize("shape", SHAPES)
def test_every_host_reaches_every_node(shape):
    routes = Routes(shape)
    for source in routes.topology.hosts:
        for target in routes.topology.graph:
            assert routes.path(source, target)[-1] == target


def test_contributions_meet_and_leaders_share_the_cores():
    routes = Routes("fat-tree")
    roots = []
    for leader in routes.topology.hosts:
        paths = (routes.path(source, leader) for source in routes.topology.hosts)
        (root,) = {node for path in paths for node in path if node.startswith("core")}
        roots.append(root)
    assert sorted(roots) == [f"core{index // 4}" for index in range(16)]


def test_each_switch_on_the_way_expects_what_can_reach_it():
    routes = Routes("fat-tree")
    stages = [routes.at(switch, "h15")["stage"] for switch in routes.path("h0", "h15")[:-1]]
    assert stages == [0, 1, 2, 3, 4]


def test_a_dead_link_is_avoided_also_by_leaves_that_cannot_see_it():
    routes = Routes("leaf-spine", dead=[("leaf0", "spine0")])
    assert routes.at("leaf3", "h0")["candidates"] == 0b10
    assert routes.at("leaf0", "h6")["candidates"] == 0b10
    assert routes.at("leaf3", "h2")["candidates"] == 0b11


def test_a_verdict_that_leaves_no_way_keeps_the_usual_route():
    routes = Routes("leaf-spine", dead=[("leaf0", "spine0"), ("leaf0", "spine1")])
    assert routes.path("h0", "h7") == Routes("leaf-spine").path("h0", "h7")


def test_given_ports_and_addresses_change_the_entries_and_not_the_paths():
    usual = Routes("leaf-spine")
    routes = Routes(
        "leaf-spine",
        given_addresses={"h0": "192.0.2.1", "leaf0": "192.0.2.254"},
        given_macs={"h0": "02:00:00:00:00:01"},
        given_ports={"leaf0": {"spine0": 50, "spine1": 49, "h0": 7}},
    )
    for source in usual.topology.hosts:
        for target in usual.topology.graph:
            assert routes.path(source, target) == usual.path(source, target)
    assert routes.at("leaf0", "h7")["candidates"] == 1 << 49 | 1 << 50
    entries = {(e.table, *e.match.values()): e.parameters for e in routes.entries["leaf0"]}
    assert entries["routes", 0xC0000201]["port"] == 7
    assert entries["neighbours", 7]["mac"] == 0x020000000001
    assert entries[("settings",)]["address"] == 0xC00002FE
    groups, _ = replication(routes.topology, "leaf0")
    assert list(groups.values()) == [[50, 49, 7, 0], [50, 49, CPU_PORT], list(range(64))]


def test_changes_are_only_the_entries_that_differ():
    before = Routes("leaf-spine").entries["leaf3"]
    after = Routes("leaf-spine", dead=[("leaf0", "spine0")]).entries["leaf3"]
    assert list(changes(before, before)) == []
    changed = [entry_of(update.entity.table_entry) for update in changes(before, after)]
    assert changed == [entry for entry in after if entry not in before]
    assert len(changed) == 3  # to leaf0 and its two hosts


def test_one_slow_host_does_not_set_everyones_times():
    usual = parse_topology("star:hosts=3")
    slow = dataclasses.replace(usual, links=(usual.links[0]._replace(rate=10**6), *usual.links[1:]))
    assert Timing.of(slow.with_rate(10**7)) == Timing.of(usual.with_rate(10**7))
    assert Timing.of(usual.with_rate(10**7)).block == pytest.approx(0.0065536)
