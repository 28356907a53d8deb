"""The links' loads while calls are under way. A whole run's mean would count the pauses too."""

import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from ..emulator.counts import interface_counts
from ..model.options import FabricOptions
from ..model.reports import merged_spans

_SAMPLE = 0.05  # seconds


class LoadMeter:
    """Without background traffic every byte belongs to a call, and nothing needs to be sampled."""

    def __init__(self, options: FabricOptions, started: float) -> None:
        self._topology, self._started = options.topology, started
        self._times: list[float] = []
        self._bytes: list[Any] = []  # at each time, an array by hop
        self._over = threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self._is_needed = bool(options.background)

    def __enter__(self) -> Self:
        if self._is_needed:
            self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        if self._is_needed:
            self._sampler.join()

    def add_loads(self, report: dict[str, Any], spans: Iterable[Sequence[float]]) -> None:
        busy = np.array(merged_spans(spans))
        if not (seconds := float(np.diff(busy).sum()) if busy.size else 0):
            return
        sampled = dict(zip(self._topology.hops, np.array(self._bytes).T, strict=False))
        for link in report["links"]:
            bits = link["bits_per_second"] * report["seconds"]
            if self._is_needed:
                at_ends = np.interp(busy, self._times, sampled[link["from"], link["to"]])
                bits = 8 * float(np.diff(at_ends).sum())
            link["bits_per_second_in_calls"] = bits / seconds

    def _sample(self) -> None:
        """A host's interface is in another namespace, so its switch's counts what it sent."""
        topology = self._topology
        places = [
            (topology.interface(a, b), 0)
            if topology.tier[a] >= 0
            else (topology.interface(b, a), 1)
            for a, b in topology.hops
        ]
        while True:
            counts = interface_counts()
            self._times.append(time.time() - self._started)
            self._bytes.append(np.array([counts[name][side][1] for name, side in places]))
            if self._over.wait(_SAMPLE):
                return
