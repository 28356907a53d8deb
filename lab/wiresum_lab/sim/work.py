"""What a communicator calls, its data, and what must come out."""

import numpy as np

from ..model.matrices import counts_of
from ..model.simulation import Settings
from ..model.workloads import COLLECTIVES, ROOT, Array, Data


class Work:
    """Each rank's two buffers lie in the memory that the simulator maps too, from `start` on."""

    def __init__(self, settings: Settings, ranks: int, size: int, seed: int, start: int) -> None:
        self.collective = collective = COLLECTIVES[settings.collective]
        self.data = Data(ranks, seed=seed, traffic=settings.traffic)
        self.count = collective.count(size, self.data)
        self.size = collective.size(self.count, self.data)
        self.counts = None
        if collective.name == "alltoallv":
            self.counts = counts_of(settings.traffic, ranks, self.count, seed)
        self.places: list[tuple[range, range]] = []  # in elements
        self.end = start
        for rank in range(ranks):
            given, taken = self._lengths(rank)
            x = self._take(given)
            self.places.append((x, x if collective.in_place else self._take(taken)))

    def _take(self, length: int) -> range:
        self.end += length
        return range(self.end - length, self.end)

    def _lengths(self, rank: int) -> tuple[int, int]:
        if self.counts is not None:
            return int(self.counts[rank].sum()), int(self.counts[:, rank].sum())
        row, whole = self.count, self.size // 4
        at_root = whole * (rank == ROOT)
        return {
            "allgather": (row, whole),
            "reduce_scatter": (whole, row),
            "gather": (row, at_root),
            "scatter": (at_root, row),
        }.get(self.collective.name, (whole, whole))

    def fill(self, memory: Array) -> None:
        for rank, (x, out) in enumerate(self.places):
            if out != x:
                memory[out.start : out.stop] = np.nan
            if x:
                memory[x.start : x.stop] = self.collective.workload(self.data, rank, self.count).x

    def wrong(self, memory: Array) -> int:
        """How many elements are."""
        wrong = 0
        for rank, (_, out) in enumerate(self.places):
            expected = self.collective.workload(self.data, rank, self.count).expected
            if expected is not None:
                wrong += int(np.count_nonzero(memory[out.start : out.stop] != expected))
        return wrong
