"""Decides what each switch must hold. It does no I/O: P4Runtime drives it, and the simulator.

Each round, a driver sends `BEACON` through every switch, and reports the answer or the lost
connection. Health turns those into dead links, and the routes are planned around them. The driver
then asks, for each switch, whether it must be read and which entries are due, and reports what it
wrote or what the switch refused.

Nothing here outlives the controller. A new one learns the entries from the switches and the dead
links from the beacons, and leaves the routes alone until it has.
"""

import threading
from dataclasses import dataclass, field

from wiresum.wire import ETHERTYPE_BEACON, Beacon
from wiresum_topologies.graph import Topology

from .health import Health, Notice
from .program import Entry
from .routes import Policy, plan

_ETHERNET = bytes(12) + ETHERTYPE_BEACON.to_bytes(2)
BEACON = _ETHERNET + bytes(Beacon())

# Seconds from one beacon to the next. A link that dies just after a beacon is found five rounds
# later, so traffic has left it within 300 ms.
ROUND = 0.045

# Seconds until a switch is asked again for what it has refused.
RETRY = 1.0

# Rounds in which a restarted controller changes no route. It begins by taking every link for
# alive, and this is twice what it needs to find those that are not.
_LEARNING = 10


@dataclass
class _Switch:
    installed: list[Entry] = field(default_factory=list)  # as last read or written
    in_doubt: bool = True  # it may hold something other than `installed`
    deposed: bool = False  # another client is its primary
    refusal: str = ""  # the last one, until it holds what is planned
    retry_at: float = 0.0
    rounds: int = 0  # that it has answered


class Reconciler:
    """Times are in seconds. Each switch may be driven by a thread of its own."""

    def __init__(self, topology: Topology, policy: Policy, notice: Notice, restarted: bool) -> None:
        self.topology, self.policy = topology, policy
        self.health = Health(topology, notice)
        self.switches = {switch: _Switch() for switch in topology.switches}
        self._notice = notice
        self._lock = threading.Lock()  # guards what the switches share: the health and the plan
        self._dead, self._plan = self.health.dead_links(), plan(topology, policy)
        self._watching = self._learning = restarted
        if restarted:
            notice("controller-restarted", "controller", "")

    def watch(self) -> None:
        """The fabric has started. Until now, a switch that was silent or empty was only late."""
        self._watching = True

    def answered(self, switch: str, frame: bytes | None) -> None:
        """`frame` is the beacon as it came back, or None after a round without it."""
        if not self._watching:
            return
        with self._lock:
            if frame is None:
                self.health.unanswered(switch)
                return
            beacon = Beacon(frame[len(_ETHERNET) :])
            self.health.reported(switch, beacon.heard, beacon.silence / 1e6)
            self.switches[switch].rounds += 1
            if self.switches[switch].rounds >= _LEARNING:
                self._learning = False

    def lost(self, switch: str) -> None:
        state = self.switches[switch]
        state.in_doubt, state.retry_at = True, 0.0
        if self._watching:
            with self._lock:
                self.health.disconnected(switch)

    def arbitrated(self, switch: str, is_primary: bool) -> None:
        state = self.switches[switch]
        if is_primary == state.deposed:
            state.deposed, state.in_doubt = not is_primary, True
            if is_primary:
                self._notice("controller-reinstated", switch, "")
            else:
                detail = "another client is its primary, so it gets no beacons and no new routes"
                self._notice("controller-deposed", switch, detail)

    def refused(self, switch: str, reason: str, now: float) -> None:
        """Part of a refused write may have taken effect, so the switch will be read again."""
        state = self.switches[switch]
        if self._watching and reason != state.refusal:
            self._notice("request-refused", switch, reason)
        state.in_doubt, state.refusal, state.retry_at = True, reason, now + RETRY

    def must_read(self, switch: str, now: float) -> bool:
        state = self.switches[switch]
        return state.in_doubt and not state.deposed and now >= state.retry_at

    def adopt(self, switch: str, found: list[Entry]) -> list[Entry]:
        """The entries to write to a switch that was read. It keeps those that it has."""
        planned = self._planned(switch)
        self.switches[switch].installed = found
        # Reading gives no default entries, and a switch that lacks them drops every packet.
        return [*found, *(entry for entry in planned if not entry.match)] if found else planned

    def due(self, switch: str) -> list[Entry] | None:
        """The entries that must replace those installed, if any must."""
        state = self.switches[switch]
        if state.in_doubt or self._learning:
            return None
        planned = self._planned(switch)
        return None if planned is state.installed else planned

    def wrote(self, switch: str, entries: list[Entry]) -> None:
        """The switch holds what `adopt` or `due` gave."""
        state = self.switches[switch]
        if not state.installed and self._watching:
            self._notice("switch-restarted", switch, "it had lost its program, and has it again")
        state.installed, state.in_doubt = entries, False
        if entries is self._plan[switch]:
            state.refusal = ""

    def _planned(self, switch: str) -> list[Entry]:
        with self._lock:
            if (dead := self.health.dead_links()) != self._dead:
                self._dead, self._plan = dead, plan(self.topology, self.policy, dead)
            return self._plan[switch]
