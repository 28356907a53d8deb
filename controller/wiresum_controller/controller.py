"""The controller of one fabric. It is never on the data path."""

import threading
import time
from collections.abc import Mapping

from wiresum.wire import Beacon
from wiresum_topologies.graph import Topology

from .client import RefusedError, SwitchError
from .events import EventLog
from .health import Health
from .program import Entry
from .routes import Policy, plan
from .session import ROUND, Session

# Seconds for the switches to start, on a machine that starts a hundred of them at once.
_STARTUP = 180.0

# Rounds after its own restart in which it changes nothing: it must learn which links are dead.
_LEARNING = 10


class Controller:
    def __init__(
        self, topology: Topology, policy: Policy, endpoints: Mapping[str, str], log: EventLog
    ) -> None:
        self.topology, self.policy, self.log = topology, policy, log
        self.health = Health(topology, log.add)
        self._lock = threading.Lock()
        self._dead = self.health.dead_links()
        self._plan = plan(topology, policy)
        self._rounds = dict.fromkeys(topology.switches, 0)
        self._refusal: RefusedError | None = None  # one that keeps the fabric from starting
        self._watching = resumed = bool(log.read())
        self.sessions = {switch: Session(switch, endpoints[switch], self) for switch in endpoints}
        if not resumed:
            self._await_switches()
            self._watching = True
        log.add("controller-restarted" if resumed else "controller-started", "controller")

    def _await_switches(self) -> None:
        deadline = time.monotonic() + _STARTUP
        for switch, session in self.sessions.items():
            while session.client is None or self._refusal:
                if self._refusal:
                    raise self._refusal
                if time.monotonic() > deadline:
                    raise SwitchError(f"{switch} does not answer P4Runtime")
                time.sleep(ROUND)

    def wanted(self, switch: str) -> list[Entry]:
        return self._plan[switch]

    def is_settled(self) -> bool:
        return max(self._rounds.values()) >= _LEARNING

    def programmed(self, switch: str) -> None:
        if self._watching:
            self.log.add("switch-restarted", switch, "it had lost its program, and has it again")

    def answered(self, switch: str, beacon: Beacon | None) -> None:
        if not self._watching:
            return
        with self._lock:
            if beacon is None:
                self.health.unanswered(switch)
            else:
                self._rounds[switch] += 1
                self.health.reported(switch, beacon.heard, beacon.silence / 1e6)
            self._replan()

    def lost(self, switch: str) -> None:
        if self._watching:
            with self._lock:
                self.health.disconnected(switch)
                self._replan()

    def refused(self, switch: str, error: RefusedError) -> None:
        if self._watching:
            self.log.add("request-refused", switch, str(error))
        else:
            self._refusal = error

    def deposed(self, switch: str) -> None:
        detail = "another client is its primary, so it gets no beacons and no new routes"
        self.log.add("controller-deposed", switch, detail)

    def reinstated(self, switch: str) -> None:
        self.log.add("controller-reinstated", switch)

    def _replan(self) -> None:
        if (dead := self.health.dead_links()) != self._dead:
            self._dead, self._plan = dead, plan(self.topology, self.policy, dead)
