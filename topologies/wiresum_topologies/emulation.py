"""A topology in Mininet: namespaces, veth pairs, addresses, and links that the kernel shapes.

It must run inside namespaces of its own, whose end is what takes everything down again.
"""

import shlex
import subprocess
from collections.abc import Iterable, Iterator
from typing import Any

from mininet.log import setLogLevel
from mininet.net import Mininet
from mininet.node import Switch

from .graph import GATEWAY, QUEUE_BYTES, ROUTER_MAC, Topology

_ETHERNET_BYTES = 14

# A switch in user space forwards frames as they are, so they must be whole and checksummed.
_OFFLOADS_OFF = "rx off tx off sg off tso off gso off gro off"

# Or every interface would greet its neighbours, and the switches would count that.
NO_IPV6 = "f=/proc/sys/net/ipv6/conf; [ ! -d $f ] || echo 1 | tee $f/{all,default}/disable_ipv6"


class EmulationError(Exception):
    """The kernel refused a part of the fabric."""


class _Ports(Switch):  # type: ignore[misc]
    """A switch as Mininet sees it: some interfaces. Its process is started elsewhere."""

    def start(self, controllers: object) -> None:
        pass


def shell(script: Iterable[str], node: Any = None) -> None:
    """Runs commands in a Mininet host, or else beside the switches."""
    enter = [] if node is None else ["mnexec", "-a", str(node.pid)]
    text = "\n".join(script)
    result = subprocess.run(
        [*enter, "bash", "-e"], input=text, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise EmulationError(f"cannot set up the fabric: {result.stderr.strip()}")


def add_cable(near: str, far: str) -> None:
    """A veth pair beside the switches that is no link of the topology: unshaped, and jumbo."""
    pair = f"ip link add name {near} mtu 9000 type veth peer name {far} mtu 9000"
    shell([pair, f"ip link set dev {near} up", f"ip link set dev {far} up"])


def shaping(interface: str, rate: int, mtu: int) -> str:
    """The command that limits what an interface sends."""
    # The bucket makes up for a timer that fires up to a millisecond late.
    burst = max(2 * (mtu + _ETHERNET_BYTES), rate // 8000)
    bucket = f"tbf rate {rate}bit burst {burst} limit {QUEUE_BYTES}"
    return f"tc qdisc replace dev {shlex.quote(interface)} root {bucket}"


def _interfaces(topology: Topology, node: str, mtu: int) -> Iterator[str]:
    for neighbour in topology.ports[node]:
        interface = topology.interface(node, neighbour)
        yield f"ip link set {interface} mtu {mtu} up"
        yield f"ethtool -K {interface} {_OFFLOADS_OFF}"
        if rate := topology.rate(node, neighbour):
            yield shaping(interface, rate, mtu)


def _host(topology: Topology, host: str, mtu: int) -> Iterator[str]:
    interface = f"{host}-eth0"
    yield NO_IPV6
    yield "ip link set lo up"
    yield from _interfaces(topology, host, mtu)
    yield f"ip address add {topology.address[host]}/32 dev {interface}"
    yield f"ip neighbour add {GATEWAY} lladdr {ROUTER_MAC} dev {interface}"
    yield f"ip route add 10.0.0.0/8 via {GATEWAY} dev {interface} onlink"


def build(topology: Topology, mtu: int) -> Any:
    """Returns the Mininet."""
    setLogLevel("warning")
    Mininet.inited = True  # or it would raise sysctls of the whole machine, for good
    shell([NO_IPV6, "ip link set lo up"])
    net = Mininet(controller=None, build=False)
    for host in topology.hosts:
        net.addHost(host)
    for switch in topology.switches:
        net.addSwitch(switch, cls=_Ports, dpid=f"{topology.switch_id(switch):x}")
    for a, b, _ in topology.links:
        macs = {
            key: topology.mac(end)
            for key, end in (("addr1", a), ("addr2", b))
            if topology.tier[end] < 0
        }
        net.addLink(a, b, topology.port(a, b), topology.port(b, a), **macs)

    for host in topology.hosts:
        shell(_host(topology, host, mtu), net[host])
        net[host].defaultIntf().ip = topology.address[host]
    shell(line for switch in topology.switches for line in _interfaces(topology, switch, mtu))
    return net
