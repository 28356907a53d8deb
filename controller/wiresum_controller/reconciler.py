"""Decides what each switch must hold. It does no I/O: P4Runtime drives it, and the simulator.

Each round, a driver sends `BEACON` through every switch, and reports the answer or the lost
connection. Health turns those into dead links, and the routes are planned around them. The driver
then asks, for each switch, whether it must be read and which entries are due, and reports what it
wrote or what the switch refused.

Nothing here outlives the controller. A new one learns the entries from the switches and the dead
links from the beacons, and leaves the routes alone until it has.
"""

import math
import threading
from dataclasses import dataclass, field

from wiresum_topologies.graph import Topology

from .cabling import NOBODY, Cabling, beacon_frame, beacon_in
from .health import Health, Notice
from .program import Entry
from .routes import Policy, plan

BEACON = beacon_frame()

# Seconds until a switch is asked again for what it has refused.
RETRY = 1.0

# Rounds in which a restarted controller changes no route. It begins by taking every link for
# alive, and this is twice what it needs to find those that are not.
_LEARNING = 10

# Rounds between surveys while a link is dead, since its cable may then be put elsewhere.
_BETWEEN_SURVEYS = 20


@dataclass
class _Switch:
    installed: list[Entry] = field(default_factory=list)  # as last read or written
    in_doubt: bool = True  # it may hold something other than `installed`
    deposed: bool = False  # another client is its primary
    refusal: str = ""  # the last one, until it holds what is planned
    retry_at: float = 0.0
    rounds: int = 0  # that it has answered
    survey_at: float = 0  # the round of its next survey


class Reconciler:
    """Times are in seconds. Each switch may be driven by a thread of its own."""

    def __init__(self, topology: Topology, policy: Policy, notice: Notice, restarted: bool) -> None:
        self.topology, self.policy = topology, policy
        self.health = Health(topology, policy.timing(topology).tick, notice)
        self._cabling = Cabling(topology, notice)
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
        for switch, state in self.switches.items():
            if state.refusal:
                self._notice("request-refused", switch, state.refusal)

    def learn(self) -> None:
        """Before any switch is read: another controller may have routed around dead links."""
        self._learning = True

    def answered(self, switch: str, frame: bytes | None, took: float = 0) -> bool:
        """`frame` is the beacon as it came back so long into the round, or None after one without.

        It may also be a neighbour's survey, and then this returns False: that is no answer.
        """
        beacon = beacon_in(frame) if frame else None
        with self._lock:
            if beacon and beacon.surveyor != NOBODY:
                self._cabling.surveyed(switch, beacon)
                return False
            self.health.note_lateness(took)
            if not self._watching:
                return True
            if beacon is None:
                self.health.unanswered(switch)
                return False
            self.health.reported(switch, beacon.heard, beacon.silence / 1e6)
            self.switches[switch].rounds += 1
            if self.switches[switch].rounds >= _LEARNING:
                self._learning = False
        return True

    def woke(self, late: float) -> None:
        """The driver itself has ended a round so much later than it meant to."""
        with self._lock:
            self.health.note_lateness(late)

    def asked(self, switch: str, frame: bytes) -> None:
        """`frame` is the controller's copy of a host's ARP request."""
        with self._lock:
            self._cabling.asked(switch, frame)

    def survey(self, switch: str) -> bytes | None:
        """The frame to send through it in this round, if its cables are in doubt."""
        state = self.switches[switch]
        if not self._watching or state.rounds < state.survey_at:
            return None
        state.survey_at = state.rounds + _BETWEEN_SURVEYS if self._dead else math.inf
        return beacon_frame(surveyor=self.topology.address[switch])

    def lost(self, switch: str, reason: str = "") -> None:
        state = self.switches[switch]
        state.in_doubt, state.retry_at = True, 0.0
        if self._watching:
            with self._lock:
                self.health.disconnected(switch, reason)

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
        self.switches[switch].installed, self.switches[switch].survey_at = found, 0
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
            self._notice("switch-restarted", switch, "it had no program, and has it now")
        state.installed, state.in_doubt = entries, False
        if entries is self._plan[switch]:
            state.refusal = ""

    def _planned(self, switch: str) -> list[Entry]:
        with self._lock:
            if (dead := self.health.dead_links()) != self._dead:
                self._dead, self._plan = dead, plan(self.topology, self.policy, dead)
                for state in self.switches.values():
                    state.survey_at = 0
            return self._plan[switch]
