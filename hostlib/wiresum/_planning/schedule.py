"""The language in which algorithms tell the engine what to do.

A schedule cuts a call into chunks, and runs its steps for each, several chunks at a time. A step
waits for the one before it in its own chunk. It works on spans of the input, of the output, and of
scratch arrays, of which each chunk has its own:

    COPY               converts, divides and combines a span into another
    SEND               sends a span, and waits only for a peer that is many chunks behind
    RECEIVE            combines a peer's next elements for this chunk into a span; or, given a
                       source too, combines them with that in the schedule's accumulator, and
                       converts and divides as COPY does
    AGREE              waits for the opening round, as any step that writes the output does
    SUMMARIZE          notes a span's exponents, or its range
    NETWORK_MAXIMUM    agrees on a summary: the switches take the greatest of each entry
    NETWORK_ALLREDUCE  sums a span in the switches, packed as an agreed summary says
    NETWORK_REDUCE     the same, for one host alone
    NETWORK_BROADCAST  has the switches copy one host's span to the others

Where all ranks are on one host, there is also an *arena* of shared memory, and these steps:

    POST               copies a span into this rank's part of the arena
    BARRIER            waits until all ranks have come to theirs; the first is the opening round
    FETCH              copies out what a peer posted before the latest barrier
    REDUCE             combines a span with what the others posted before it, at the place that
                       `summary` names, into the output or a new post

A chunk has at most one maximum. Its other steps in the switches start together, and in the same
order on every host.

Each chunk also has a sparse array, which starts empty. In a schedule that names it,
NETWORK_ALLREDUCE leaves there this host's own part of each sum that came out *faint*: too small
beside its neighbours for its lane. SEND, RECEIVE and COPY move only the entries that it has, and
do nothing where no sum is faint. Both ends of a message must name the same span of it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._engine import Action, Combine, Dtype, Encoding

INPUT, OUTPUT, ARENA, SPARSE, SCRATCH = range(5)


class Span(NamedTuple):
    buffer: int  # INPUT, OUTPUT, ARENA, SPARSE, or SCRATCH and up
    offset: int
    length: int

    def part(self, start: int, length: int) -> "Span":
        return Span(self.buffer, self.offset + start, min(length, self.length - start))

    def adjoins(self, later: "Span") -> bool:
        return (self.buffer, self.offset + self.length) == (later.buffer, later.offset)

    def divide(self, lengths: Iterable[int]) -> list["Span"]:
        parts, offset = [], self.offset
        for length in lengths:
            parts.append(Span(self.buffer, offset, length))
            offset += length
        return parts

    def cut(self, ways: int) -> list["Span"]:
        least, longer = divmod(self.length, ways)
        return self.divide([least + 1] * longer + [least] * (ways - longer))


NOTHING = Span(INPUT, 0, 0)


class Step(NamedTuple):
    action: Action
    peer: int  # a rank; in the switches, the host that leads
    source: Span
    target: Span
    summary: Span
    combine: Combine
    divisor: int
    first: int  # chunk
    repeat: int  # chunks
    stride: int  # by which spans of the input and output move on with each
    carried: Dtype | None = None  # by the message, where a RECEIVE has a source


class DeferredPlan(NamedTuple):
    """Has the engine plan an all-to-all's long rows, once it has every rank's counts."""

    hosts: tuple[tuple[int, ...], ...]
    parts: int  # elements for each that a caller counts
    longest_short: int  # elements of a row that the schedule's own steps move
    stride: int  # elements that a rail carries in a slot of the time line
    sections: int  # of that line; a chunk has a slot of each


class Schedule(NamedTuple):
    steps: tuple[Step, ...]
    scratches: tuple[tuple[Dtype, int], ...]  # a dtype and a length for each
    depth: int  # chunks under way at once
    all_to_all_check: bool = False  # in the opening round, each rank tells all, not just rank 0
    deferred_plan: DeferredPlan | None = None
    encoding: Encoding = Encoding.LANES  # of sums in the switches
    accumulator: Dtype = Dtype.float32  # of REDUCE, and of a RECEIVE that has a source
    at_reducers: bool = False  # its network steps use reducers, and not switches
    maxima_ahead: int = 0  # the later chunks whose maxima go into the network before a chunk's sums


BARRIER = Schedule((), (), 1)


def _joined(spans: Iterable[Span]) -> Iterator[Span]:
    """The same elements in the same order, in the fewest spans."""
    buffer = start = end = 0
    for span in spans:
        if span.length and (span.buffer != buffer or span.offset != end):
            if end > start:
                yield Span(buffer, start, end - start)
            buffer, start, end = span.buffer, span.offset, span.offset
        end += span.length
    if end > start:
        yield Span(buffer, start, end - start)


class Draft:
    """A schedule that is being written, for tensors of one dtype."""

    def __init__(self, dtype: Dtype) -> None:
        self.dtype = dtype
        self.steps: list[Step] = []
        self.scratches: dict[Dtype, int] = {}

    def chunks(self, row: int, stride: int) -> Iterator["Chunk"]:
        """For rows of this length: one that stands for all full chunks, and one for the rest."""
        full, rest = divmod(row, stride)
        if full:
            yield Chunk(self, row, stride, range(full), stride)
        if rest:
            yield Chunk(self, row, rest, range(full, full + 1), stride)

    def schedule(self, depth: int) -> Schedule:
        return Schedule(tuple(self.steps), tuple(self.scratches.items()), depth)


class Chunk:
    """The same stretch of every row of the tensors. A row is what one rank gives or gets."""

    def __init__(self, draft: Draft, row: int, length: int, numbers: range, stride: int) -> None:
        self.length = length
        self._draft = draft
        self._row = row
        self._start = numbers.start * stride
        self._when = numbers.start, len(numbers), stride
        self._used: dict[Dtype, int] = {}

    def span(self, buffer: int, row_offset: int) -> Span:
        return Span(buffer, row_offset + self._start, self.length)

    def input(self, row: int = 0) -> Span:
        return self.span(INPUT, row * self._row)

    def output(self, row: int = 0) -> Span:
        return self.span(OUTPUT, row * self._row)

    def scratch(self, dtype: Dtype, length: int) -> Span:
        """A span that nothing else in this chunk uses."""
        offset, lengths = self._used.get(dtype, 0), self._draft.scratches
        self._used[dtype] = offset + length
        lengths[dtype] = max(lengths.get(dtype, 0), offset + length)
        return Span(SCRATCH + list(lengths).index(dtype), offset, length)

    def dtype_of(self, span: Span) -> Dtype:
        if span.buffer < SCRATCH:
            return self._draft.dtype
        return list(self._draft.scratches)[span.buffer - SCRATCH]

    def step(
        self,
        action: Action,
        peer: int = 0,
        source: Span = NOTHING,
        target: Span = NOTHING,
        summary: Span = NOTHING,
        combine: Combine = Combine.REPLACE,
        divisor: int = 1,
        carried: Dtype | None = None,
    ) -> None:
        step = Step(action, peer, source, target, summary, combine, divisor, *self._when, carried)
        self._draft.steps.append(step)

    def send(self, peer: int, *spans: Span) -> None:
        for span in _joined(spans):
            self.step(Action.SEND, peer, source=span)

    def receive(self, peer: int, *spans: Span, combine: Combine = Combine.REPLACE) -> None:
        for span in _joined(spans):
            self.step(Action.RECEIVE, peer, target=span, combine=combine)

    def receive_onto(
        self,
        peer: int,
        carried: Dtype,
        terms: Iterable[Span],
        targets: Iterable[Span],
        combine: Combine,
        divisor: int = 1,
    ) -> None:
        """Combines the peer's elements, of the dtype `carried`, with the terms."""
        pairs: list[tuple[Span, Span]] = []
        for term, target in zip(terms, targets, strict=True):
            if pairs and pairs[-1][0].adjoins(term) and pairs[-1][1].adjoins(target):
                first, second = (s._replace(length=s.length + term.length) for s in pairs.pop())
                pairs.append((first, second))
            elif term.length:
                pairs.append((term, target))
        for term, target in pairs:
            self.step(Action.RECEIVE, peer, term, target, NOTHING, combine, divisor, carried)

    def copy(
        self, source: Span, target: Span, combine: Combine = Combine.REPLACE, divisor: int = 1
    ) -> None:
        if source.length:
            self.step(Action.COPY, source=source, target=target, combine=combine, divisor=divisor)

    def collect(
        self, sources: Iterable[Span], target: Span, combine: Combine = Combine.REPLACE
    ) -> None:
        """Copies the sources side by side."""
        joined = list(_joined(sources))
        for source, part in zip(joined, target.divide(s.length for s in joined), strict=True):
            self.copy(source, part, combine)

    def distribute(self, source: Span, targets: Iterable[Span]) -> None:
        joined = list(_joined(targets))
        for part, target in zip(source.divide(t.length for t in joined), joined, strict=True):
            self.copy(part, target)
