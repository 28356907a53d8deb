"""The calls that the engine has been given, and the buffers that they keep alive."""

import itertools
import math
import os
import threading
import time
from dataclasses import dataclass

from ._engine import Collective, Engine, Outcome, Status, Transfer
from ._errors import BadValueError, Error, error_for

# Python runs signal handlers only between waits, so this is how long Ctrl-C can take.
_SLICE = 0.05


@dataclass
class Ticket:
    memory: object  # the engine writes to it until the call has finished
    number: int
    error: Error | None = None
    source: int | None = None  # of a receive that has finished


class Calls:
    def __init__(self, engine: Engine, rank: int, timeout: float) -> None:
        self._engine = engine
        self._rank = rank
        self._timeout = timeout
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._unfinished: dict[int, Ticket] = {}
        self._numbers = itertools.count()
        self._closed = False

    def submit(self, call: Collective | Transfer, memory: object) -> Ticket:
        self._require_own_process()
        ticket = Ticket(memory, next(self._numbers))
        with self._lock:
            if self._closed:
                raise BadValueError("the communicator is closed")
            if self._unfinished:
                self._collect()
            # Listed first, so that an interrupt cannot leave the engine with memory that is freed.
            self._unfinished[ticket.number] = ticket
            self._engine.submit(ticket.number, call)
        return ticket

    def wait(self, ticket: Ticket, patience: float = math.inf) -> bool:
        self._require_own_process()
        until = time.monotonic() + patience
        while not self._engine.wait(ticket.number, max(0, min(_SLICE, until - time.monotonic()))):
            if time.monotonic() >= until:
                return False
        self._collect()
        return True

    def close(self, cause: BaseException | None = None) -> None:
        """Finishes what is under way. With a cause, drops it instead, and tells the other ranks."""
        if os.getpid() != self._process:
            return
        abort = None
        with self._lock:
            self._closed = True
            self._collect()
            if cause is not None and self._unfinished:
                why = f"it left the call on {type(cause).__name__}"
                abort = Outcome(Status.PEER_LOST, [self._rank], [why])
            self._engine.close(abort)
        try:
            while not self._engine.wait_closed(_SLICE):
                pass
        except BaseException:
            self._engine.close(Outcome(Status.PEER_LOST, [self._rank], ["it was interrupted"]))
            self._engine.wait_closed(self._timeout)
            raise
        finally:
            self._collect()

    def _collect(self) -> None:
        with self._lock:
            for number, outcome in self._engine.take_outcomes():
                ticket = self._unfinished.pop(number)
                ticket.error, ticket.memory = error_for(outcome, self._timeout), None
                if ticket.error is None and outcome.ranks:
                    ticket.source = outcome.ranks[0]

    def _require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise Error("a communicator cannot be used in a forked child; call wiresum.init there")
