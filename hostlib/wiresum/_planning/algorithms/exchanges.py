"""Three ways for a group of ranks to reduce-scatter and to all-gather.

Each member owns one *piece* of the data, and lists of pieces are in the order of the group.
"""

import abc
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from ..._engine import Combine, Dtype, size_of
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
    for peer in peers:
        chunk.receive_onto(peer, shape.dtype, [total], [total], shape.combine)


def fold(
    shape: Shape,
    chunk: Chunk,
    own: Span,
    messages: Sequence[tuple[int, Dtype]],
    target: Span,
    divisor: int = 1,
) -> None:
    """Combines `own` with what each peer sends in that dtype, and puts the result in `target`."""
    if not messages:
        chunk.copy(own, target, divisor=divisor)
        return
    *earlier, last = messages
    total = chunk.scratch(shape.accumulator, own.length) if earlier else own
    for message in earlier:
        chunk.receive_onto(*message, [own], [total], shape.combine)
        own = total
    chunk.receive_onto(*last, [own], [target], shape.combine, divisor)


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
        messages = [(group[index], shape.dtype) for index in reversed(turns)]
        fold(shape, chunk, pieces[group.index(shape.rank)], messages, target, shape.divisor)

    def allgather(self, group: Group, pieces: Pieces) -> None:
        turns, own = others(group, self.shape.rank), pieces[group.index(self.shape.rank)]
        for index in turns:
            self.chunk.send(group[index], own)
        for index in reversed(turns):
            self.chunk.receive(group[index], pieces[index])


class Round(NamedTuple):
    """This rank sends some pieces to one peer, and receives some from another."""

    ahead: int
    behind: int
    sent: Sequence[int]  # indices into the group
    received: Sequence[int]

    def run(self, chunk: Chunk, pieces: Pieces, how: Combine = Combine.REPLACE) -> None:
        chunk.send(self.ahead, *(pieces[index] for index in self.sent))
        chunk.receive(self.behind, *(pieces[index] for index in self.received), combine=how)


class Relay(Exchange):
    """Partial results travel from rank to rank."""

    @abc.abstractmethod
    def _rounds(self, group: Group) -> list[Round]:
        """Those that combine. The last receives just this rank's piece, and completes it."""

    def combine(self, group: Group, partials: Pieces, how: Combine) -> None:
        """In place. It leaves this rank's piece complete."""
        for each in self._rounds(group):
            each.run(self.chunk, partials, how)

    def reduce_scatter(self, group: Group, pieces: Pieces, target: Span) -> None:
        """A piece is read and sent as it lies, until something has been combined with it."""
        shape, chunk, rounds = self.shape, self.chunk, self._rounds(group)
        lengths = [piece.length for piece in pieces]
        whole = chunk.scratch(shape.carrier, sum(lengths))
        partials, held = whole.divide(lengths), list(pieces)
        given = chunk.dtype_of(max(pieces, key=lambda piece: piece.length))
        if rounds and size_of(given) > size_of(shape.carrier):
            chunk.collect(pieces, whole)
            held, given = list(partials), shape.carrier
        dtypes = [given] * len(pieces)
        if not rounds:
            chunk.copy(held[0], target, divisor=shape.divisor)
        for number, (ahead, behind, sent, received) in enumerate(rounds, 1):
            chunk.send(ahead, *(held[index] for index in sent))
            # All ranks are at the same point, so each piece comes in the dtype in which one goes.
            pairs = list(zip((dtypes[index] for index in sent), received, strict=True))
            for carried, run in groupby(pairs, itemgetter(0)):
                indices = [index for _, index in run]
                terms = [held[index] for index in indices]
                if number == len(rounds):
                    targets, divisor = [target], shape.divisor
                else:
                    targets, divisor = [partials[index] for index in indices], 1
                chunk.receive_onto(behind, carried, terms, targets, shape.combine, divisor)
            for index in received:
                held[index], dtypes[index] = partials[index], shape.carrier


class Ring(Relay):
    def allgather(self, group: Group, pieces: Pieces) -> None:
        for each in self._rounds(group, lag=0):
            each.run(self.chunk, pieces)

    def _rounds(self, group: Group, lag: int = 1) -> list[Round]:
        size, own = len(group), group.index(self.shape.rank)
        ahead, behind = group[(own + 1) % size], group[own - 1]
        turns = range(lag, lag + size - 1)
        return [Round(ahead, behind, [own - turn], [own - turn - 1]) for turn in turns]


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

    def allgather(self, group: Group, pieces: Pieces) -> None:
        for ahead, behind, far, near in reversed(self._rounds(group)):
            Round(behind, ahead, near, far).run(self.chunk, pieces)

    def _rounds(self, group: Group) -> list[Round]:
        """The distance to the two peers halves with each."""
        size, own = len(group), group.index(self.shape.rank)
        onward, held, rounds = [*range(own, size), *range(own)], size, []
        while held > 1:
            distance = (held + 1) // 2
            ahead, behind = group[(own + distance) % size], group[own - distance]
            rounds.append(Round(ahead, behind, onward[distance:held], onward[: held - distance]))
            held = distance
        return rounds
