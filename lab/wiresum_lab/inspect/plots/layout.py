"""Where a fabric's nodes and links lie in a picture. All lengths are in inches."""

from collections import defaultdict
from typing import Any

import numpy as np

from wiresum_topologies.graph import Hop, Topology

_WIDEST = 40.0
_LETTER, _BOX_HEIGHT = 0.068, 0.22  # of a label at 8 points
_ROW = 1.7  # from one tier to the next
_LANE = 0.035  # from a link's middle to each of its directions
_DOT = 0.06


class Layout:
    """Tiers are rows. Where that would lay links on top of each other, switches are in a circle."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._rows: dict[int, list[str]] = defaultdict(list)
        for switch in topology.switches:
            self._rows[topology.tier[switch]].append(switch)
            self._rows[-1] += topology.nics_on(switch)
        self._flat = sum(topology.tier[a] == topology.tier[b] for a, b in topology.graph.edges) > 1
        self.boxes = {node: self._box(node) for node in topology.graph}  # width and height
        self.labelled = set(topology.graph)
        self.places = self._in_circles() if self._flat else self._in_rows()

    def segment(self, hop: Hop) -> Any:
        """From the edge of one box to that of the other, and to the right of the way back."""
        start, end = self._anchor(*hop), self._anchor(*hop[::-1])
        # Further links between two switches lie beside the first, on the same side both ways.
        number = int(hop[0].rpartition(".")[2]) if hop[0] not in self.places else 0
        lanes = 1 + 4 * number * (1 if hop[0] < hop[1] else -1)
        return np.array([start, end]) + lanes * _LANE * right_of(start, end)

    def _box(self, node: str) -> Any:
        """It is wide enough for its name, and for its links to arrive side by side."""
        tier, peers = self._topology.tier, self._topology.ports[node]
        above = sum(tier[peer] > tier[node] for peer in peers)
        links = min(1 if self._flat else 4, max(above, len(peers) - above))
        return np.array([max(0.16 + _LETTER * len(node), 0.17 * links), _BOX_HEIGHT])

    def _pitch(self, nodes: list[str]) -> float:
        return float(max(self.boxes[node][0] for node in nodes)) + 0.2

    def _shrink(self, nodes: list[str]) -> None:
        """Where a picture has no room for their names, nodes are dots."""
        self.labelled -= set(nodes)
        self.boxes |= {node: np.array([_DOT, _DOT]) for node in nodes}

    def _in_rows(self) -> dict[str, Any]:
        needed = {tier: len(row) * self._pitch(row) for tier, row in self._rows.items()}
        width = min(_WIDEST, max(7.5, *needed.values()))
        for tier in (tier for tier in needed if needed[tier] > width):
            self._shrink(self._rows[tier])
        rise = max(_ROW, width / 8)
        return {
            node: np.array([width * (index + 0.5) / len(row), rise * tier])
            for tier, row in self._rows.items()
            for index, node in enumerate(row)
        }

    def _in_circles(self) -> dict[str, Any]:
        """Each switch's hosts are beside it, on a wider circle."""
        topology, switches = self._topology, list(self._topology.switches)
        most = max(len(topology.nics_on(switch)) for switch in switches)
        # On a wider circle, a link that skips a switch passes further from it.
        clear = min(6, 0.45 / (1 - np.cos(2 * np.pi / len(switches))))
        inner = max(2.2, clear, 1.5 * len(switches) * self._pitch(switches) / (2 * np.pi))
        gap = 0.7 + (self._pitch(switches) + self._pitch(self._rows[-1])) / 2
        outer = max(inner + gap, most * len(switches) * self._pitch(self._rows[-1]) / (2 * np.pi))
        if (excess := 2 * outer / _WIDEST) > 1:
            self._shrink(list(topology.graph))
            inner, outer = inner / excess, outer / excess
        points, step = {}, 2j * np.pi / len(switches)
        for index, switch in enumerate(switches):
            points[switch], nics = inner * np.exp(index * step), topology.nics_on(switch)
            for number, nic in enumerate(nics):
                points[nic] = outer * np.exp((index + (number + 0.5) / len(nics) - 0.5) * step)
        return {node: np.array([point.real, point.imag]) for node, point in points.items()}

    def _anchor(self, end: str, far_end: str) -> Any:
        """Where a link meets the box at one of its ends."""
        topology = self._topology
        node, peer = topology.node_of(end), topology.node_of(far_end)
        centre, half = self.places[node], self.boxes[node] / 2 + 0.04
        way = self.places[peer] - centre
        if self._flat or topology.tier[node] == topology.tier[peer]:
            return centre + way / np.max(np.abs(way) / half)
        row = [n for n in topology.graph[node] if topology.tier[n] == topology.tier[peer]]
        left = sum(self.places[n][0] < self.places[peer][0] for n in row)
        return centre + half * [2 * (left + 0.5) / len(row) - 1, np.sign(way[1])]


def right_of(start: Any, end: Any) -> Any:
    """A unit vector, across the way from one point to the other."""
    x, y = (end - start) / np.linalg.norm(end - start)
    return np.array([y, -x])
