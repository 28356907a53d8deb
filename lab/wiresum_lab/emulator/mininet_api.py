"""Makes Mininet's own objects tell the truth about a fabric, for `py` and the prompt's commands.

Mininet knows only namespaces and veth pairs. The switches' processes, the routes and the shaping
are ours. So each of its methods that would change those either becomes a fault, or is refused.
"""

import re
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from mininet.log import output

from wiresum_topologies.graph import Hop, owner
from wiresum_topologies.units import InputError, require_one_of

from .. import LabError
from . import network
from .fabric import Fabric
from .injection import Injection
from .live_faults import LiveFaults

_PING_SECONDS = 2  # ping's own ten would make `pingall` take minutes while a link is down
_IPERF_GRACE = 5.0  # seconds

_FIXED = "a running fabric keeps its nodes and links; start another with --topology"
_ADDRESSED = "the switches' routes hold the hosts' addresses, so those cannot change"
_RUNS = "the fabric runs until you type `exit`"
_NO_OPENFLOW = "these switches speak P4Runtime, not OpenFlow; try `ctl routes` or `ctl counters`"

# For each kind of object, the methods that are refused, by the reason.
_REFUSED = {
    "net": {
        _FIXED: "addHost addSwitch addController addNAT addLink delNode delHost delSwitch "
        "delController delLink delLinkBetween build buildFromTopo",
        _ADDRESSED: "configHosts",
        _RUNS: "start stop run interact",
        "hosts have no limits on their processor time": "runCpuLimitTest",
    },
    "node": {
        _FIXED: "terminate cleanup stop deleteIntfs addIntf delIntf linkTo",
        _ADDRESSED: "setIP setMAC config configDefault",
    },
    "switch": {_NO_OPENFLOW: "dpctl"},
    "link": {_FIXED: "delete stop"},
    "interface": {_FIXED: "delete rename", _ADDRESSED: "setIP setMAC"},
}

# The parameters of Mininet's TCIntf that a fault can stand for, each with how it is written.
_SHAPING = {"bw": "rate:{}:{}Mbit", "delay": "delay:{}:{}", "loss": "loss:{}:{}%"}


def _refuse(kind: str, target: object) -> None:
    def refusal(name: str, reason: str, *_: object, **__: object) -> NoReturn:
        raise InputError(f"{name}: {reason}")

    for reason, names in _REFUSED[kind].items():
        for name in names.split():
            setattr(target, name, partial(refusal, name, reason))


def require_program(name: str, package: str = "") -> None:
    if shutil.which(name) is None:
        raise LabError(f"{name} is not installed; run `sudo apt-get install {package or name}`")


