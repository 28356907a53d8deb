"""Keeps one switch programmed and watched, through any number of its deaths."""

import contextlib
import threading
import time
from typing import Protocol

from wiresum.wire import Beacon
from wiresum_topologies.graph import Topology

from .client import SwitchClient, SwitchError
from .program import Entry, changes, installation

# Seconds from one beacon to the next. Four lost ones, and new routes, fit in 300 ms.
ROUND = 0.045


class Overseer(Protocol):
    topology: Topology

    def wanted(self, switch: str) -> list[Entry]: ...
    def is_settled(self) -> bool: ...
    def programmed(self, switch: str) -> None: ...
    def answered(self, switch: str, beacon: Beacon | None) -> None: ...
    def lost(self, switch: str) -> None: ...


class Session:
    def __init__(self, switch: str, endpoint: str, overseer: Overseer) -> None:
        self.client: SwitchClient | None = None  # while the switch is programmed and connected
        self.installed: list[Entry] = []
        self.error: SwitchError | None = None  # why it is not
        self._switch = switch
        self._endpoint = endpoint
        self._overseer = overseer
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while True:
            try:
                with contextlib.closing(SwitchClient(self._switch, self._endpoint, 0.2)) as client:
                    self._adopt(client)
                    self.client, self.error = client, None
                    while True:
                        self._round(client)
            except SwitchError as error:
                self.client, self.error = None, error
                self._overseer.lost(self._switch)
                time.sleep(ROUND)

    def _adopt(self, client: SwitchClient) -> None:
        """A switch that already runs the program keeps its slots and its entries."""
        if (found := client.entries()) is not None:
            self.installed = found
            return
        client.push_program()
        self.installed = self._overseer.wanted(self._switch)
        client.write(installation(self._overseer.topology, self._switch, self.installed))
        self._overseer.programmed(self._switch)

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
        wanted = self._overseer.wanted(self._switch)
        if wanted is not self.installed and self._overseer.is_settled():
            if updates := list(changes(self.installed, wanted)):
                client.write(updates)
            self.installed = wanted
