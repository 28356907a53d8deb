"""Topologies in other tools' formats, and the names that people give their machines."""

import re
from pathlib import Path

import networkx as nx
import pytest

from wiresum_lab.model.options import parse_options
from wiresum_topologies.foreign.drafts import remark
from wiresum_topologies.graph import Link, Topology
from wiresum_topologies.shapes import parse_topology
from wiresum_topologies.units import InputError, parse_pair

HERE = Path(__file__).parent
TUTORIAL, ZOO = ((HERE / name).read_text("utf-8") for name in ("tutorial.json", "zoo.gml"))
RACK = """
from mininet.topo import Topo

class Rack(Topo):
    def build(self, hosts=2, bw=None):
        print("building")
        switch = self.addSwitch("tor-1")
        for number in range(hosts):
            self.addLink(self.addHost(f"h{number}"), switch, bw=bw, delay="5ms")

if __name__ == "__main__":
    raise SystemExit("the main part ran")
"""
ROUTED = RACK.replace(
    "        for number",
    """        self.addLink(self.addHost("far"), self.addSwitch("s9"))
        self.addLink(self.addHost("h0"), "s9")
        for number""",
)


@pytest.fixture
def read(tmp_path):
    def parse(name, text):
        (tmp_path / name.partition(":")[0]).write_text(text, "utf-8")
        return parse_topology(str(tmp_path / name))

    return parse


def test_a_file_of_the_p4_tutorials():
    assert parse_topology(str(HERE / "tutorial.json")) == Topology(
        ("h1", "h2"),
        ("s1", "s2"),
        (Link("h1", "s1"), Link("s1", "s2", 500_000), Link("s2", "h2", delay=0.003)),
    )


def test_a_file_of_p4_utils():
    topology = parse_topology(str(HERE / "p4app.json"))
    assert topology.hosts == ("gpu_node01", "gpu_node02", "node-3")
    assert topology.links[2:] == (
        Link("node-3", "top-of-rack-2", 10**7),
        Link("leaf-1", "top-of-rack-2", 4 * 10**7, 0.002, 100 * 9014),
    )


@pytest.mark.parametrize("suffix", ["gml", "graphml"])
def test_a_map_of_the_zoo_gets_hosts_and_names(read, caplog, suffix):
    remark.cache_clear()
    graph = nx.parse_gml(ZOO.replace("Network", "multigraph 1 Network"), label=None)
    text = ZOO if suffix == "gml" else "\n".join(nx.generate_graphml(graph))
    topology = read(f"map.{suffix}:hosts=2", text)
    assert topology.switches == ("Sao_Paulo", "None", "None_2", "s3_Rivers_East")
    assert topology.nics_on("None") == ["h2", "h3"]
    assert topology.links[8:] == (
        Link("Sao_Paulo", "None", 2_500_000_000),
        Link("Sao_Paulo.1", "None.1"),
        Link("None", "None_2"),
        Link("None_2", "s3_Rivers_East"),
    )
    assert "left out, since no links join them to the rest: Island" in caplog.text


def test_a_graph_with_its_own_hosts_and_both_directions_of_a_link():
    topology = parse_topology(str(HERE / "racks.graphml"))
    assert topology.nics == ("n2", "n10")
    assert [topology.rate(nic, "tor") for nic in topology.nics] == [0, 25 * 10**6]


@pytest.mark.parametrize(
    ("choice", "more", "hosts", "rate"),
    [
        ("", "", 2, 0),
        (":12,bw=0.5", "", 12, 500_000),
        ("", "topos = {'five': lambda: Rack(5)}", 5, 0),
        (":big-one,bw=10", "topos = {'a': Rack, 'big-one': lambda bw: Rack(3, bw)}", 3, 10**7),
    ],
)
def test_a_mininet_class(read, capsys, choice, more, hosts, rate):
    topology = read(f"rack.py{choice}", RACK + more)
    assert topology.hosts == tuple(f"h{number}" for number in range(hosts))
    assert (topology.rate("h1", "tor-1"), topology.delay("h1", "tor-1")) == (rate, 0.005)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("loss=2", "add --fault loss:h0-tor-1:2%"),
        ("jitter='1ms'", "jitter is not taken"),
        ("params1={'bw': 5}", "params1 is not taken"),
        ("bandwidth=5", "give it as bw"),
    ],
)
def test_a_links_option_is_not_dropped_in_silence(read, caplog, option, words):
    remark.cache_clear()
    read("lossy.py", RACK.replace("bw=bw", option))
    assert words in caplog.text


def test_a_bare_delay_in_a_mininet_class_is_in_microseconds(read):
    assert read("rack.py", RACK.replace('"5ms"', "1000")).delay("h0", "tor-1") == 0.001


def test_a_mininet_file_may_have_a_dataclass(read):
    knobs = "import dataclasses\n@dataclasses.dataclass\nclass Knobs:\n    hosts: 'int' = 2\n"
    assert read("rack.py", knobs + RACK).hosts == ("h0", "h1")