class MininetApi:
    """Making one changes the fabric's `net`, and the nodes, links and interfaces in it."""

    def __init__(self, fabric: Fabric, faults: LiveFaults) -> None:
        self._net, self._topology, self._faults = fabric.net, fabric.topology, faults
        self._configured: dict[Hop, list[Injection]] = {}
        net, topology = self._net, self._topology
        self._hide_cables(fabric)
        _refuse("net", net)
        net.configLinkStatus, net.iperf = self._set_link, self._iperf
        net.ping, net.pingFull = (partial(self._ping, own) for own in (net.ping, net.pingFull))
        for node in net.values():
            _refuse("node", node)
        for switch in net.switches:
            _refuse("switch", switch)
            switch.stop = partial(self._set_switch, switch.name, False)
            switch.start = partial(self._set_switch, switch.name, True)
        for hop in topology.hops:
            interface = self._interface(hop)
            _refuse("interface", interface)
            _refuse("link", interface.link)
            interface.config = partial(self._configure, hop)
            interface.status = partial(self._status, hop, interface.status)

    def _interface(self, hop: Hop) -> Any:
        return self._net[owner(hop[0])].intf(self._topology.interface(*hop))

    def _hide_cables(self, fabric: Fabric) -> None:
        """Mininet has a spliced link as two, which meet in a node that the topology lacks."""
        for link in fabric.spliced:
            near, far = map(self._interface, link.hops)
            self._net.links.remove(far.link)
            near.link.intf2, far.link = far, near.link
        if fabric.spliced:
            self._net.switches.remove(self._net.nameToNode.pop(network.CABLES))

    def _downs_on(self, *hops: Hop) -> list[Injection]:
        return [e for e in self._faults.in_force("down") if set(hops) & set(e.fault.hops)]

    def _status(self, hop: Hop, own: Callable[[], str]) -> str:
        return "DOWN" if self._downs_on(hop) else own()

    def _set_link(self, src: str, dst: str, status: str) -> None:
        require_one_of(("up", "down"), status)
        for name in (src, dst):
            require_one_of(list(self._net), name)
        links = [k for k in self._topology.links if {owner(k.a), owner(k.b)} == {src, dst}]
        if not links:
            raise InputError(f"no link joins {src} and {dst}")
        hops = {hop for link in links for hop in link.hops}
        if status == "down":
            for link in links:
                self._faults.strike(f"down:{link.a}-{link.b}")
            return
        self._faults.lift([e for e in self._downs_on(*hops) if set(e.fault.hops) <= hops])
        for hop in hops:  # someone may have used ifconfig
            host = network.node_of(self._net, self._topology, hop[0])
            network.shell([f"ip link set dev {self._topology.interface(*hop)} up"], host)
        if wider := [each.fault.text for each in self._downs_on(*hops)]:
            raise LabError(f"{wider[0]} keeps it down, with other links; try `heal {wider[0]}`")

    def _set_switch(self, name: str, on: bool, *_: object, **__: object) -> None:
        kills = self._faults.kills_of(name)
        if on != bool(kills):
            raise LabError(f"{name} is {'not' if on else 'already'} stopped")
        if on:
            self._faults.lift(kills)
        else:
            self._faults.strike(f"kill:{name}")

    def _configure(self, hop: Hop, **parameters: object) -> None:
        """As in Mininet, it acts on what the interface sends, and replaces the last call's."""
        if others := sorted(parameters.keys() - _SHAPING.keys()):
            raise InputError(f"config takes bw, delay and loss, but not {others[0]}; see `fault`")
        target = "-to-".join(hop)
        specs = [_SHAPING[key].format(target, value) for key, value in parameters.items() if value]
        for spec in specs:
            self._faults.parse(spec)  # so that a wrong one changes nothing
        self._faults.lift([e for e in self._configured.pop(hop, ()) if e.is_alive()])
        self._configured[hop] = [self._faults.inject(spec) for spec in specs]

    def _ping(self, own: Callable[..., Any], hosts: Any = None, timeout: Any = None) -> Any:
        require_program("ping", "iputils-ping")
        if not re.fullmatch(r"\d*\.?\d+", seconds := str(timeout or _PING_SECONDS)):
            raise InputError(f"{seconds!r} is not the seconds to wait for each answer")
        return own(hosts, seconds if float(seconds) else _PING_SECONDS)

    def _iperf(
        self,
        hosts: Sequence[Any] | None = None,
        l4Type: str = "TCP",
        udpBw: str = "10M",
        fmt: str | None = None,
        seconds: float = 5,
        port: int = 5001,
    ) -> list[str]:
        """Mininet's own waits for a line that iperf 2.1 no longer prints."""
        require_program("iperf")
        require_one_of(("TCP", "UDP"), l4Type)
        if not re.fullmatch(r"\d*\.?\d+[kmg]?", str(udpBw), re.IGNORECASE):
            raise InputError(f"{udpBw!r} is not a rate for iperf, such as 10M")
        client, server = hosts or (self._net.hosts[0], self._net.hosts[-1])
        for node in (client, server):
            require_one_of(self._topology.hosts, node.name)
        output(f"*** Iperf: testing {l4Type} bandwidth between {client} and {server}\n")
        udp = l4Type == "UDP"
        both = ["iperf", "-p", str(port), *["-u"] * udp, *["-f", str(fmt)] * bool(fmt)]
        sending = ["-c", server.IP(), "-t", str(seconds), *["-b", str(udpBw)] * udp]
        ends = [server.popen([*both, "-s", "-P", "1"], stderr=subprocess.STDOUT)]
        try:
            if b"failed" in (greeting := ends[0].stdout.readline()):
                raise LabError(f"iperf in {server}: {greeting.decode(errors='replace').strip()}")
            ends.append(client.popen([*both, *sending], stderr=subprocess.STDOUT))
            deadline = time.monotonic() + seconds + _IPERF_GRACE
            while time.monotonic() < deadline and any(end.poll() is None for end in ends):
                time.sleep(0.05)
        finally:
            for end in ends:
                end.kill()
            said = [end.communicate()[0].decode(errors="replace") for end in ends]
        rates = [re.findall(r"[\d.]+ \w+/sec", text) for text in said]
        if not all(rates):
            raise LabError(f"iperf from {client} to {server} did not finish; see `ctl faults`")
        result = [str(udpBw)] * udp + [found[-1] for found in rates]
        output(f"*** Results: {result}\n")
        return result
