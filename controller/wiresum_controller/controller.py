"""The controller of one fabric: a reconciler, and a session with each switch."""

import time
from collections.abc import Mapping

from wiresum_topologies.graph import Topology

from .client import RefusedError, silence_of
from .events import EventLog
from .reconciler import ROUND, Reconciler
from .routes import Policy
from .session import Session

# Seconds for the switches to start, on a machine that starts a hundred of them at once.
_STARTUP = 180.0


class Controller:
    def __init__(
        self, topology: Topology, policy: Policy, endpoints: Mapping[str, str], log: EventLog
    ) -> None:
        """The first controller of a fabric returns once every switch is programmed."""
        self.topology, self.log = topology, log
        restarted = bool(log.read())
        self.reconciler = Reconciler(topology, policy, log.add, restarted)
        self.sessions = {name: Session(name, at, self.reconciler) for name, at in endpoints.items()}
        if not restarted:
            self._await_switches()
            self.reconciler.watch()
            log.add("controller-started", "controller")

    def _await_switches(self) -> None:
        deadline = time.monotonic() + _STARTUP
        while late := [name for name, session in self.sessions.items() if session.client is None]:
            for state in self.reconciler.switches.values():
                if state.refusal:
                    raise RefusedError(state.refusal)
            if time.monotonic() > deadline:
                raise silence_of(late[0])
            time.sleep(ROUND)
