"""The switches' times. They are counted in full blocks, so that they scale with the link rate."""

from dataclasses import dataclass
from typing import Self

from wiresum._planning.placement import reach_of
from wiresum_topologies.graph import Topology

_BLOCK_BITS = 8 * 8298  # on the wire

# On faster links, hosts are still late by what their scheduler makes them.
_FASTEST_RATE = 100_000_000


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    block: float
    leaf_timeout: float
    upper_timeout: float

    @classmethod
    def of(cls, topology: Topology, leaf_timeout: float | None = None) -> Self:
        block = _BLOCK_BITS / min(topology.host_rate() or _FASTEST_RATE, _FASTEST_RATE)
        if leaf_timeout:
            return cls(block, leaf_timeout, leaf_timeout / 2)
        # A leaf has all that it expects unless a packet is lost, so it can afford to wait for the
        # slowest of many. Above it, paths split, and then every block pays the timeout.
        leaves = sum(topology.tier[switch] == 0 for switch in topology.switches)
        return cls(block, 32 * reach_of(leaves) * block, 16 * block)

    def timeout(self, tier: int) -> float:
        """Hosts drift apart by much of a window, and a leaf also waits for the tiers above."""
        return self.leaf_timeout if tier == 0 else self.upper_timeout

    @property
    def tick(self) -> float:
        """From one clock packet to the next."""
        return min(4 * self.block, max(self.block, self.leaf_timeout / 8))

    @property
    def lifetime(self) -> float:
        """Several round trips, but less than a job takes to come round the default table."""
        return max(376 * self.block, 4 * self.leaf_timeout)

    @property
    def busy(self) -> float:
        """The backlog beyond which a packet leaves its default port."""
        return 12 * self.block
