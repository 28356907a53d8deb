"""A topology in Mininet: namespaces, veth pairs, addresses, and links that the kernel shapes.

It must run inside namespaces of its own, whose end is what takes everything down again.
"""

import json
import os
import shlex
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from wiresum._planning.windows import batch_bytes
from wiresum_topologies.graph import GATEWAY, QUEUE_BYTES, ROUTER_MAC, Link, Topology, owner

from .. import LabError

_ETHERNET_BYTES = 14
_HOSTS = "10.0.0.0/8"
_FIRST_TABLE = 100  # of the routing tables, one for each NIC

# The node that holds the inner ends of spliced links. No topology's names begin like this.
CABLES = "_cables"

# Cables, captures and BMv2 need frames as a wire carries them: one at a time, and checksummed.
# Scatter-gather stays on, or the kernel would copy each long frame once more to make it contiguous.
_OFFLOADS_OFF = "rx off tx off tso off gso off gro off"
_OFFLOADS_ON = "rx on tx on sg on tso on gso on"

# With IPv6, every interface would greet its neighbours, and the switches would count that.
NO_IPV6 = "f=/proc/sys/net/ipv6/conf; [ ! -d $f ] || echo 1 | tee $f/{all,default}/disable_ipv6"

# The variable that tells the fabric's own commands in a host from the user's programs.
OWN_MARK = "_WIRESUM_OWN"


def shell(script: Iterable[str], node: Any = None) -> str:
    """Runs commands in a Mininet host, or else beside the switches. Returns their output."""
    enter = [] if node is None else ["mnexec", "-a", str(node.pid)]
    text = "\n".join(script)
    result = subprocess.run(
        [*enter, "bash", "-e"],
        input=text,
        capture_output=True,
        text=True,
        check=False,
        env={**os.environ, OWN_MARK: "1"},
        start_new_session=True,  # Ctrl-C at the prompt must not leave a fault half struck
    )
    if result.returncode != 0:
        raise LabError(f"cannot set up the fabric: {result.stderr.strip()}")
    return result.stdout


def batch(tool: str, commands: Iterable[str]) -> str:
    """A piece of script that has one process of ip or tc run many commands."""
    return "\n".join([f"{tool} -batch - <<'END'", *commands, "END"])


def queues(node: Any = None) -> dict[str, dict[str, Any]]:
    """For each interface of a Mininet host, or else of the switches: tc's figures for its queue."""
    listed = json.loads(shell(["tc -s -j qdisc show"], node))
    return {queue["dev"]: queue for queue in listed if queue["kind"] != "clsact"}


def add_cable(near: str, far: str) -> None:
    """A veth pair beside the switches that is no link of the topology: unshaped, and jumbo."""
    pair = f"ip link add name {near} mtu 9000 type veth peer name {far} mtu 9000"
    shell([pair, f"ip link set dev {near} up", f"ip link set dev {far} up"])


