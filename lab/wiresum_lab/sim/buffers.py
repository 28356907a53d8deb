"""The buffers of a communicator's ranks: what goes in, and what must come out."""

from functools import cached_property

import numpy as np

from ..model.calls import Call
from ..model.workloads import COLLECTIVES, ROOT, Array, Data


class Buffers:
    def __init__(self, call: Call, ranks: int, size: int, seed: int) -> None:
        self.collective = collective = COLLECTIVES[call.collective]
        self.data = Data(ranks, seed=seed, traffic=call.traffic)
        self.count = collective.count(size, self.data)
        self.size = collective.size(self.count, self.data)
        self.counts = None
        if collective.name == "alltoallv":
            self.counts = self.data.counts(self.count)
        self.lengths = [self._lengths(rank) for rank in range(ranks)]  # of its input and output

    @property
    def nbytes(self) -> int:
        return 4 * sum(
            given if self.collective.in_place else given + taken for given, taken in self.lengths
        )

    @cached_property
    def arrays(self) -> list[tuple[Array, Array]]:
        """Each rank's input and output. They are made late, once it is known that they fit."""
        arrays = []
        for given, taken in self.lengths:
            x = np.empty(given, np.float32)
            arrays.append((x, x if self.collective.in_place else np.empty(taken, np.float32)))
        return arrays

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

    def fill(self) -> None:
        for rank, (x, out) in enumerate(self.arrays):
            if out is not x:
                out[:] = np.nan
            if x.size:
                x[:] = self.collective.workload(self.data, rank, self.count).x

    def count_wrong(self) -> int:
        """The elements, of all ranks, that are not as expected."""
        wrong = 0
        for rank, (_, out) in enumerate(self.arrays):
            expected = self.collective.workload(self.data, rank, self.count).expected
            if expected is not None:
                wrong += int(np.count_nonzero(out != expected))
        return wrong
