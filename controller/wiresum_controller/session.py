"""Keeps one switch programmed and watched, through any number of its deaths."""

import contextlib
import threading
import time
from typing import Protocol

from wiresum.wire import Beacon
from wiresum_topologies.graph import Topology

from .client import DeposedError, RefusedError, SwitchClient, SwitchError
from .program import Entry, changes, entries_among, installation, purges

# Seconds from one beacon to the next. Four lost ones, and new routes, fit in 300 ms.
ROUND = 0.045

# Seconds until a switch is asked again for what it has refused.
_RETRY = 1.0


class Overseer(Protocol):
    topology: Topology

    def wanted(self, switch: str) -> list[Entry]: ...
    def is_settled(self) -> bool: ...
    def programmed(self, switch: str) -> None: ...
    def answered(self, switch: str, beacon: Beacon | None) -> None: ...
    def lost(self, switch: str) -> None: ...
    def refused(self, switch: str, error: RefusedError) -> None: ...
    def deposed(self, switch: str) -> None: ...
    def reinstated(self, switch: str) -> None: ...


class Session:
    def __init__(self, switch: str, endpoint: str, overseer: Overseer) -> None:
        self.client: SwitchClient | None = None  # while the switch is in service and connected
        self.installed: list[Entry] = []
        self._switch = switch
        self._endpoint = endpoint
        self._overseer = overseer
        self._deposed = False
        self._in_doubt = True  # the switch may hold something other than `installed`
        self._refusal = ""  # the last one, until the switch holds what is wanted
        self._retry_at = 0.0
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while True:
            try:
                with contextlib.closing(SwitchClient(self._switch, self._endpoint, 0.2)) as client:
                    self._in_doubt, self._retry_at = True, 0.0
                    self._serve(client)
            except RefusedError as error:
                self.client = None
                self._note_refusal(error)
                time.sleep(_RETRY)
            except SwitchError:
                self.client = None
                self._overseer.lost(self._switch)
                time.sleep(ROUND)

    def _serve(self, client: SwitchClient) -> None:
        """Only the primary can send beacons, so a deposed controller passes no verdict."""
        while True:
            self._follow_arbitration(client)
            if self._deposed:
                self.client = client
            else:
                self._reconcile(client)
            if self.client and not self._deposed:
                self._round(client)
            else:
                time.sleep(ROUND)

    def _follow_arbitration(self, client: SwitchClient) -> None:
        for is_primary in client.standings():
            if is_primary == self._deposed:
                self._deposed, self._in_doubt = not is_primary, True
                (self._overseer.reinstated if is_primary else self._overseer.deposed)(self._switch)

    def _round(self, client: SwitchClient) -> None:
        client.send_beacon()
        until = time.monotonic() + ROUND
        answered = False
        while (left := until - time.monotonic()) > 0:
            if beacon := client.next_beacon(left):
                answered = True
                self._overseer.answered(self._switch, beacon)
            self._reconcile(client)
        if not answered:
            self._overseer.answered(self._switch, None)

    def _reconcile(self, client: SwitchClient) -> None:
        """A switch that refuses a write still forwards, so the rounds go on."""
        if time.monotonic() < self._retry_at:
            return
        wanted = self._overseer.wanted(self._switch)
        try:
            if self._in_doubt:
                self._adopt(client, wanted)
                self.client, self._in_doubt = client, False
            if wanted is not self.installed and self._overseer.is_settled():
                if updates := list(changes(self.installed, wanted)):
                    client.write(updates)
                self.installed = wanted
            if wanted is self.installed:
                self._refusal = ""
        except DeposedError:  # the stream brings the notice
            self._in_doubt = True
        except RefusedError as error:
            self._in_doubt, self._retry_at = True, time.monotonic() + _RETRY
            self._note_refusal(error)

    def _adopt(self, client: SwitchClient, wanted: list[Entry]) -> None:
        """A switch that already runs the program keeps its slots and its entries."""
        if not (has_program := client.has_program()):
            client.push_program()
        held = client.entities() if has_program else []
        # Until it has its default entries a switch answers no beacon, so those cannot wait.
        defaults = [entry for entry in wanted if not entry.match]
        entries = found + defaults if (found := entries_among(held)) else wanted
        updates = installation(self._overseer.topology, self._switch, entries, held)
        for batch in (*purges(updates), updates):
            client.write(batch)
        self.installed = entries
        if not found:
            self._overseer.programmed(self._switch)

    def _note_refusal(self, error: RefusedError) -> None:
        if str(error) != self._refusal:
            self._refusal = str(error)
            self._overseer.refused(self._switch, error)
