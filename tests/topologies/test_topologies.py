import dataclasses
import json
import re
from pathlib import Path

import pytest

from wiresum_topologies.graph import Link, Topology
from wiresum_topologies.shapes import parse_topology
from wiresum_topologies.units import InputError, parse_rate, parse_size

GOOD = """\
# Two hosts, café.
hosts = ["a", "b"]
switches = ["s"]
links = [["a", "s"], { between = ["b", "s"], rate = "10 Mbps" }]
"""
CROWD = [f"h{index}" for index in range(65)]


@pytest.mark.parametrize(
    ("text", "hosts", "switches", "links", "pods"),
    [
        ("star", 4, 1, 4, 1),
        ("leaf-spine", 8, 6, 16, 1),
        ("leaf-spine: leaves=32, spines=32, hosts=32", 1024, 64, 2048, 1),
        ("fat-tree:k=4", 16, 20, 48, 4),
        ("ring", 6, 6, 12, 1),
        ("ring:switches=2,hosts=3", 6, 2, 7, 1),
        ("mesh:rows=2,columns=3", 6, 6, 13, 1),
        ("torus:rows=4,columns=4,hosts=2", 32, 16, 64, 1),
        ("dragonfly:groups=5,switches=4", 20, 20, 60, 1),
        ("random-regular:switches=12,degree=4", 12, 12, 36, 1),
        ("topologies/uneven.toml", 6, 5, 12, 1),
        ("topologies/dumbbell.toml", 6, 2, 7, 1),
    ],
)
def test_shapes(text, hosts, switches, links, pods):
    topology = parse_topology(text)
    sizes = len(topology.hosts), len(topology.switches), len(topology.links)
    assert (*sizes, max(topology.pod.values())) == (hosts, switches, links, pods)
    assert len(set(topology.address.values())) == hosts + switches


def test_hosts_are_numbered_leaf_by_leaf_and_uplinks_come_first():
    topology = parse_topology("leaf-spine")
    assert topology.ports["leaf1"] == ["spine0", "spine1", "h2", "h3"]
    assert topology.interface("h2", "leaf1") == "h2-eth0"


def test_each_nic_is_an_end_node_with_a_link_like_the_first(tmp_path):
    (tmp_path / "fabric.toml").write_text(GOOD.replace('["b", "s"]', '["s", "b"]'))
    topology = parse_topology(str(tmp_path / "fabric.toml")).with_nics(2).with_rate(5)
    assert topology.hosts == ("a", "b")
    assert topology.ports["s"] == list(topology.nics) == ["a", "a.1", "b", "b.1"]
    assert [topology.rate(nic, "s") for nic in topology.nics] == [5, 5, 10**7, 10**7]
    assert (topology.interface("b.1", "s"), topology.interface("s", "b.1")) == ("b-eth1", "s-eth3")
    assert len(set(topology.address.values())) == 5
    assert Topology.from_json(json.loads(json.dumps(topology.to_json()))) == topology


def test_further_links_have_numbered_ends():
    topology = parse_topology("tests/topologies/doubled.toml")
    assert topology.nics == ("a", "a.1", "b", "c")
    assert topology.ports["left"] == ["right", "right.1", "a", "b"]
    assert topology.hop("right", "left.1") == ("right.1", "left.1")
    assert topology.interface("left.1", "right.1") == "left-eth1"
    assert (topology.leaf_of("a.1"), topology.interface("a.1", "right")) == ("right", "a-eth1")
    assert [topology.delay("left", end) for end in ("right", "right.1")] == [0, 0.002]
    assert [topology.queue("right", end) for end in ("left", "left.1")] == [580_992, 256 << 10]
    assert topology.with_nics(2).nics_on("right") == ["a.1", "a.3", "c", "c.1"]
    assert Topology.from_json(json.loads(json.dumps(topology.to_json()))) == topology


def test_a_stored_topology_has_one_nic_a_host_unless_it_says_more():
    stored = {"hosts": ["a"], "switches": ["s"], "links": [["a", "s", 5]]}
    assert Topology.from_json(stored).nics == ("a",)


