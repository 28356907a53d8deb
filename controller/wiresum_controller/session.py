"""Drives the reconciler for one switch over P4Runtime, through any number of its deaths."""

import contextlib
import threading
import time
from functools import partial

from wiresum.wire import ETHERTYPE_BEACON, ETHERTYPE_CLOCK, Clock

from .cabling import ETHERTYPE_ARP
from .client import DeposedError, RefusedError, SwitchClient, SwitchError
from .health import ROUND
from .inventory import Inventory
from .program import changes, entries_among, installation, purges
from .reconciler import BEACON, RETRY, Reconciler

_TICK = bytes(12) + ETHERTYPE_CLOCK.to_bytes(2) + bytes(Clock())


class Session:
    def __init__(self, switch: str, inventory: Inventory, reconciler: Reconciler) -> None:
        self.client: SwitchClient | None = None  # while the switch is in service and connected
        self._switch, self._reconciler = switch, reconciler
        address, device_id = inventory.servers[switch]
        self._connect = partial(
            SwitchClient, switch, address, 0.2, device_id, inventory.tls, inventory.program
        )
        # Slower than a switch's own clock, since each packet costs the controller a message.
        self._tick = 4 * reconciler.policy.timing(reconciler.topology).tick
        self._state = reconciler.switches[switch]
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while True:
            try:
                with contextlib.closing(self._connect()) as client:
                    self._serve(client)
            except RefusedError as error:
                self.client = None
                self._reconciler.refused(self._switch, str(error), time.monotonic())
                time.sleep(RETRY)
            except SwitchError as error:
                was_there, self.client = self.client is not None, None
                self._reconciler.lost(self._switch, "" if was_there else str(error))
                time.sleep(ROUND)

    def _serve(self, client: SwitchClient) -> None:
        """Only the primary can send beacons, so a deposed controller passes no verdict."""
        while True:
            for is_primary in client.standings():
                self._reconciler.arbitrated(self._switch, is_primary)
            if self._state.deposed:
                self.client = client
            self._reconcile(client)
            if self.client and not self._state.deposed:
                self._round(client)
            else:
                time.sleep(ROUND)

    def _round(self, client: SwitchClient) -> None:
        client.send(BEACON)
        if survey := self._reconciler.survey(self._switch):
            client.send(survey)
        until = (sent := time.monotonic()) + ROUND
        answered = False
        while (left := until - time.monotonic()) > 0:
            if not self._reconciler.health.has_clock(self._switch):
                client.send(_TICK)
                left = min(left, self._tick)
            if frame := client.receive(ETHERTYPE_BEACON, left):
                answered |= self._reconciler.answered(self._switch, frame, time.monotonic() - sent)
            self._reconcile(client)
        while frame := client.receive(ETHERTYPE_ARP, 0):
            self._reconciler.asked(self._switch, frame)
        self._reconciler.woke(time.monotonic() - until)
        if not answered:
            self._reconciler.answered(self._switch, None)

    def _reconcile(self, client: SwitchClient) -> None:
        """A switch that refuses a write still forwards, so the rounds go on."""
        try:
            if self._reconciler.must_read(self._switch, time.monotonic()):
                self._adopt(client)
                self.client = client
            if entries := self._reconciler.due(self._switch):
                if updates := list(changes(self._state.installed, entries, client.program)):
                    client.write(updates)
                self._reconciler.wrote(self._switch, entries)
        except DeposedError:
            pass  # the stream brings the notice
        except RefusedError as error:
            self._reconciler.refused(self._switch, str(error), time.monotonic())

    def _adopt(self, client: SwitchClient) -> None:
        """A switch that already runs the program keeps its slots and its entries."""
        if not (has_program := client.has_program()):
            client.push_program()
        held = client.entities() if has_program else []
        entries = self._reconciler.adopt(self._switch, entries_among(held, client.program))
        updates = installation(
            self._reconciler.topology, self._switch, entries, held, client.program
        )
        for batch in (*purges(updates), updates):
            client.write(batch)
        self._reconciler.wrote(self._switch, entries)
