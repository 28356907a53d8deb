"""Compares where cables really go with where the inventory says. It does no I/O.

Switches show their links by surveys, which p4src/beacons.p4 describes. Hosts show theirs by their
ARP requests, of which a switch gives the controller a copy, with the port in its first six bytes.
"""

import ipaddress
import struct

from wiresum.wire import ETHERTYPE_BEACON, Beacon
from wiresum_topologies.graph import Topology

from .health import Notice

ETHERTYPE_ARP = 0x0806

NOBODY = "0.0.0.0"  # the surveyor of a beacon that is no survey

_ARP = struct.Struct("!4xH8x8x6s4s")  # the port, and the sender's MAC and IP addresses

# A host that makes up addresses must not fill the log.
_MOST_TOLD = 1024


def beacon_frame(surveyor: str = NOBODY) -> bytes:
    return bytes(12) + ETHERTYPE_BEACON.to_bytes(2) + bytes(Beacon(surveyor=surveyor))


def beacon_in(frame: bytes) -> Beacon:
    return Beacon(frame[14:])


class Cabling:
    def __init__(self, topology: Topology, notice: Notice) -> None:
        self._topology, self._notice = topology, notice
        self._node_at = {address: node for node, address in topology.address.items()}
        self._told: set[tuple[str, str]] = set()

    def surveyed(self, switch: str, survey: Beacon) -> None:
        """Another switch's survey has come in at this one."""
        if (sender := self._node_at.get(survey.surveyor)) not in self._topology.switches:
            return
        ends = sorted([(switch, survey.came_by), (str(sender), survey.left_by)])
        for (near, port), (far, far_port) in ends, ends[::-1]:
            found, planned = f"{far}:{far_port}", self._planned_end(near, port)
            if found != planned:
                self._tell(near, port, f"is cabled to {found}, but the inventory has {planned}")

    def asked(self, switch: str, frame: bytes) -> None:
        """An ARP request has come in at this switch."""
        topology = self._topology
        port, mac, packed = _ARP.unpack_from(frame)
        host = self._node_at.get(address := str(ipaddress.IPv4Address(packed)))
        planned = topology.neighbours[switch].get(port)
        if host is not None and topology.tier[host] < 0 and host != planned:
            home = self._name(topology.leaf_of(host), host)
            self._tell(switch, port, f"has {host} ({address}), but the inventory has it on {home}")
        elif host is not None and host == planned and mac.hex(":") != topology.mac(host):
            detail = f"has {host} with the MAC address {mac.hex(':')}"
            self._tell(switch, port, f"{detail}, but the inventory has {topology.mac(host)}")
        elif host is None and any(packed) and not self._is_known(planned, mac):
            there = self._planned_end(switch, port)
            self._tell(switch, port, f"has {address}, but the inventory has {there}")

    def _is_known(self, node: str | None, mac: bytes) -> bool:
        """A host may have further addresses."""
        return node in self._topology.nics and self._topology.mac(str(node)) == mac.hex(":")

    def _planned_end(self, switch: str, port: int) -> str:
        if (peer := self._topology.neighbours[switch].get(port)) is None:
            return "nothing there"
        end, _ = self._topology.hop(switch, peer)
        return peer if self._topology.tier[peer] < 0 else self._name(peer, end)

    def _name(self, end: str, peer: str) -> str:
        return f"{self._topology.node_of(end)}:{self._topology.port(end, peer)}"

    def _tell(self, switch: str, port: int, detail: str) -> None:
        finding = switch, f"{switch}:{port} {detail}"
        if finding not in self._told and len(self._told) < _MOST_TOLD:
            self._told.add(finding)
            self._notice("miscabled", *finding)
