"""All that an algorithm may depend on."""

from typing import NamedTuple

from ..._engine import Combine, Dtype, Encoding, size_of
from ..layout import Layout

COMBINES = {
    "sum": Combine.SUM,
    "avg": Combine.SUM,
    "min": Combine.MIN,
    "max": Combine.MAX,
    "product": Combine.PRODUCT,
    "band": Combine.AND,
    "bor": Combine.OR,
    "bxor": Combine.XOR,
}

# Collectives in which a rank gives or gets a row for every rank. The others have one row.
BY_ROWS = ("allgather", "reduce_scatter", "gather", "scatter", "alltoall", "alltoallv")

PRECISIONS = ("full", "fast")

# With more hosts, a lane of 16 bits could not hold a word's largest value exactly.
_MOST_NARROW_HOSTS = {Dtype.float16: 16, Dtype.bfloat16: 128}


class Shape(NamedTuple):
    collective: str
    rank: int
    layout: Layout
    elements: int  # in a row
    dtype: Dtype
    op: str = ""  # of those that reduce
    root: int = 0
    parts: int = 1  # elements for each that the caller counts
    send_counts: tuple[int, ...] = ()  # of an alltoallv, whose rows differ
    recv_counts: tuple[int, ...] = ()
    precision: str = "full"
    accepts_lanes: bool = True  # the caller asked for "network", and so for its error bound

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def rows(self) -> int:
        return self.size if self.collective in BY_ROWS else 1

    @property
    def nbytes(self) -> int:
        """Of the largest buffer on any rank."""
        return self.rows * self.elements * size_of(self.dtype)

    @property
    def combine(self) -> Combine:
        return COMBINES[self.op]

    @property
    def divisor(self) -> int:
        return self.size if self.op == "avg" else 1

    @property
    def encoding(self) -> Encoding:
        """Of a sum in the switches. Guarded lanes keep each float's precision, whatever its
        neighbours in a word are."""
        most = _MOST_NARROW_HOSTS.get(self.dtype, 0)
        if self.precision == "fast" and len(self.layout.hosts) <= most:
            return Encoding.NARROW_LANES
        guarded = self.op and "float" in self.dtype.name and not self.accepts_lanes
        return Encoding.GUARDED_LANES if guarded else Encoding.LANES

    @property
    def widest_accumulator(self) -> Dtype:
        inexact = "float" in self.dtype.name and self.op in ("sum", "avg", "product")
        return Dtype.float64 if inexact else self.accumulator

    @property
    def accumulator(self) -> Dtype:
        """The dtype of partial results on the hosts."""
        if self.op in ("sum", "avg", "product") and self.dtype in (Dtype.float16, Dtype.bfloat16):
            return Dtype.float32
        if self.op == "avg" and "int" in self.dtype.name:
            return Dtype.int128 if size_of(self.dtype) == 8 else Dtype.int64
        return self.dtype

    @property
    def carrier(self) -> Dtype:
        """The dtype in which partial results travel from host to host."""
        narrow = self.precision == "fast" and self.dtype in _MOST_NARROW_HOSTS
        return self.dtype if narrow else self.accumulator
