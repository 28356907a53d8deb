import pytest

from tests.commands import wiresum
from wiresum_controller.inventory import Server, read_inventory, to_toml
from wiresum_controller.routes import Policy, plan
from wiresum_topologies.shapes import parse_topology
from wiresum_topologies.units import InputError

# Version 1, which every later release must read.
INVENTORY = """version = 1
links = [["tor:49", "spine-1:1"], { between = ["tor2:7", "spine-1:2"], rate = "40Gbit" }]

[switches.tor]
p4runtime = "unix:tor.sock"
address = "192.0.2.254"

[switches]
tor2 = { p4runtime = "tor2:9559", device_id = 3, address = "192.0.2.253" }
spine-1 = { p4runtime = "unix:/run/spine.sock", address = "192.0.3.1" }

[hosts]
a = { address = "192.0.2.1", mac = "02:00:00:00:00:01", port = "tor:1", rate = "10Gbit" }
gpu_node01 = { address = "192.0.2.2/24", mac = "0A-1B-2C-3D-4E-5F", port = "tor2:0" }
"""


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "site.toml").write_text(text)
        return read_inventory(tmp_path / "site.toml")

    return from_text


def test_everything_comes_from_the_file(read, tmp_path):
    inventory = read(INVENTORY)
    assert inventory.servers == {
        "tor": Server(f"unix:{tmp_path}/tor.sock"),
        "tor2": Server("tor2:9559", 3),
        "spine-1": Server("unix:/run/spine.sock"),
    }
    entries = plan(inventory.topology, inventory.policy)["tor2"]
    routes = {e.match["destination"]: e.parameters["port"] for e in entries if e.table == "routes"}
    assert routes == {0xC0000201: 7, 0xC0000202: 0, 0xC00002FE: 7, 0xC0000301: 7}
    links = {e.match["port"]: e.parameters for e in entries if e.table == "neighbours"}
    assert (links[0]["mac"], links[7]["nanos_per_mib"]) == (0x0A1B2C3D4E5F, 209_715)
    assert entries[-1].parameters["id"] == 0x02FD


@pytest.mark.parametrize(
    ("right", "wrong", "told"),
    [
        ("version = 1", "version = 2", "version: 2 is unknown"),
        ('"tor:49"', '"tor:64"', "links, item 1: 'tor:64': ports go from 0 to 63"),
        ('"tor:49"', '"tor"', "links, item 1: 'tor' must be a switch and its port"),
        ('"tor:49"', '"top:49"', "links, item 1: 'top' is not one of tor, tor2, spine-1"),
        ('"tor:49"', '"tor:1"', "links, item 1: tor:1 is given to a already"),
        ('"tor2:7"', '"spine-1:7"', "links, item 2: a link joins two switches, and both ends"),
        ("version = 1", 'lateness = "0s"', "lateness: it must be above 0 unless every link has a"),
        ('["tor:49", "spine-1:1"], ', "", "hosts: a is unreachable"),
        ('"unix:tor.sock"', '"tor.sock"', "switches.tor.p4runtime: 'tor.sock' is neither"),
        ('"unix:tor.sock"', '"unix:/run/spine.sock"', "switches.spine-1.p4runtime: device 0 at"),
        ("device_id = 3", 'device_id = "3"', "switches.tor2.device_id: '3' must be a whole"),
        ("device_id", "device", "switches.tor2: unknown key 'device'"),
        ('"192.0.3.1"', '"192.1.3.1"', "switches.spine-1.address: it must begin with the same"),
        ('"192.0.2.1"', '"192.0.2.254"', "hosts.a.address: 192.0.2.254 is given to tor already"),
        ('"192.0.2.1"', '"192.0.2"', "hosts.a.address: '192.0.2' is no IPv4 address"),
        ('"02:00:00:00:00:01"', '"02:00:00:00:01"', "hosts.a.mac: '02:00:00:00:01' is no MAC"),
        ('mac = "02:00:00:00:00:01", ', "", "hosts.a: the key 'mac' is missing"),
        ('"tor:1"', "1", "hosts.a.port: 1 must be in quotes"),
        ('"10Gbit"', '"10GB/s"', "hosts.a.rate: '10GB/s' is not a rate"),
        ("gpu_node01", "tor", "hosts.tor: a switch has that name"),
        ("version = 1", 'tls = { cert = "c", key = "k", ca = "a" }', "tls: "),
        ("version = 1", "slots = 0", "slots: 0 must be from 1"),
        ("version = 1", 'pins = [["a", "b"]]', "pins: ['a', 'b'] must be a host and a switch"),
    ],
)
def test_a_slip_is_told_with_its_file_and_key(read, right, wrong, told):
    with pytest.raises(InputError) as error:
        read(INVENTORY.replace(right, wrong))
    assert f"site.toml: {told}" in str(error.value)


def test_the_command_refuses_before_it_starts(tmp_path):
    told = wiresum("controller", tmp_path / "none.toml", status=2).stderr
    assert "none.toml: No such file" in told


@pytest.mark.parametrize("shape", ["star", "fat-tree:k=4", "topologies/uneven.toml"])
def test_the_emulators_inventory_gives_the_entries_of_its_topology(read, shape):
    topology = parse_topology(shape).with_nics(2).with_rate(123_456_789)
    policy = Policy(7, 2, 0.0125, [[topology.hosts[1], topology.switches[-1]]])
    inventory = read(to_toml(topology, policy, {s: f"unix:/{s}" for s in topology.switches}))
    assert plan(inventory.topology, inventory.policy) == plan(topology, policy)


def test_two_cables_between_two_switches_are_both_used(read):
    inventory = read(INVENTORY.replace('["tor:49"', '["spine-1:9", "tor:50"], ["tor:49"'))
    routes = (e for e in plan(inventory.topology, inventory.policy)["tor"] if e.table == "routes")
    assert 1 << 49 | 1 << 50 in {route.parameters["candidates"] for route in routes}


@pytest.mark.parametrize(("ports", "advises"), [((49, 50), True), ((50, 49), False)])
def test_leaves_advise_each_other_only_where_they_number_their_uplinks_alike(read, ports, advises):
    links = f'["tor:50", "s2:1"], ["tor2:{ports[1]}", "s2:2"], ["tor:49"'
    text = INVENTORY.replace('["tor:49"', links).replace("tor2:7", f"tor2:{ports[0]}")
    text = text.replace("[hosts]", 's2 = { p4runtime = "s2:1", address = "192.0.3.2" }\n[hosts]')
    inventory = read(text)
    (host,) = (e for e in plan(inventory.topology, inventory.policy)["tor"] if e.table == "hosts")
    assert host.parameters["live_uplinks"] == advises * (3 << 49)
