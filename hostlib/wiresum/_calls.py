"""The calls and queues that the engine has been given, and the buffers that they keep alive."""

import itertools
import math
import os
import sys
import threading
import time
from dataclasses import dataclass

from ._backlog import SLICE, Backlog
from ._engine import Collective, Engine, Outcome, Status, Transfer
from ._errors import BadValueError, Error, error_for
from ._rendezvous import World

# How long an exception that leaves a communicator waits for a compute step to return.
_KERNEL_GRACE = 1.0


@dataclass
class Ticket:
    memory: object  # the engine writes to it until the call has finished
    number: int
    error: Error | None = None
    source: int | None = None  # of a receive that has finished


class Calls:
    def __init__(self, engine: Engine, world: World, timeout: float) -> None:
        self._engine = engine
        self.rank = world.rank
        self._global_ranks = world.global_ranks
        self._timeout = timeout
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._unfinished: dict[int, Ticket] = {}
        self._backlogs: set[Backlog] = set()
        self.orphans: list[Backlog] = []  # whose `Queue` is gone
        self._numbers = itertools.count()
        self._closed = False

    def submit(self, call: Collective | Transfer, memory: object) -> Ticket:
        self._require_own_process()
        ticket = Ticket(memory, next(self._numbers))
        with self._lock:
            self._require_open()
            if self._unfinished:
                self._collect()
            # Listed first, so that an interrupt cannot leave the engine with memory that is freed.
            self._unfinished[ticket.number] = ticket
            self._engine.submit(ticket.number, call)
        return ticket

    def wait(self, ticket: Ticket, patience: float = math.inf) -> bool:
        self._require_own_process()
        until = time.monotonic() + patience
        while not self._engine.wait(ticket.number, max(0, min(SLICE, until - time.monotonic()))):
            if time.monotonic() >= until:
                return False
        self._collect()
        return True

    def new_backlog(self) -> Backlog:
        self._require_own_process()
        self._require_open()
        self._bury_orphans()
        return Backlog(self._engine, self._timeout)

    def retain(self, backlog: Backlog) -> None:
        """Before each of its steps is enqueued."""
        if self._closed or os.getpid() != self._process:
            self._require_own_process()
            self._require_open()
        self._backlogs.add(backlog)

    def release(self, backlog: Backlog) -> None:
        self._backlogs.discard(backlog)

    def drain(self, backlog: Backlog, patience: float) -> bool:
        self._require_own_process()
        return backlog.drain(patience)

    def failure_of(self, backlog: Backlog) -> Error | None:
        outcome = backlog.queue.take_failure()
        return None if outcome is None else error_for(outcome, self._timeout, self._global_ranks)

    def close(self, cause: BaseException | None = None) -> None:
        """Finishes what is under way. With a cause, drops it instead, and tells the other ranks."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._closed = True
            self._collect()
            backlogs = list(self._backlogs)
            if cause is not None and (self._unfinished or backlogs):
                self._abort(f"it left the call on {type(cause).__name__}")
        try:
            for backlog in backlogs:
                patience = math.inf if cause is None else _KERNEL_GRACE
                if backlog.queue.is_own_thread() or not backlog.drain(patience):
                    self.release(backlog)
                    backlog.keep_for_ever()
            self._engine.close(None)
            while not self._engine.wait_closed(SLICE):
                pass
        except BaseException:
            self._abort("it was interrupted")
            self._engine.wait_closed(self._timeout)
            raise
        finally:
            self._collect()

    def let_go(self) -> None:
        """Closes once nothing refers to the communicator, or as the interpreter exits."""
        crashed = not threading.main_thread().is_alive() and not hasattr(sys, "ps1")
        self.close(getattr(sys, "last_value", None) if crashed else None)

    def _bury_orphans(self) -> None:
        with self._lock:
            for backlog in [each for each in self.orphans if each.queue.wait_idle(0)]:
                self.orphans.remove(backlog)
                if backlog.retire():
                    self.release(backlog)

    def _abort(self, why: str) -> None:
        for backlog in list(self._backlogs):
            backlog.queue.stop()
        self._engine.close(Outcome(Status.PEER_LOST, [self.rank], [why]))

    def _collect(self) -> None:
        with self._lock:
            for number, outcome in self._engine.take_outcomes():
                ticket = self._unfinished.pop(number)
                ticket.error, ticket.memory = (
                    error_for(outcome, self._timeout, self._global_ranks),
                    None,
                )
                if ticket.error is None and outcome.ranks:
                    ticket.source = outcome.ranks[0]

    def _require_open(self) -> None:
        if self._closed:
            raise BadValueError("the communicator is closed")

    def _require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise Error("a communicator cannot be used in a forked child; call wiresum.init there")
