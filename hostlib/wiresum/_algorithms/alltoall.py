"""Every rank has a row for every rank. The rows may differ in length."""

import itertools

from .._schedule import INPUT, OUTPUT, Draft
from .exchanges import others
from .shape import Shape


class _Rows:
    def __init__(self, shape: Shape, draft: Draft, stride: int) -> None:
        self._shape, self._draft, self._stride = shape, draft, stride
        self._sent = shape.send_counts or (shape.elements,) * shape.size
        self._received = shape.recv_counts or self._sent
        self._sent_from = [0, *itertools.accumulate(self._sent)]
        self._received_at = [0, *itertools.accumulate(self._received)]
        order = shape.layout.order
        self.peers = [order[index] for index in others(order, shape.rank)]

    def send(self, peer: int) -> None:
        for chunk in self._draft.chunks(self._sent[peer], self._stride):
            chunk.send(peer, chunk.span(INPUT, self._sent_from[peer]))

    def receive(self, peer: int) -> None:
        for chunk in self._draft.chunks(self._received[peer], self._stride):
            chunk.receive(peer, chunk.span(OUTPUT, self._received_at[peer]))

    def keep_own(self) -> None:
        """If its two counts differ, the opening round ends the call first."""
        rank = self._shape.rank
        for chunk in self._draft.chunks(min(self._sent[rank], self._received[rank]), self._stride):
            source = chunk.span(INPUT, self._sent_from[rank])
            chunk.copy(source, chunk.span(OUTPUT, self._received_at[rank]))


def direct(shape: Shape, draft: Draft, stride: int) -> None:
    rows = _Rows(shape, draft, stride)
    for peer in rows.peers:
        rows.send(peer)
    rows.keep_own()
    for peer in reversed(rows.peers):
        rows.receive(peer)


def pairwise(shape: Shape, draft: Draft, stride: int) -> None:
    """In round k, each rank sends to the one k ahead, and receives from the one k behind."""
    rows = _Rows(shape, draft, stride)
    for ahead, behind in zip(rows.peers, reversed(rows.peers), strict=True):
        rows.send(ahead)
        rows.receive(behind)
    rows.keep_own()