def test_what_is_given_is_stored_and_the_rest_is_derived():
    usual = parse_topology("star:hosts=3")
    assert list(usual.to_json()) == ["hosts", "switches", "links", "nics_per_host"]
    given = dataclasses.replace(
        usual,
        given_addresses={"h1": "192.0.2.1"},
        given_macs={"h0": "02:00:00:00:00:01"},
        given_ports={"leaf0": {"h0": 49, "h2": 0}},
    )
    topology = Topology.from_json(json.loads(json.dumps(given.to_json())))
    assert topology.neighbours["leaf0"] == {49: "h0", 1: "h1", 0: "h2"}
    assert topology.interface("leaf0", "h0") == "leaf0-eth49"
    assert topology.address == usual.address | {"h1": "192.0.2.1"}
    macs = "02:00:00:00:00:01", "02:00:c0:00:02:01", "02:00:0a:00:01:03"
    assert tuple(map(topology.mac, topology.hosts)) == macs


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"given_ports": {"leaf0": {"h0": 5, "h1": 5}}}, "leaf0: ports must differ"),
        ({"given_ports": {"leaf0": {"h0": 64}}}, "be from 0 to 63"),
        ({"given_addresses": {"h0": "10.0.1.2"}}, "h0: the address 10.0.1.2 is used twice"),
    ],
)
def test_what_is_given_must_not_clash(given, words):
    with pytest.raises(InputError, match=words):
        dataclasses.replace(parse_topology("star"), **given)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("star:host=4", "unknown key 'host'; did you mean 'hosts'?"),
        ("star:k=4", "unknown key 'k'; the keys are hosts"),
        ("star:hosts=0", "hosts: '0' is not a whole number"),
        ("star:hosts=2,hosts=3", "hosts: given twice"),
        ("leaf-spine:hosts=63", "hosts and spines: a switch would have 65 ports"),
        ("leaf-spine:leaves=64,hosts=17", "hosts: there are 1088"),
        ("fat-tree:k=3", "k: must be even"),
        ("torus:rows=999999,columns=999999", "there would be 999998000001 switches"),
        ("dragonfly:groups=500,switches=2", "groups and switches: a switch would have 252"),
        ("random-regular:switches=7", "degree: must be from 3 to switches - 1, and even"),
    ],
)
def test_wrong_shapes(text, words):
    with pytest.raises(InputError, match=re.escape(f"{text}: {words}")):
        parse_topology(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_from_any_editor(tmp_path, encoding, newline):
    path = tmp_path / "fabric.toml"
    path.write_bytes(GOOD.replace("\n", newline).replace("s = ", "s\xa0= ").encode(encoding))
    assert parse_topology(str(path)).with_rate(5).links == (
        Link("a", "s", 5),
        Link("b", "s", 10**7),
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD + "colour = 1", "unknown key 'colour'"),
        (GOOD + "version = '1'", "version: must be a number without quotes"),
        (GOOD + "version = 2", "version: 2 is unknown"),
        (GOOD.replace("rate", "speed"), "links, item 2: unknown key 'speed'"),
        (GOOD.replace("10 Mbps", "ten"), "links, item 2: rate: 'ten' is not a rate"),
        (GOOD.replace('"b"]', '"b", "c"]'), "hosts: c is unreachable"),
        (GOOD.replace('["s"]', '["s", "t"]'), "switches: t is unreachable"),
        (GOOD.replace('["a", "s"]', '["a", "x"]'), "links: 'x' is in neither"),
        (GOOD.replace('["a", "s"]', '["a", "b"]'), "links: a-b must join a switch"),
        (GOOD.replace('["a", "s"]', '["a", "s"], ["s", "s"]'), "links: s-s must join a switch"),
        (GOOD.replace('["a", "s"]', '["a", "s"], ["a.1", "s"]'), "links: 'a.1' is no name"),
        (GOOD.replace("}", ", delay = 5 }"), "links, item 2: delay: '5' is not a time"),
        (GOOD.replace("}", ', delay = "2s" }'), "links, item 2: delay: '2s' must be at most 1s"),
        (GOOD.replace("}", ", queue = 64 }"), "links, item 2: queue: its bytes: 64 must be from"),
        (GOOD.replace('["a", "s"]', '["a"]'), "links, item 1: between: must name two"),
        (GOOD.replace('"a"', '"a; ls"'), "hosts: 'a; ls' cannot be a name"),
        (GOOD.replace('["s"]', '["s", "a"]'), "hosts: the name a is used twice"),
        (GOOD.replace('["s"]', "3"), "switches: must be a list of names"),
        (GOOD.replace('switches = ["s"]', ""), "the key 'switches' is missing"),
        ("hosts = [", "not valid TOML"),
        (
            f"hosts = {CROWD}\nswitches = ['s']\nlinks = {[[host, 's'] for host in CROWD]}",
            "links: switch s has 65 ports",
        ),
    ],
)
def test_wrong_files_are_named_with_the_key(tmp_path, text, words):
    path = tmp_path / "fabric.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=re.escape(f"{path}: {words}")):
        parse_topology(str(path))


def test_the_documented_file_is_valid(tmp_path):
    example = re.search(r"```toml\n(.*?)```", Path("docs/topologies.md").read_text(), re.DOTALL)
    (tmp_path / "example.toml").write_text(example[1])
    assert parse_topology(str(tmp_path / "example.toml")).hosts


@pytest.mark.parametrize(
    "text",
    ["100Mbit", "100 Mbps", "0.1gbit", " 100000 kbit/s", "100Mb/s", "100M", "0.1 G", "1e8bit"],
)
def test_rates(text):
    assert parse_rate(text) == 100_000_000


@pytest.mark.parametrize(
    "text", ["100", "1e8", "12MB", "801G", "12MB/s", "12MBps", "0Mbit", "-1Mbit", "1,5Gbit"]
)
def test_unclear_rates_are_refused(text):
    with pytest.raises(InputError):
        parse_rate(text)


def test_sizes():
    sizes = [parse_size(text) for text in ("8", "8B", "64K", "16MiB", "1.5 kib", "2MB")]
    assert sizes == [8, 8, 65536, 16 << 20, 1536, 2_000_000]
    assert {parse_size(text) for text in ("1e6", "1E+06", "0.1e7", "1000000.0")} == {10**6}


@pytest.mark.parametrize("text", ["1.024", "1.000", "4.096 B", "0.5", "1e-3"])
def test_a_size_is_whole_bytes(text):
    with pytest.raises(InputError, match="not a whole number of bytes"):
        parse_size(text)
