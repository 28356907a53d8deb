"""The controller of one fabric. It is never on the data path."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from wiresum_topologies.graph import Topology

from .client import SwitchClient, in_background
from .program import installation
from .routes import Policy, plan

Row = dict[str, Any]
_T = TypeVar("_T")

# Seconds for a switch to start, on a machine that starts a hundred of them at once.
_STARTUP = 120.0


def _on_each(names: Iterable[str], task: Callable[[str], _T]) -> dict[str, _T]:
    futures = {name: in_background(task, name) for name in names}
    return {name: future.result() for name, future in futures.items()}


class Controller:
    def __init__(self, topology: Topology, policy: Policy, endpoints: Mapping[str, str]) -> None:
        self.topology = topology
        entries = plan(topology, policy)

        def program(switch: str) -> SwitchClient:
            client = SwitchClient(switch, endpoints[switch], _STARTUP)
            client.push_program()
            client.write(installation(topology, switch, entries[switch]))
            return client

        self._clients = _on_each(topology.switches, program)

    def slots(self, switches: Iterable[str]) -> Iterator[Row]:
        node_at = {address: node for node, address in self.topology.address.items()}
        for switch, reports in _on_each(switches, lambda s: self._clients[s].live_slots()).items():
            for report in reports:
                neighbours = enumerate(self.topology.ports[switch])
                yield {
                    "switch": switch,
                    "slot": report.slot,
                    "state": report.sprintf("%state%"),
                    "job": f"{report.job:016x}",
                    "block": report.sequence,
                    "leader": node_at.get(report.leader, report.leader),
                    "count": report.count,
                    "children": [peer for port, peer in neighbours if report.children >> port & 1],
                    "age_ms": report.age / 1000,
                }

    def counters(self, switches: Iterable[str]) -> Iterator[Row]:
        for switch, counts in _on_each(switches, lambda s: self._clients[s].counters()).items():
            received, sent = counts.pop("received"), counts.pop("sent")
            yield {
                "switch": switch,
                "packets_in": sum(received.values()),
                "packets_out": sum(sent.values()),
                **{name: cells[0] for name, cells in counts.items()},
                "ports": {
                    peer: {"packets_in": received[port], "packets_out": sent[port]}
                    for port, peer in enumerate(self.topology.ports[switch])
                },
            }
