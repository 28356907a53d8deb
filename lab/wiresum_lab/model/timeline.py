"""What faults do as time passes, and what the report says of each.

A fault is a script that yields each moment that it waits for. The emulator plays every script on
a thread, and the simulator steps them between its events. Faults may overlap: a node stays off
until the last fault on it is lifted, and of several rates on a link, the latest holds.
"""

import contextlib
import threading
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from typing import Any, Protocol

from wiresum_topologies.graph import Hop
from wiresum_topologies.units import format_duration

from ..terminal import say
from .faults import Fault

Record = dict[str, Any]

# It yields seconds since the start. Closing it says that the run is over.
Script = Generator[float, None, None]

# A reordered packet is overtaken by up to so many full ones.
_REORDER_BLOCKS = 5


class Target(Protocol):
    """A fabric that faults can act on. Times are in seconds, and rates in bits a second."""

    def elapsed(self) -> float: ...

    def impair(self, hops: tuple[Hop, ...], impairment: str, chance: float, hold: float) -> int:
        """Returns a handle for `lift`."""

    def lift(self, handle: int) -> int:
        """Returns how many packets the impairment touched."""

    def set_rate(self, hop: Hop, rate: int | None) -> None:
        """None is the topology's rate."""

    def turn(self, node: str, kind: str, on: bool) -> None:
        """`kind` is kill, pause or stop-clock."""

    def packets_for(self, node: str, kind: str) -> int:
        """A counter that grows by each packet that the node misses while it is turned off."""


class Timeline:
    def __init__(self, target: Target, block_seconds: float) -> None:
        self._target, self._reorder_hold = target, _REORDER_BLOCKS * block_seconds
        self._records: list[Record] = []
        self._rate_faults: list[Fault] = []
        self._turned_off: Counter[tuple[str, str]] = Counter()  # by how many faults
        # One for each node, since a switch takes a while to start, and other faults must not wait.
        self._node_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._rate_lock = threading.Lock()

    def script(self, fault: Fault) -> Script:
        record = {"fault": fault.text, "struck_at": None, "lifted_at": None, "packets": 0}
        self._records.append(record)
        return self._play(fault, record)

    def records(self) -> list[Record]:
        """For the report, once every script is closed."""
        for record in (each for each in self._records if each["struck_at"] is None):
            took = format_duration(self._target.elapsed())
            say(f"{record['fault']} never struck: the run was over after {took}")
        return self._records

    def _play(self, fault: Fault, record: Record) -> Script:
        yield fault.start
        record["struck_at"] = self._target.elapsed()
        with (self._on_links if fault.hops else self._on_node)(fault, record):
            yield fault.start if fault.kind == "restart" else fault.end
        record["lifted_at"] = self._target.elapsed()

    @contextlib.contextmanager
    def _on_links(self, fault: Fault, record: Record) -> Iterator[None]:
        impairment, chance, hold = {
            "loss": ("lose", fault.value, 0),
            "down": ("lose", 1, 0),
            "duplicate": ("duplicate", fault.value, 0),
            "corrupt": ("corrupt", fault.value, 0),
            "reorder": ("reorder", fault.value, self._reorder_hold),
            "delay": ("delay", 1, fault.value),
            "rate": ("none", 1, 0),  # it only counts the packets that pass
        }[fault.kind]
        handle = self._target.impair(fault.hops, impairment, chance, hold)
        try:
            self._set_rates(fault, in_force=True)
            yield
        finally:
            self._set_rates(fault, in_force=False)
            record["packets"] = self._target.lift(handle)

    def _set_rates(self, fault: Fault, in_force: bool) -> None:
        if fault.kind != "rate":
            return
        with self._rate_lock:
            (self._rate_faults.append if in_force else self._rate_faults.remove)(fault)
            for hop in fault.hops:
                rates = [int(each.value) for each in self._rate_faults if hop in each.hops]
                self._target.set_rate(hop, rates[-1] if rates else None)

    @contextlib.contextmanager
    def _on_node(self, fault: Fault, record: Record) -> Iterator[None]:
        node, kind = fault.target, "kill" if fault.kind == "restart" else fault.kind
        before = self._target.packets_for(node, kind)
        self._hold(node, kind, 1)
        try:
            yield
        except GeneratorExit:
            if kind != "kill":  # nothing is started again for a run that is over
                self._hold(node, kind, -1)
            raise
        else:
            self._hold(node, kind, -1)
        finally:
            record["packets"] = self._target.packets_for(node, kind) - before

    def _hold(self, node: str, kind: str, change: int) -> None:
        with self._node_locks[node]:
            was_on = not self._turned_off[node, kind]
            self._turned_off[node, kind] += change
            if (on := not self._turned_off[node, kind]) != was_on:
                self._target.turn(node, kind, on)
