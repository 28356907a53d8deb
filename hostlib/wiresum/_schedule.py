"""The language in which algorithms tell the engine what to do.

A schedule cuts the tensor into chunks, and runs the same steps for each, several chunks at a time.
A step waits for the one before it in its own chunk. Each chunk has a scratch array of accumulators:

    LOAD         widens the chunk into the scratch
    STORE        narrows the scratch into the chunk, dividing if the op is avg
    SEND         sends a span of the scratch to a peer, and never waits
    RECEIVE      combines the peer's next message for this chunk into a span
    OPEN         compares every rank's digest at rank 0, and sums a span there in rank order
    SUMMARIZE    writes the chunk's exponents, or its range, into the scratch
    NETWORK_SUM  sums the chunk in the switches, packed by the summary in the scratch
"""

from typing import NamedTuple

from ._engine import Action, Combine, Dtype


class Step(NamedTuple):
    action: Action
    peer: int = 0
    offset: int = 0
    length: int = 0
    combine: Combine = Combine.REPLACE


class Schedule(NamedTuple):
    steps: tuple[Step, ...]
    accumulator: Dtype
    scratch: int  # accumulators for each chunk
    stride: int  # tensor elements in each chunk
    repeat: int = 1  # chunks
    depth: int = 1  # chunks under way at once


def send(peer: int, span: range) -> Step:
    return Step(Action.SEND, peer, span.start, len(span))


def receive(peer: int, span: range, combine: Combine = Combine.REPLACE) -> Step:
    return Step(Action.RECEIVE, peer, span.start, len(span), combine)
