"""Persistent requests, and the matching that pairs them once and for all."""

import abc
import dataclasses
import itertools
import math
import time
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from .. import _engine
from .._calls import Calls, Ticket
from .._device.buffers import ELEMENTS, View, address_of
from .._engine import Dtype, Transfer
from .._errors import BadTypeError, BadValueError, Error, MismatchError, TimeoutError
from .._planning.planner import Plan
from .._work import Work
from .queue_state import QueueState

# A collective's blocks carry its key in their job's 32 bits. Multiples of an odd number do not
# repeat there, and these lie so far apart that their blocks seldom want the same slots.
_collectives, _KEY_SPACING = itertools.count(1), 0x9E3779B1

# A description travels under a tag that no `send` can have: this bit, the end that it is from, a
# side of a halo, and the request's own tag.
TAGS = range(1 << 56)
_DESCRIPTION, _FROM_SENDER, _SIDE_SHIFT = 1 << 63, 1 << 62, 56

_NUMBERS = itertools.count()


class Request(abc.ABC):
    """A call that is prepared once, and started many times by a `Queue`. It keeps its buffer.

    `match` takes it from unmatched through matching to inactive, or back if the ranks disagree.
    Then each `enqueue_start` makes it active, and its `enqueue_wait` inactive again.
    """

    def __init__(self, calls: Calls, title: str, view: View) -> None:
        self._calls = calls
        self._title = title
        self._view, self._gpu = view, view.gpu
        self._matching: list[Ticket] = []  # the calls that match it, while they do
        self._flaw: Error | None = None  # of the latest match
        self._native: _engine.Request | None = None  # once it is matched
        self._started = False
        self._tensor: tuple[Any, int] | None = None  # of torch, and where its memory was
        self._queue: QueueState | None = None  # that used it last

    @property
    def matched(self) -> bool:
        self._settle(0)
        return self._native is not None

    @property
    def started(self) -> bool:
        """Whether a queue has been given its start, and not yet its wait."""
        return self._started

    def __repr__(self) -> str:
        return f"<wiresum.Request {self._title}>"

    def _made_from(self, buffer: object) -> Self:
        if (address := address_of(buffer)) is not None:
            self._tensor = buffer, address
        return self

    @abc.abstractmethod
    def _begin_match(self) -> list[Ticket]:
        """Starts the calls that match it."""

    @abc.abstractmethod
    def _conclude(self) -> _engine.Request:
        """Once those have ended well. Raises MismatchError."""

    def _settle(self, timeout: float) -> bool:
        """Whether the match that was under way, if any, has ended within this time."""
        until, tickets = time.monotonic() + timeout, self._matching
        if not all(self._calls.wait(ticket, until - time.monotonic()) for ticket in tickets):
            return False
        if tickets:
            self._flaw = next(filter(None, map(self._calls.error_of, tickets)), None)
            if isinstance(self._flaw, TimeoutError):
                self._flaw = TimeoutError(f"the {self._title} found no match: {self._flaw}")
            try:
                self._native = self._native or (None if self._flaw else self._conclude())
            except MismatchError as error:
                self._flaw = error
            self._matching = []
        return True


class PersistentTransfer(Request):
    """A send or a receive. The two ends swap descriptions, and so reach the same verdict."""

    def __init__(
        self,
        calls: Calls,
        view: View,
        sending: bool,
        peer: int,
        tag: int,
        ready: bool = False,
        side: int = 0,
    ) -> None:
        title = f"send_init to rank {peer}" if sending else f"recv_init from rank {peer}"
        super().__init__(calls, f"{title} with tag {tag}", view)
        self._sending, self._peer, self._tag = sending, peer, tag
        self._description_tag = _DESCRIPTION | side << _SIDE_SHIFT | tag
        element = list(ELEMENTS).index(view.element.name)
        self._own = np.array([next(_NUMBERS), ready, view.length, element], np.int64)
        self._other = np.empty_like(self._own)

    def _begin_match(self) -> list[Ticket]:
        tickets = []
        for description, outward in (self._own, True), (self._other, False):
            tag = self._description_tag | _FROM_SENDER * (outward == self._sending)
            call = Transfer("description", Dtype.int64, description, outward, self._peer, tag)
            tickets.append(self._calls.submit(call, description))
        return tickets

    def _conclude(self) -> _engine.Request:
        ends = [(self._calls.rank, self._own.tolist()), (self._peer, self._other.tolist())]
        (sender, sent), (receiver, expected) = ends if self._sending else reversed(ends)
        if sent[2:] != expected[2:]:
            raise MismatchError(
                f"the ranks disagree: with tag {self._tag}, rank {sender} sends "
                f"{_contents(sent)} to rank {receiver}, which expects {_contents(expected)}"
            )
        array, element, _ = self._view
        call = Transfer("", element.dtype, array, self._sending, self._peer, self._tag)
        return _engine.Request.of_transfer(call, bool(sent[1]), sent[0])


def _contents(description: list[int]) -> str:
    return list(ELEMENTS.values())[description[3]].describe(description[2])


class PersistentCollective(Request):
    """A collective. Matching it is one too, in which rank 0 gives out a key for its messages."""

    def __init__(self, calls: Calls, title: str, view: View, plan: Plan, of_key: Plan) -> None:
        """`of_key` broadcasts one uint64 from rank 0."""
        super().__init__(calls, title, view)
        self._plan, self._of_key = plan, of_key
        self._key = np.array([next(_collectives) * _KEY_SPACING % (1 << 32)], np.uint64)

    def _begin_match(self) -> list[Ticket]:
        plan, key = dataclasses.replace(self._of_key, digest=f"match of {self._title}"), self._key
        return [self._calls.submit(plan.call(key, key), key)]

    def _conclude(self) -> _engine.Request:
        array = self._view.array
        return _engine.Request.of_collective(self._plan.call(array, array), int(self._key[0]))


def own_requests(calls: Calls, requests: Any) -> list[Request]:
    """One request or several, as a list."""
    listed = list(requests) if isinstance(requests, Iterable) else [requests]
    for request in listed:
        if not isinstance(request, Request):
            raise BadTypeError(
                f"expected a request, as send_init makes, but got {type(request).__name__}"
            )
        if request._calls is not calls:
            raise BadValueError(f"the {request._title} belongs to another communicator")
    if len(set(listed)) < len(listed):
        twice = next(request for request in listed if listed.count(request) > 1)
        raise BadValueError(f"the {twice._title} is listed twice")
    return listed


class Matching(Work[None]):
    """A `match` that is under way."""

    def __init__(self, owner: object, calls: Calls, requests: Any) -> None:
        self._owner, self._requests = owner, own_requests(calls, requests)
        for request in self._requests:
            if request.matched or request._matching:
                raise BadValueError(f"the {request._title} has been given to match already")
        calls.require_usable()
        try:
            for request in self._requests:
                request._matching = request._begin_match()
        except BaseException:
            # Requests pair up by their order, so after half a match the wrong ones would.
            calls.fail("it was interrupted in a match")
            raise

    @property
    def source(self) -> None:
        return None

    def is_completed(self) -> bool:
        return all(request._settle(0) for request in self._requests)

    def wait(self, timeout: float | None = None) -> None:
        until = time.monotonic() + (math.inf if timeout is None else timeout)
        if not all(request._settle(until - time.monotonic()) for request in self._requests):
            raise TimeoutError(f"the match is still under way after {timeout:g} s")
        if flaw := next((request._flaw for request in self._requests if request._flaw), None):
            raise flaw
