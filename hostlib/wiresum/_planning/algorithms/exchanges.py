"""Three ways for a group of ranks to reduce-scatter and to all-gather.

Each member owns one *piece* of the data, and lists of pieces are in the order of the group.
"""

import abc
import itertools
from collections.abc import Iterator, Sequence

from ..._engine import Combine
from ..schedule import Chunk, Span
from .shape import Shape

Group = Sequence[int]
Pieces = Sequence[Span]
Host = tuple[int, ...]


def others(group: Group, rank: int) -> list[int]:
    """Indices into the group, from the one after this rank, so that all begin at different ones."""
    own = group.index(rank)
    return [*range(own + 1, len(group)), *range(own)]


def absorb(shape: Shape, chunk: Chunk, peers: Sequence[int], total: Span) -> None:
    """Combines into `total` what each peer sends, in the tensor's own dtype."""
    if chunk.dtype_of(total) is shape.dtype:
        for peer in peers:
            chunk.receive(peer, total, combine=shape.combine)
    elif peers:
        landing = chunk.scratch(shape.dtype, total.length)
        for peer in peers:
            chunk.receive(peer, landing)
            chunk.copy(landing, total, shape.combine)


class Exchange(abc.ABC):
    """Writes one rank's steps for one chunk."""

    def __init__(self, shape: Shape, chunk: Chunk) -> None:
        self.shape = shape
        self.chunk = chunk

    def hosts(self) -> Sequence[Host]:
        """In the order that suits this exchange."""
        return self.shape.layout.tour

    def ranks(self) -> Group:
        return self.shape.layout.order

    @abc.abstractmethod
    def reduce_scatter(self, group: Group, pieces: Pieces, target: Span) -> None:
        """Puts the final result for this rank's piece into `target`."""

    @abc.abstractmethod
    def allgather(self, group: Group, pieces: Pieces) -> None:
        """Fills in the others' pieces around this rank's."""

    def allreduce(self, group: Group, source: Span, target: Span) -> None:
        pieces = target.cut(len(group))
        self.reduce_scatter(group, source.cut(len(group)), pieces[group.index(self.shape.rank)])
        self.allgather(group, pieces)


class Direct(Exchange):
    """Every piece goes straight to or from its owner, so no partial result travels."""

    def reduce_scatter(self, group: Group, pieces: Pieces, target: Span) -> None:
        shape, chunk = self.shape, self.chunk
        turns = others(group, shape.rank)
        for index in turns:
            chunk.send(group[index], pieces[index])
        total = chunk.scratch(shape.accumulator, target.length)
        chunk.copy(pieces[group.index(shape.rank)], total)
        absorb(shape, chunk, [group[index] for index in reversed(turns)], total)
        chunk.copy(total, target, divisor=shape.divisor)

    def allgather(self, group: Group, pieces: Pieces) -> None:
        turns, own = others(group, self.shape.rank), pieces[group.index(self.shape.rank)]
        for index in turns:
            self.chunk.send(group[index], own)
        for index in reversed(turns):
            self.chunk.receive(group[index], pieces[index])


class Relay(Exchange):
    """Partial results travel from rank to rank, in accumulators."""

    @abc.abstractmethod
    def combine(self, group: Group, partials: Pieces, how: Combine) -> None:
        """Leaves this rank's piece complete."""

    def reduce_scatter(self, group: Group, pieces: Pieces, target: Span) -> None:
        shape, chunk = self.shape, self.chunk
        lengths = [piece.length for piece in pieces]
        whole = chunk.scratch(shape.accumulator, sum(lengths))
        chunk.collect(pieces, whole)
        partials = whole.divide(lengths)
        self.combine(group, partials, shape.combine)
        chunk.copy(partials[group.index(shape.rank)], target, divisor=shape.divisor)


class Ring(Relay):
    def combine(self, group: Group, partials: Pieces, how: Combine) -> None:
        self._circulate(group, partials, how, lag=1)

    def allgather(self, group: Group, pieces: Pieces) -> None:
        self._circulate(group, pieces, Combine.REPLACE, lag=0)

    def _circulate(self, group: Group, pieces: Pieces, how: Combine, lag: int) -> None:
        size, own = len(group), group.index(self.shape.rank)
        for turn in range(lag, lag + size - 1):
            self.chunk.send(group[(own + 1) % size], pieces[own - turn])
            self.chunk.receive(group[own - 1], pieces[own - turn - 1], combine=how)


def _spread(size: int) -> list[int]:
    """An order in which neighbours end up half the length apart."""
    if size == 1:
        return [0]
    evens, odds = _spread((size + 1) // 2), _spread(size // 2)
    return [2 * index for index in evens] + [2 * index + 1 for index in odds]


class Recursive(Relay):
    """Halving and doubling around a circle, which fits any number of ranks.

    The round that moves half of the data pairs ranks half the circle apart. So the circle is
    ordered to make those neighbours in the fabric.
    """

    def hosts(self) -> Sequence[Host]:
        tour = self.shape.layout.tour
        return [tour[index] for index in _spread(len(tour))]

    def ranks(self) -> Group:
        order = self.shape.layout.order
        return [order[index] for index in _spread(len(order))]

    def combine(self, group: Group, partials: Pieces, how: Combine) -> None:
        for ahead, behind, far, near in self._rounds(group, partials):
            self.chunk.send(ahead, *far)
            self.chunk.receive(behind, *near, combine=how)

    def allgather(self, group: Group, pieces: Pieces) -> None:
        for ahead, behind, far, near in reversed(list(self._rounds(group, pieces))):
            self.chunk.send(behind, *near)
            self.chunk.receive(ahead, *far)

    def _rounds(self, group: Group, pieces: Pieces) -> Iterator[tuple[int, int, Pieces, Pieces]]:
        """Two peers, and the pieces that this rank shares with each, as the distance halves."""
        size, own = len(group), group.index(self.shape.rank)
        onward = list(itertools.chain(pieces[own:], pieces[:own]))
        held = size
        while held > 1:
            distance = (held + 1) // 2
            ahead, behind = group[(own + distance) % size], group[own - distance]
            yield ahead, behind, onward[distance:held], onward[: held - distance]
            held = distance