def test_a_number_in_gml_may_have_an_exponent_and_no_point(read):
    nodes = 'node [ id 0 label "a 1e3" ] node [ id 1 label "b" ]'
    edge = "edge [ source 0 target 1 LinkSpeedRaw 1e+09 delay 5e-1 bw2e3 7 ]"
    assert read("a.gml", f"graph [ {nodes} {edge} ]").links[-1] == Link("a_1e3", "b", 10**9, 5e-4)


@pytest.mark.parametrize(
    ("file", "ends", "about", "hosts"),
    [
        ("a.graphml", ("h10", "h2"), {}, ("h2", "h10")),
        ("a.graphml.xml", ("x", "y"), {"type": "Server"}, ("x", "y")),
        ("a.graphml:hosts=1", ("h10", "h2"), {}, ("h0", "h1", "h2")),
    ],
)
def test_hosts_of_a_graph_are_known_by_their_type_or_name(read, file, ends, about, hosts):
    graph = nx.Graph((end, "tor") for end in ends)
    graph.add_nodes_from(ends, **about)
    assert read(file, "\n".join(nx.generate_graphml(graph))).hosts == hosts


def test_the_earlier_tutorials_and_routers_of_p4_utils(read):
    earlier = read("a.json", f'{{"targets": {{"multiswitch": {TUTORIAL}}}}}')
    assert earlier == read("b.json", TUTORIAL)
    nodes = '"hosts": ["h1"], "switches": ["s1"], "routers": {"r1": {}}'
    routed = read("c.json", f'{{{nodes}, "links": [["h1", "s1"], ["s1", "r1"]]}}')
    assert routed.switches == ("s1", "r1")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.json", "{,}", "not valid JSON"),
        ("a.json", "[]", "the key 'hosts' is missing"),
        ("a.json", TUTORIAL.replace('"h2": {', '"h1": {'), "the key 'h1' is there twice"),
        ("a.json", TUTORIAL.replace("s2-p1", "s9-p1"), "'s9' is in neither hosts nor switches"),
        ("a.json", TUTORIAL.replace('"h1", "s1-p1"', '"h1"'), "links, item 1: must name two"),
        ("a.json", TUTORIAL.replace("0.5", '"fast"'), "the link s1-s2: rate: 'fast' is not a"),
        ("a.json:k=4", TUTORIAL, "takes no parameters"),
        ("a.gml", ZOO[:-4], "not valid GML"),
        ("a.gml:host=2", ZOO, "did you mean 'hosts'"),
        ("a.gml:hosts=999999999", ZOO, "must be from 1 to 64"),
        ("a.gml", ZOO.replace("2500000000.0", "64000.0"), "rate: '64000bit' must be from"),
        ("a.py", ROUTED, "h0 is a host, and hosts do not forward"),
        ("a.graphml", "<graphml>", "not valid GRAPHML"),
        ("a.py", "x = 1", "neither a subclass of Mininet's Topo"),
        ("a.py", RACK.replace("range(hosts)", "range(host)"), "line 8: NameError"),
        ("a.py", RACK + "class Other(Rack): pass", "add a colon and one of Rack, Other"),
        ("a.py:Rock", RACK, "'Rock' is not one of Rack"),
        ("a.py", "from mininet.net import Mininet\nMininet(build=False)", "starts Mininet itself"),
    ],
)
def test_wrong_files_are_named_with_the_cause(read, monkeypatch, name, text, words):
    monkeypatch.setattr("mininet.net.Mininet.inited", True)  # so that it would touch no sysctl
    with pytest.raises(InputError, match=f"{name.partition(':')[0]}: .*{re.escape(words)}"):
        read(name, text)


def test_hyphens_and_long_names_in_workers_faults_and_flows():
    options = parse_options(
        str(HERE / "p4app.json"),
        workers="gpu_node02-node-3",
        fault=["down:node-3-top-of-rack-2", "loss:leaf-1-to-top-of-rack-2:1%", "kill:leaf-1@1s"],
        background=["node-3-gpu_node01:1M:via=leaf-1"],
    )
    assert options.workers == ("gpu_node02", "node-3")
    assert [fault.hops for fault in options.faults] == [
        (("node-3", "top-of-rack-2"), ("top-of-rack-2", "node-3")),
        (("leaf-1", "top-of-rack-2"),),
        (),
    ]
    (flow,) = options.background
    assert (flow.source, flow.destinations, flow.via) == ("node-3", ("gpu_node01",), "leaf-1")


def test_interfaces_of_long_names_are_short_and_differ():
    hosts = ("gpu_0", "gpu_node01", "gpu_node02", "x" * 40)
    topology = Topology(hosts, ("leaf-1",), tuple(Link(host, "leaf-1") for host in hosts))
    interfaces = [topology.interface(host, "leaf-1") for host in hosts]
    assert interfaces == ["gpu_0-eth0", "gpu_1-eth0", "gpu_2-eth0", "xxxx_3-eth0"]


def test_names_that_could_be_read_in_two_ways_are_refused():
    with pytest.raises(InputError, match="a-s could mean the node a-s, or the link between a and"):
        Topology(("a", "a-s"), ("s",), (Link("a", "s"), Link("a-s", "s")))
    with pytest.raises(InputError, match="could be a to b-c or a-b to c"):
        parse_pair("a-b-c", ["a", "a-b", "b-c", "c"])