def shaping(interface: str, rate: int, mtu: int, queue: int = QUEUE_BYTES) -> str:
    """The command that limits what an interface sends, or with a rate of zero lifts the limit."""
    if not rate:
        return f"tc qdisc replace dev {shlex.quote(interface)} root noqueue"
    # The bucket holds two frames or two batches, and so makes up for a timer that fires late.
    burst = max(2 * (mtu + _ETHERNET_BYTES), rate // 8000)
    if passes_batches(rate, mtu):
        burst = max(burst, 2 * batch_bytes(rate))
    bucket = f"tbf rate {rate}bit burst {burst} limit {queue}"
    return f"tc qdisc replace dev {shlex.quote(interface)} root {bucket}"


def counting(interface: str) -> str:
    """The command that gives an interface a queue that does not limit its rate."""
    return f"tc qdisc replace dev {interface} root pfifo"


def passes_batches(rate: int | None, mtu: int) -> bool:
    """Whether a link is so fast that a batch would have several frames."""
    return not rate or batch_bytes(rate) >= 2 * mtu


def offload(net: Any, topology: Topology, links: Iterable[Link]) -> None:
    """Turns their offloads on. Only a queue counts a batch's frames, so unshaped ones get one."""
    scripts: dict[Any, list[str]] = defaultdict(list)
    for link in links:
        for node, peer in link.hops:
            interface = topology.interface(node, peer)
            script = scripts[node_of(net, topology, node)]
            script.append(f"ethtool -K {interface} {_OFFLOADS_ON}")
            if not link.rate:
                script.append(counting(interface))
    for host, script in scripts.items():
        shell(script, host)


def node_of(net: Any, topology: Topology, node: str) -> Any:
    """The Mininet host that a NIC is in, or None for a switch."""
    return net[owner(node)] if topology.tier[node] < 0 else None


def cable_end(topology: Topology, node: str, neighbour: str) -> str:
    """Where a spliced link's frames from `node` come in, to be carried to the neighbour."""
    return f"{topology.stem(node)}-cbl{topology.port(node, neighbour)}"


def patch_ends(topology: Topology, node: str, neighbour: str) -> tuple[str, str]:
    """Of the veth pair that extends a switch's port: the process's end, and the link's."""
    port = topology.port(node, neighbour)
    return f"{topology.stem(node)}-sw{port}", f"{topology.stem(node)}-pat{port}"


def add_patches(topology: Topology, mtu: int) -> list[tuple[str, str]]:
    """Extends every switch's ports. Returns the pairs of interfaces for the caller to join."""
    script, pairs = [], []
    for switch in topology.switches:
        for peer in topology.ports[switch]:
            inner, outer = patch_ends(topology, switch, peer)
            script.append(f"ip link add name {inner} type veth peer name {outer}")
            script += [*plug(inner, mtu), *plug(outer, mtu)]
            pairs.append((outer, topology.interface(switch, peer)))
    shell(script)
    return pairs


def plug(interface: str, mtu: int) -> Iterator[str]:
    yield f"ip link set dev {interface} mtu {mtu} up"
    yield f"ethtool -K {interface} {_OFFLOADS_OFF}"


def _interfaces(topology: Topology, node: str, mtu: int) -> Iterator[str]:
    for neighbour in topology.ports[node]:
        interface = topology.interface(node, neighbour)
        yield from plug(interface, mtu)
        if rate := topology.rate(node, neighbour):
            yield shaping(interface, rate, mtu, topology.queue(node, neighbour))


def _tables(topology: Topology, host: str) -> Iterator[tuple[str, int | str]]:
    """Each NIC of the host, with its routing table."""
    for table, nic in enumerate(topology.nics_of(host), _FIRST_TABLE):
        yield nic, "main" if nic == host else table


def routing(topology: Topology, nic: str, bridged: bool = False) -> Iterator[str]:
    """The commands that send what is for other hosts out of this NIC."""
    interface = topology.interface(nic, topology.leaf_of(nic))
    table = dict(_tables(topology, owner(nic)))[nic]
    if bridged:
        yield f"ip route replace {_HOSTS} dev {interface} table {table}"
    else:
        yield f"ip neighbour replace {GATEWAY} lladdr {ROUTER_MAC} dev {interface}"
        yield f"ip route replace {_HOSTS} via {GATEWAY} dev {interface} onlink table {table}"


def _host(topology: Topology, host: str, mtu: int) -> Iterator[str]:
    """A packet leaves by the NIC whose source address it has, and otherwise by the first.

    Even a strict reverse-path filter follows those rules, and no NIC ever needs ARP.
    """
    yield NO_IPV6
    yield "ip link set lo up"
    for nic, table in _tables(topology, host):
        interface, address = topology.interface(nic, topology.leaf_of(nic)), topology.address[nic]
        yield from _interfaces(topology, nic, mtu)
        yield f"ip address add {address}/32 dev {interface}"
        yield from routing(topology, nic)
        if nic != host:
            yield f"ip rule add from {address} table {table}"


def _end(topology: Topology, node: str, neighbour: str, side: int) -> dict[str, Any]:
    """Mininet's arguments for one end of a link."""
    mac = {f"addr{side}": topology.mac(node)} if topology.tier[node] < 0 else {}
    name = {f"intfName{side}": topology.interface(node, neighbour)}
    return {f"port{side}": topology.port(node, neighbour), **name, **mac}


def _splice(net: Any, topology: Topology, link: Link, mtu: int) -> None:
    for node, neighbour in link.hops:
        inner = cable_end(topology, node, neighbour)
        net.addLink(owner(node), CABLES, intfName2=inner, **_end(topology, node, neighbour, 1))
        shell(plug(inner, mtu))


def _empty_mininet() -> Any:
    # Slow to load, and most who import this module build nothing.
    from mininet.log import setLogLevel
    from mininet.net import Mininet
    from mininet.node import Switch

    class Ports(Switch):  # type: ignore[misc]
        """A switch as Mininet sees it: some interfaces. Its process is started elsewhere."""

        def start(self, controllers: object) -> None:
            pass

    setLogLevel("warning")
    Mininet.inited = True  # or it would raise sysctls of the whole machine, for good
    return Mininet(switch=Ports, controller=None, build=False)


def build(topology: Topology, mtu: int, spliced: Collection[Link] = ()) -> Any:
    """Returns the Mininet. A spliced link is cut in two, for the caller to join its cable ends."""
    shell([NO_IPV6, "ip link set lo up"])
    net = _empty_mininet()
    for host in topology.hosts:
        net.addHost(host)
    for switch in topology.switches:
        net.addSwitch(switch, dpid=f"{topology.switch_id(switch):x}")
    if spliced:
        net.addSwitch(CABLES, dpid="ffff")
    for link in topology.links:
        if link in spliced:
            _splice(net, topology, link, mtu)
        else:
            ends = _end(topology, link.a, link.b, 1), _end(topology, link.b, link.a, 2)
            net.addLink(owner(link.a), owner(link.b), **ends[0], **ends[1])

    for host in topology.hosts:
        shell(_host(topology, host, mtu), net[host])
        net[host].defaultIntf().ip = topology.address[host]
    shell(line for switch in topology.switches for line in _interfaces(topology, switch, mtu))
    return net


def add_bridge(net: Any, topology: Topology, mtu: int) -> None:
    """Makes the only switch a kernel bridge, and the hosts its plain Ethernet neighbours."""
    (switch,) = topology.switches
    name = f"{topology.stem(switch)}-br"
    script = [f"ip link add name {name} mtu {mtu} up type bridge"]
    for host in topology.hosts:
        own = ["echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore"]  # each NIC answers for itself
        for nic in topology.nics_of(host):
            script.append(f"ip link set dev {topology.interface(switch, nic)} master {name}")
            own += routing(topology, nic, bridged=True)
        shell(own, net[host])
    shell(script)
