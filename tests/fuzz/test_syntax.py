"""Whatever a user types is understood, or refused with a message."""

import contextlib
import json
import math
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis.strategies import data

from tests.fuzz.edits import edited_text
from wiresum_controller.routes import Policy, plan
from wiresum_lab.model.faults import parse_fault
from wiresum_lab.model.flows import parse_flows
from wiresum_lab.model.matrices import read_counts
from wiresum_lab.model.scenarios import read_scenario
from wiresum_topologies.shapes import parse_topology
from wiresum_topologies.units import InputError, parse_duration, parse_rate, parse_share, parse_size

FABRIC = parse_topology("leaf-spine").with_nics(2).with_rate(10**8)
WORKERS = FABRIC.hosts[:4]
SWEEP = """size = 1e6
[sweep]
algorithm = ["network", "ring"]
fault = [[], "down:h1@1s"]
seed = [1, 2]
"""
FAULTS = [
    "loss:all:1%",
    "corrupt:leaf0-to-spine0:0.1%@1s",
    "delay:leaf0-spine1:5ms@0.5s..1min",
    "rate:h0.1:10Mbit",
    "down:h3@2s..4s",
    "kill:controller@2s",
    "restart:leaf1@200us",
    "stop-clock:leaf0@0",
    "pause:h3@2s..3s",
]


def texts_of(pattern):
    return [path.read_text() for path in sorted(Path().glob(pattern))]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(text, name="typed.toml"):
        (folder / name).write_bytes(text.encode(errors="surrogateescape"))
        return folder / name

    folder = tmp_path_factory.mktemp("typed")
    return save


def assert_routable(text):
    with contextlib.suppress(InputError):
        topology = parse_topology(text).with_rate(10**8)
        assert len(set(topology.address.values())) == len(topology.graph)
        if len(topology.links) < 50:
            assert plan(topology, Policy()).keys() == set(topology.switches)


@given(
    edited_text("star:hosts=4", "leaf-spine:leaves=4,spines=2,hosts=2", "fat-tree:k=2", "uneven")
)
@example("9" * 300)
@example("9" * 300 + ".toml")
def test_shapes(text):
    assert_routable(text)


@given(text=edited_text(*texts_of("topologies/*.toml")))
def test_topology_files(saved, text):
    assert_routable(str(saved(text)))


@pytest.mark.wide
@pytest.mark.parametrize("name", ["p4app.json", "zoo.gml"])
@given(data=data())
def test_other_tools_files(saved, name, data):
    text = data.draw(edited_text(*texts_of(f"tests/topologies/{name}")))
    assert_routable(str(saved(text, name)))


@given(text=edited_text(*texts_of("experiments/t*.toml"), SWEEP))
def test_scenario_files(saved, text):
    with contextlib.suppress(InputError):
        assert all(run.size >= 4 and run.calls for run in read_scenario(saved(text)).runs)


@given(
    text=edited_text(
        "1,2\n3,4\n",
        ",0,1\n0,,2.000\n1,0.000,",
        "sep=;\na;b\n1;2\n3;4",
        "# sent\n1e3;0\n7;8.0",
        '1\t"2"\r\n3\t4\r\n',
    )
)
def test_traffic_files(saved, text):
    with contextlib.suppress(InputError):
        counts = read_counts(saved(text, "typed.csv"), 2)
        assert counts.shape == (2, 2)
        assert counts.min() >= 0


@given(edited_text(*FAULTS))
def test_faults(text):
    with contextlib.suppress(InputError):
        fault = parse_fault(text, FABRIC, WORKERS)
        assert 0 <= fault.start < fault.end
        assert 0 <= fault.value < math.inf
        assert all(FABRIC.graph.has_edge(*hop) for hop in fault.hops)


@given(edited_text("h5-h1:100Mbit:via=spine0", "h0-h7:tcp", "uniform:50Mbit"))
def test_flows(text):
    with contextlib.suppress(InputError):
        for flow in parse_flows(text, FABRIC, WORKERS):
            assert flow.source not in flow.destinations
            assert flow.rate is None or flow.rate > 0


@given(
    edited_text(
        "100Mbit", "0.1 gbps", "64KiB", "2.5 MB", "1e6", "1G", "5ms", "300ns", "1min", "0.5%"
    )
)
def test_units(text):
    for parse in (parse_rate, parse_size, parse_duration, parse_share):
        with contextlib.suppress(InputError):
            assert 0 <= parse(text) < math.inf


def test_a_name_with_thousands_of_digits(tmp_path):
    topology = {"hosts": {"h1": {}, "9" * 5000: {}}, "switches": {"s1": {}}, "links": []}
    (file := tmp_path / "p4app.json").write_text(json.dumps({"topology": topology}))
    with pytest.raises(InputError):
        parse_topology(str(file))
