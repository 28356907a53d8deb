"""Every rank has a row for every rank. The rows may differ in length."""

import itertools

from ..._engine import Action, size_of
from ..schedule import INPUT, OUTPUT, DeferredPlan, Draft, Schedule
from .exchanges import others
from .pipelines import is_fast
from .shape import Shape

# More than this at once, from every rank, overflows the queues before slow links.
_BURST_BYTES = 128 << 10

# "fast" sends a row with the opening round if a rank's rows, were all as long, would fit in this.
_SHORT_ROWS_BYTES = 96 << 10

# A receiver asks for twice so many chunks ahead, which a switch's queue still holds. With more, the
# links to the busiest hosts would still be draining when all senders have finished.
_SLOT_BYTES, _SECTIONS, _RAIL_DEPTH = 16 << 10, 4, 3


class _Rows:
    def __init__(self, shape: Shape, draft: Draft, stride: int) -> None:
        self._shape, self._draft, self._stride = shape, draft, stride
        self.sent = shape.send_counts or (shape.elements,) * shape.size
        self.received = shape.recv_counts or self.sent
        self._sent_from = [0, *itertools.accumulate(self.sent)]
        self._received_at = [0, *itertools.accumulate(self.received)]
        order = shape.layout.order
        self.peers = [order[index] for index in others(order, shape.rank)]

    def send(self, peer: int) -> None:
        for chunk in self._draft.chunks(self.sent[peer], self._stride):
            chunk.send(peer, chunk.span(INPUT, self._sent_from[peer]))

    def receive(self, peer: int) -> None:
        for chunk in self._draft.chunks(self.received[peer], self._stride):
            chunk.receive(peer, chunk.span(OUTPUT, self._received_at[peer]))

    def keep_own(self) -> None:
        """If its two counts differ, the opening round ends the call first."""
        rank = self._shape.rank
        for chunk in self._draft.chunks(min(self.sent[rank], self.received[rank]), self._stride):
            source = chunk.span(INPUT, self._sent_from[rank])
            chunk.copy(source, chunk.span(OUTPUT, self._received_at[rank]))


def _in_rounds(rows: _Rows, ahead: int) -> None:
    """The k-th send goes to the rank k further on. Sends may be so many ahead of the receives."""
    for peer in rows.peers[:ahead]:
        rows.send(peer)
    for turn, peer in enumerate(reversed(rows.peers), ahead):
        rows.receive(peer)
        if turn < len(rows.peers):
            rows.send(rows.peers[turn])
    rows.keep_own()


def direct(shape: Shape, draft: Draft, stride: int) -> None:
    rows = _Rows(shape, draft, stride)
    totals = itertools.accumulate(rows.sent[peer] * size_of(shape.dtype) for peer in rows.peers)
    ahead = shape.size if is_fast(shape) else sum(total <= _BURST_BYTES for total in totals)
    _in_rounds(rows, max(1, ahead))


def pairwise(shape: Shape, draft: Draft, stride: int) -> None:
    _in_rounds(_Rows(shape, draft, stride), 1)


def fast(shape: Shape) -> Schedule:
    """Short rows go directly, as one chunk. The engine plans the rest, once it has all counts."""
    width = size_of(shape.dtype)
    short, stride = _SHORT_ROWS_BYTES // shape.size // width, _SLOT_BYTES // width
    draft = Draft(shape.dtype)
    rows = _Rows(shape, draft, short)
    for peer in rows.peers:
        if rows.sent[peer] <= short:
            rows.send(peer)
    for peer in reversed(rows.peers):
        if rows.received[peer] <= short:
            rows.receive(peer)
    if rows.sent[shape.rank] <= short:
        rows.keep_own()
    first = next(draft.chunks(1, 1))
    first.scratch(shape.dtype, stride)
    first.step(Action.AGREE)
    deferred_plan = DeferredPlan(shape.layout.hosts, shape.parts, short, stride, _SECTIONS)
    return draft.schedule(_RAIL_DEPTH)._replace(all_to_all_check=True, deferred_plan=deferred_plan)
