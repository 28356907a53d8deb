"""The answers to `wiresum ctl`, as rows. Each is about the given switches."""

import ipaddress
import re
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from .client import SwitchClient, SwitchError
from .controller import Controller
from .program import counter_row

Row = dict[str, Any]
_T = TypeVar("_T")


def _from_each(
    controller: Controller, names: Collection[str], question: Callable[[SwitchClient], _T]
) -> Iterator[tuple[str, _T]]:
    """Switches that are down are left out, unless only one was asked for."""
    clients = {name: client for name in names if (client := controller.sessions[name].client)}
    if len(names) == 1 and not clients and len(controller.sessions) > 1:
        raise SwitchError(f"{', '.join(names)} is down")
    with ThreadPoolExecutor(len(controller.sessions)) as pool:
        return zip(clients, pool.map(question, clients.values()), strict=True)


def _standing(controller: Controller, switch: str) -> str:
    client = controller.sessions[switch].client
    return "none" if client is None else "primary" if client.is_primary else "backup"


def _neighbours_on(controller: Controller, switch: str, ports: int) -> list[str]:
    neighbours = controller.topology.neighbours[switch]
    return [neighbour for port, neighbour in neighbours.items() if ports >> port & 1]


def slots(controller: Controller, names: Collection[str]) -> Iterator[Row]:
    node_at = {address: node for node, address in controller.topology.address.items()}
    if len(names) > 1:
        names = [name for name in names if _standing(controller, name) != "backup"]
    for switch, reports in _from_each(controller, names, SwitchClient.live_slots):
        for report in reports:
            yield {
                "switch": switch,
                "slot": report.slot,
                "state": report.sprintf("%state%"),
                "job": f"{report.job:08x}",
                "block": report.sequence,
                "leader": node_at.get(report.leader, report.leader),
                "count": report.count,
                "children": _neighbours_on(controller, switch, report.children),
                "age_ms": report.age / 1000,
            }


def counters(controller: Controller, names: Collection[str]) -> Iterator[Row]:
    for switch, counts in _from_each(controller, names, SwitchClient.counters):
        ports = {
            peer: {"packets_in": counts["received"][port], "packets_out": counts["sent"][port]}
            for port, peer in controller.topology.neighbours[switch].items()
        }
        cells = {name: by_index.values() for name, by_index in counts.items()}
        yield counter_row(switch, cells) | {"ports": ports}


def switches(controller: Controller, names: Collection[str]) -> Iterator[Row]:
    topology, health = controller.topology, controller.reconciler.health
    for switch in names:
        standing = _standing(controller, switch)
        up = health.is_up(switch) and standing != "none"
        clock = "running" if health.has_clock(switch) else "stopped"
        yield {
            "switch": switch,
            "state": "up" if up else "down",
            "clock": clock if up and standing == "primary" else "unknown",
            "controller": standing,
            "address": topology.address[switch],
            "tier": topology.tier[switch],
            "ports": len(topology.ports[switch]),
            "slots": controller.reconciler.policy.slots,
        }


def links(controller: Controller, names: Collection[str]) -> Iterator[Row]:
    topology = controller.topology
    for a, b, rate, *_ in topology.links:
        if topology.node_of(a) in names or topology.node_of(b) in names:
            # A host has no other way, so nothing would follow from probing its link.
            probed = topology.tier[a] >= 0 and topology.tier[b] >= 0
            trouble = controller.reconciler.health.trouble(a, b) if probed else ""
            state = "unprobed" if not probed else "down" if trouble else "up"
            yield {"link": f"{a}-{b}", "state": state, "bits_per_second": rate, "detail": trouble}


def routes(controller: Controller, names: Collection[str]) -> Iterator[Row]:
    topology = controller.topology
    node_at = {address: node for node, address in topology.address.items()}
    for switch in names:
        installed = controller.reconciler.switches[switch].installed
        for entry in installed if controller.sessions[switch].client else ():
            if entry.table == "routes":
                address = str(ipaddress.IPv4Address(entry.match["destination"]))
                yield {
                    "switch": switch,
                    "destination": node_at.get(address, address),
                    "default": topology.neighbours[switch][entry.parameters["port"]],
                    "candidates": _neighbours_on(
                        controller, switch, entry.parameters["candidates"]
                    ),
                }


def events(controller: Controller, names: Collection[str]) -> Iterator[Row]:
    everything = len(names) == len(controller.sessions)
    for event in controller.log.read():
        if everything or any(
            re.search(rf"-{re.escape(name)}(\.\d+)?-", f"-{event['subject']}-") for name in names
        ):
            yield event


VIEWS = {view.__name__: view for view in (slots, counters, switches, links, routes, events)}
