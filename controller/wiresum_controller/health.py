"""Which switches, links and clocks are alive, judged from beacons. It does no I/O.

It counts rounds, not seconds. A link that is long or slow is allowed more of them. So is everything
while answers are late, or most links silent, since on a busy machine a sound switch or an emulated
cable can be kept waiting for long.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median_low

from wiresum_topologies.graph import Hop, Topology

Notice = Callable[[str, str, str], None]  # takes an event, its subject and a detail

# Seconds from one beacon to the next. A link that dies just after a beacon is found five rounds
# later, so traffic has left it within 300 ms.
ROUND = 0.045

# A busy machine's longest wait is many times its usual one. So once answers take over half a round,
# verdicts wait for so many times the worst excess, which falls by half in so many rounds. A verdict
# is at most 10 s later.
_LATENESSES, _HALF_LIFE, _MOST_LATE_ROUNDS = 4, 100, 220

# With fewer links than this, one that fails is already half of them or more.
_FEWEST_LINKS = 3

_JUMBO_BITS = 8 * 9014

# Beacons in a row that must be lost to kill a link, and heard to revive it. With 1% loss, four are
# lost once in 10^8 rounds. A link that passes only one in ten revives once in 10^3.
_MISSES, _RECOVERIES = 4, 3

# Rounds without an answer that kill a switch whose connection is still open. It is one more than a
# link gets, since a switch is also late whenever the machine is busy.
_UNANSWERED = 5

# A clock has stopped if three beacons in a row find that 20 of its periods went by without a tick.
# At 100 Mbit/s those are 53 ms, more than a busy scheduler usually keeps a process waiting.
_CLOCKLESS, _CLOCK_PERIODS = 3, 20


@dataclass
class _Evidence:
    """A verdict that changes only after enough observations in a row speak against it."""

    alive: bool = True
    against: int = 0

    def observe(self, alive: bool, enough: int) -> bool:
        """Returns whether the verdict changed."""
        self.against = 0 if alive == self.alive else self.against + 1
        if self.against < enough:
            return False
        self.alive, self.against = alive, 0
        return True


class Health:
    def __init__(self, topology: Topology, tick: float, notice: Notice) -> None:
        """`tick` is the period of the switches' clocks."""
        self._topology = topology
        self._notice = notice
        self._dead: frozenset[Hop] | None = None  # kept from one change to the next
        self._longest_silence = _CLOCK_PERIODS * tick
        self._switches = {switch: _Evidence() for switch in topology.switches}
        self._clocks = {switch: _Evidence() for switch in topology.switches}
        self._trunks = {
            switch: {
                port: topology.hop(switch, peer) for port, peer in topology.trunks(switch).items()
            }
            for switch in topology.switches
        }
        self._hops = {hop: _Evidence() for own in self._trunks.values() for hop in own.values()}
        self._crossing = {hop: self._rounds_to_cross(hop) for hop in self._hops}
        self._lateness = 0.0  # seconds
        self._fading = 0.5 ** (1 / (_HALF_LIFE * len(topology.switches)))  # with each report
        self._sent: set[Hop] = set()  # a beacon went this way since the receiver last reported

    def note_lateness(self, seconds: float) -> None:
        self._lateness = max(self._lateness, seconds - ROUND / 2)

    def reported(self, switch: str, heard: int, silence: float) -> None:
        """A switch has answered a beacon, and so has passed it on to its neighbours."""
        self._lateness *= self._fading
        if self.is_up(switch):
            self.note_lateness(self._switches[switch].against * ROUND)
        if self._switches[switch].observe(True, 1):
            self._changed("switch-up", switch)
        ticking = silence < self._longest_silence
        if self._clocks[switch].observe(ticking, 1 if ticking else self._allow(_CLOCKLESS)):
            self._changed("clock-running" if ticking else "clock-stopped", switch)
        if any(self._hops[peer, end].against for end, peer in self._trunks[switch].values()):
            self.note_lateness(self._common_silence() * ROUND)
        for port, (end, peer) in self._trunks[switch].items():
            arrived = bool(heard >> port & 1)
            if arrived or (peer, end) in self._sent:
                self._observe_hop(peer, end, arrived)
            self._sent.discard((peer, end))
            self._sent.add((end, peer))

    def unanswered(self, switch: str) -> None:
        if self._switches[switch].observe(False, self._allow(_UNANSWERED)):
            self._changed("switch-down", switch, "it does not answer")

    def disconnected(self, switch: str, reason: str = "") -> None:
        if self._switches[switch].observe(False, 1):
            self._changed("switch-down", switch, reason or "its connection ended")

    def is_up(self, switch: str) -> bool:
        return self._switches[switch].alive

    def has_clock(self, switch: str) -> bool:
        return self._clocks[switch].alive

    def trouble(self, a: str, b: str) -> str:
        """Why the link with these ends must not be used. Empty if it may."""
        switches = map(self._topology.node_of, (a, b))
        down = [f"{switch} is down" for switch in switches if not self.is_up(switch)]
        silent = [
            f"{x} to {y} is silent" for x, y in ((a, b), (b, a)) if not self._hops[x, y].alive
        ]
        return "; ".join(down or silent)

    def dead_links(self) -> frozenset[Hop]:
        if self._dead is None:
            self._dead = frozenset((a, b) for a, b in self._hops if a < b and self.trouble(a, b))
        return self._dead

    def _common_silence(self) -> int:
        """The beacons in a row that over half of the links in use have missed.

        Links seldom fail together. But an emulator's cables share a thread, and stall together.
        """
        dead = self.dead_links()
        missed = [
            evidence.against - self._crossing[hop]
            for hop, evidence in self._hops.items()
            if tuple(sorted(hop)) not in dead
        ]
        return median_low(missed) if len(missed) >= 2 * _FEWEST_LINKS else 0

    def _rounds_to_cross(self, hop: Hop) -> int:
        """For a frame on an idle link."""
        sending = _JUMBO_BITS / (self._topology.rate(*hop) or math.inf)
        return round((self._topology.delay(*hop) + sending) / ROUND)

    def _allow(self, rounds: int) -> int:
        return rounds + min(int(_LATENESSES * self._lateness / ROUND), _MOST_LATE_ROUNDS)

    def _changed(self, event: str, subject: str, detail: str = "") -> None:
        self._dead = None
        self._notice(event, subject, detail)

    def _observe_hop(self, sender: str, receiver: str, arrived: bool) -> None:
        misses = self._allow(_MISSES) + self._crossing[sender, receiver]
        changed = self._hops[sender, receiver].observe(arrived, _RECOVERIES if arrived else misses)
        # Results retrace contributions, so a link that works one way only is of no use.
        if changed and self._hops[receiver, sender].alive:
            order, node_of = self._topology.switches.index, self._topology.node_of
            name = "-".join(sorted((sender, receiver), key=lambda end: order(node_of(end))))
            event = "link-up" if arrived else "link-down"
            self._changed(event, name, self.trouble(sender, receiver))
