"""What a benchmark gives each collective on each rank, and what must come out."""

import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .matrices import counts_of

Array = npt.NDArray[Any]

ROOT = 0

# A rank's data repeat, so that no rank has to draw every other's whole buffer. The period is a
# prime, which no algorithm's pieces are a multiple of.
_PERIOD = 8191

_DIGITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}
_REDUCERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "avg": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "product": np.multiply,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}


def dtype_of(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")  # teaches NumPy the name, but is slow to load
    return np.dtype(name)


@dataclass(frozen=True)
class Data:
    """Every rank's input: random whole numbers, whose reduction is exact in any order."""

    ranks: int
    dtype: str = "float32"
    op: str = "sum"
    seed: int = 0
    traffic: str = "zipf"  # of an alltoallv
    _counts: dict[int, Array] = field(default_factory=dict, init=False, compare=False, repr=False)

    def of(self, rank: int, count: int, start: int = 0) -> Array:
        return self._repeat(self._periods[rank], count, start)

    def reduced(self, count: int, start: int = 0) -> Array:
        return self._repeat(self._reduced_period, count, start)

    def counts(self, piece: int) -> Array:
        """Of an alltoallv. They are kept, since a simulation asks once for each rank."""
        if piece not in self._counts:
            self._counts.clear()
            self._counts[piece] = counts_of(self.traffic, self.ranks, piece, self.seed)
        return self._counts[piece]

    def _repeat(self, period: Array, count: int, start: int) -> Array:
        return np.resize(np.roll(period, -start)[:count].astype(dtype_of(self.dtype)), count)

    @functools.cached_property
    def _reduced_period(self) -> Array:
        total: Array = _REDUCERS[self.op].reduce(self._periods)
        return total / self.ranks if self.op == "avg" else total

    @functools.cached_property
    def _periods(self) -> Array:
        generator, shape = np.random.default_rng(self.seed), (self.ranks, _PERIOD)
        bits = _DIGITS.get(self.dtype, 8 * dtype_of(self.dtype).itemsize - 1)
        bound = max(2, min(1 << 31, (1 << bits) // self.ranks))
        if self.op != "product":
            return generator.integers(bound, size=shape)
        # In each element one rank has a factor, and the others only a sign.
        factors = generator.choice([1] if self.dtype.startswith("u") else [-1, 1], shape)
        holders = generator.integers(self.ranks, size=_PERIOD)
        factors[holders, np.arange(_PERIOD)] = generator.integers(1, bound, _PERIOD)
        return np.asarray(factors)


class Workload(NamedTuple):
    """One rank's part in a call."""

    x: Array | None  # None where the rank gives nothing
    expected: Array | None  # None where it gets nothing, or nothing that is defined
    send_counts: Sequence[int] = ()
    recv_counts: Sequence[int] = ()


_reduced = functools.lru_cache(maxsize=1)(Data.reduced)  # a simulation asks once for each rank


def _allreduce(data: Data, rank: int, count: int) -> Workload:
    return Workload(data.of(rank, count), _reduced(data, count))


def _reduce(data: Data, rank: int, count: int) -> Workload:
    return Workload(data.of(rank, count), data.reduced(count) if rank == ROOT else None)


def _broadcast(data: Data, rank: int, count: int) -> Workload:
    return Workload(data.of(rank, count), data.of(ROOT, count))


@functools.lru_cache(maxsize=1)  # a simulation asks for it once for each rank
def _gathered(data: Data, count: int) -> Array:
    return np.concatenate([data.of(peer, count) for peer in range(data.ranks)])


def _allgather(data: Data, rank: int, count: int) -> Workload:
    return Workload(data.of(rank, count), _gathered(data, count))


def _reduce_scatter(data: Data, rank: int, count: int) -> Workload:
    return Workload(data.of(rank, data.ranks * count), data.reduced(count, rank * count))


def _gather(data: Data, rank: int, count: int) -> Workload:
    return _allgather(data, rank, count) if rank == ROOT else Workload(data.of(rank, count), None)


def _scatter(data: Data, rank: int, count: int) -> Workload:
    whole = data.of(ROOT, data.ranks * count) if rank == ROOT else None
    return Workload(whole, data.of(ROOT, count, rank * count))


def _exchange(data: Data, rank: int, counts: Array) -> Workload:
    """`counts` has a row for each sender, and a column for each receiver."""
    pieces = [data.of(peer, row[rank], row[:rank].sum()) for peer, row in enumerate(counts)]
    x = data.of(rank, counts[rank].sum())
    return Workload(x, np.concatenate(pieces), counts[rank].tolist(), counts[:, rank].tolist())


def _alltoall(data: Data, rank: int, count: int) -> Workload:
    return _exchange(data, rank, np.full((data.ranks, data.ranks), count))


def _alltoallv(data: Data, rank: int, count: int) -> Workload:
    return _exchange(data, rank, data.counts(count))


def _barrier(data: Data, rank: int, count: int) -> Workload:
    return Workload(None, None)


def _sendrecv(data: Data, rank: int, count: int) -> Workload:
    """Each rank sends to the next, round a ring."""
    return Workload(data.of(rank, count), data.of((rank - 1) % data.ranks, count))


def _all_but_own(ranks: int) -> float:
    return (ranks - 1) / ranks


@dataclass(frozen=True)
class Collective:
    """Sizes and counts are nccl-tests'. A size is the bytes of the largest buffer on a rank."""

    name: str
    workload: Callable[[Data, int, int], Workload]  # by rank and count
    bus_factor: Callable[[int], float] = lambda ranks: 1
    in_pieces: bool = False  # its largest buffer has a piece for each rank, of `count` elements
    in_place: bool = False
    reduces: bool = False
    rooted: bool = False
    has_algorithms: bool = True

    def count(self, size: int, data: Data) -> int:
        """The most that fits the size, but at least one."""
        unit = self.size(1, data)
        return max(1, size // unit) if unit else 0

    def size(self, count: int, data: Data) -> int:
        width = 0 if self.workload is _barrier else dtype_of(data.dtype).itemsize
        return count * width * (data.ranks if self.in_pieces else 1)


COLLECTIVES = {
    collective.name: collective
    for collective in (
        Collective(
            "allreduce", _allreduce, lambda n: 2 * _all_but_own(n), in_place=True, reduces=True
        ),
        Collective("reduce", _reduce, in_place=True, reduces=True, rooted=True),
        Collective("broadcast", _broadcast, in_place=True, rooted=True),
        Collective("allgather", _allgather, _all_but_own, in_pieces=True),
        Collective("reduce_scatter", _reduce_scatter, _all_but_own, in_pieces=True, reduces=True),
        Collective("gather", _gather, _all_but_own, in_pieces=True, rooted=True),
        Collective("scatter", _scatter, _all_but_own, in_pieces=True, rooted=True),
        Collective("alltoall", _alltoall, _all_but_own, in_pieces=True),
        Collective("alltoallv", _alltoallv, _all_but_own, in_pieces=True),
        Collective("barrier", _barrier, has_algorithms=False),
        Collective("sendrecv", _sendrecv, has_algorithms=False),
    )
}


class Operands(NamedTuple):
    """Of one call. In place, `out` is `x`."""

    out: Any  # an array, or None
    x: Any
    op: str
    send_counts: Sequence[int]
    recv_counts: Sequence[int]


class Case:
    """One collective at one size, on one rank."""

    def __init__(self, collective: Collective, size: int, data: Data, rank: int) -> None:
        self.collective = collective
        self.count = collective.count(size, data)
        self.size = collective.size(self.count, data)
        self._op = data.op
        self._workload = collective.workload(data, rank, self.count)

    def operands(self, calls: int) -> list[Operands]:
        """Each call has an `out` of its own, so that all can be checked after the last."""
        return [self._fresh_operands() for _ in range(calls)]

    def wrong(self, operands: Sequence[Operands]) -> int:
        """How many elements of the calls' results are wrong."""
        expected = self._workload.expected
        if expected is None:
            return 0
        return sum(int(np.count_nonzero(call.out != expected)) for call in operands)

    def _fresh_operands(self) -> Operands:
        x, expected, send_counts, recv_counts = self._workload
        out = None
        if self.collective.in_place and x is not None:
            out = x = x.copy()
        elif expected is not None:
            out = (expected == 0).astype(expected.dtype)  # so that every element starts out wrong
        return Operands(out, x, self._op, send_counts, recv_counts)
