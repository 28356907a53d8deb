"""The switches' times. They follow the fabric's rate, its longest way, and its lateness."""

import functools
import math
from dataclasses import dataclass, replace
from statistics import median_low

from wiresum._planning.windows import LATENESS, reach_of, unit_time
from wiresum._sizes import MAX_WORDS, WORD_BYTES
from wiresum_topologies.graph import QUEUE_BYTES, Topology

from .ways import Ways

_BLOCK_BYTES = MAX_WORDS * WORD_BYTES


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    block: float  # to send a full one over the median host's link
    lateness: float
    leaf_timeout: float
    upper_timeout: float

    @staticmethod
    @functools.lru_cache(maxsize=4)
    def of(
        topology: Topology, leaf_timeout: float | None = None, lateness: float = LATENESS
    ) -> "Timing":
        # A slow or distant host's blocks come after the flush and are only late. If its link set
        # the times, every other job would wait that long for each loss.
        access = [topology.access(nic) for nic in topology.nics]
        block = unit_time(median_low(link.rate or math.inf for link in access), lateness=0)
        if leaf_timeout:
            return Timing(block, lateness, leaf_timeout, leaf_timeout / 2)

        # From one host to the furthest, with each link storing the block before it goes on.
        leaves = {link.b for link in access}
        ways = Ways(topology).between
        unit = max(block, unit_time(math.inf, lateness))
        way = max(ways[a][b].hops * unit + ways[a][b].delay for a in leaves for b in leaves)
        way += 2 * (unit + median_low(link.delay or 0 for link in access))

        # Hosts near a leader get its result a way sooner than others, and so send the next block
        # sooner. At the leader's leaf, that block then waits for the others' to come a way too.
        # A leaf pays its timeout only for a late packet, and must outwait a spine's and the slowest
        # of all leaves. Above the leaves, every block pays it once paths split, so it is short. It
        # must only allow for hosts that drift apart because they are late.
        return Timing(
            block, lateness, 24 * reach_of(len(leaves)) * unit + 2 * way, way + 3 * lateness / 8
        )

    def outwaiting_queues(self) -> "Timing":
        """For a job on one tree. Its contributions all come in the end, and one that is flushed
        around only loads its leader's link. So each tier waits as long as a full queue takes."""
        upper = max(self.upper_timeout, QUEUE_BYTES / _BLOCK_BYTES * self.unit)
        return replace(self, leaf_timeout=max(self.leaf_timeout, 2 * upper), upper_timeout=upper)

    @property
    def unit(self) -> float:
        """The block time, as hosts count it."""
        return max(self.block, unit_time(math.inf, self.lateness))

    def timeout(self, tier: int) -> float:
        return self.leaf_timeout if tier == 0 else self.upper_timeout

    @property
    def tick(self) -> float:
        """The clock's period: an eighth of the lateness or a leaf's timeout, and a block or more.

        A flush is up to a period late, and a clock packet is as long as a block.
        """
        return max(self.unit, min(self.lateness, self.leaf_timeout) / 8)

    @property
    def lifetime(self) -> float:
        """How long a slot is safe from other blocks: 250 ms at 100 Mbit/s.

        That is several round trips, so its result comes in time. It is less than the 1,024 blocks
        of the default table, so a slot whose result was lost is free when its job is round again.
        """
        return max(376 * self.unit, 4 * self.leaf_timeout)

    def busy(self, queue: float, has_tiers: bool) -> float:
        """The backlog beyond which a packet leaves its default port. `queue` is a full one's.

        A link that is just full has two frames waiting. Late senders add their bursts to that.
        Without tiers a detour also spoils what the switches have learnt, so it must gain more.
        """
        least = 2 * self.block + 5 * self.lateness / 16
        return min(least if has_tiers else least + 12 * self.unit, queue / 2)
