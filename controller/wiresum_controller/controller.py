"""The controller of one fabric: a reconciler, and a session with each switch."""

import time

from .client import RefusedError, silence_of
from .events import EventLog
from .health import ROUND
from .inventory import Inventory
from .reconciler import Reconciler
from .session import Session

# Seconds for the switches to start, on a machine that starts a hundred of them at once.
_STARTUP = 180.0

# Seconds until a switch that the controller can do without counts as down, and not as slow.
_GRACE = 2.0


class Controller:
    def __init__(self, inventory: Inventory, log: EventLog, needs_all: bool) -> None:
        """With `needs_all` the fabric is new, unless the log is not. It then returns once every
        switch is programmed, or raises. Otherwise it takes the switches as it finds them."""
        self.topology, self.log = inventory.topology, log
        restarted = bool(log.read())
        self.reconciler = Reconciler(self.topology, inventory.policy, log.add, restarted)
        if not needs_all:
            self.reconciler.learn()
        self.sessions = {
            name: Session(name, inventory, self.reconciler) for name in inventory.servers
        }
        if not restarted:
            self._await_switches(needs_all)
            log.add("controller-started", "controller")
            self.reconciler.watch()

    def _await_switches(self, needs_all: bool) -> None:
        deadline = time.monotonic() + (_STARTUP if needs_all else _GRACE)
        while late := [name for name, session in self.sessions.items() if session.client is None]:
            for state in self.reconciler.switches.values():
                if state.refusal and needs_all:
                    raise RefusedError(state.refusal)
            if time.monotonic() > deadline and needs_all:
                raise silence_of(late[0])
            if time.monotonic() > deadline:
                return
            time.sleep(ROUND)
