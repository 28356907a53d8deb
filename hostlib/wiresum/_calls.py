"""The calls and queues that the engine has been given, and the buffers that they keep alive.

A KeyboardInterrupt can come between any two steps here. So an outcome is stored in its next place
before it is taken from the last, and a step that was cut short can be done again.
"""

import atexit
import itertools
import math
import os
import sys
import threading
import time
import weakref
from dataclasses import dataclass
from typing import Any

from . import _exiting
from ._bootstrap.rendezvous import World
from ._engine import Collective, Engine, Outcome, Prepared, Status, Transfer
from ._errors import BadValueError, Error, TimeoutError, error_for
from ._log import log, name_self
from ._persistent.queue_state import SLICE, QueueState, keep_for_ever, within
from ._recording.dumps import dump_own

# How long the calls under way may go on once their program seems to have given up, in seconds.
_GRACE = 2.0

# How long an abort waits for a compute step to return.
_KERNEL_GRACE = 1.0

_OPEN: dict["Calls", None] = {}  # those whose engines still run, oldest first
_PROGRAM = _exiting.Program()

_this_process = os.getpid()  # asking the kernel each time would be a tenth of a short call


def _note_fork() -> None:
    global _this_process  # noqa: PLW0603 (the quickest place to read it from)
    _this_process = os.getpid()


os.register_at_fork(after_in_child=_note_fork)


@dataclass(slots=True)
class Ticket:
    memory: object  # the engine writes to it until the call has finished
    number: int
    outcome: Outcome | None = None

    @property
    def source(self) -> int | None:
        """Of a receive that has finished."""
        if self.outcome is None or self.outcome.status is not Status.DONE:
            return None
        return next(iter(self.outcome.ranks), None)


class Calls:
    def __init__(self, engine: Engine, world: World) -> None:
        self._engine = engine
        self.rank = world.rank
        self._global_ranks = world.global_ranks
        self._global_rank = world.global_ranks[world.rank] if world.global_ranks else world.rank
        self._name = name_self(world.rank, world.size)
        self._reported = ""  # the latest error, which every later call may give again
        self._process = _this_process
        self._lock = threading.RLock()
        self._unfinished: dict[int, Ticket] = {}
        self._arrived: dict[int, Outcome] = {}  # not yet in their tickets
        self._queues: weakref.WeakSet[QueueState] = weakref.WeakSet()
        self._busy: set[QueueState] = set()  # those of them with steps or started requests
        self.orphans: list[QueueState] = []  # whose `Queue` is gone
        self.missing: tuple[int, ...] = ()  # the ranks that the latest timeout named
        self._numbers = itertools.count()
        self._closed = self._engine_closes = False
        for older in list(_OPEN):
            if older._closed and older._process == self._process:
                older._finish(0)  # it was let go of, and may be done by now
        _OPEN[self] = None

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

    def run(self, call: Prepared, source: Any, target: Any, overlap: bool, memory: object) -> None:
        """Submits a collective, waits, and raises its error. Mostly that enters the engine once."""
        self.require_usable()
        number, unfinished = next(self._numbers), self._unfinished
        ticket = unfinished[number] = Ticket(memory, number)
        try:
            done = self._engine.run(number, call, source, target, overlap, SLICE, unfinished)
        except ValueError:  # the engine has refused it
            del unfinished[number]
            self._require_open()
            raise
        if not done:
            self.wait(ticket)
            if error := self.error_of(ticket):
                raise error
        elif unfinished:
            self._collect()

    def wait(self, ticket: Ticket, timeout: float = math.inf) -> bool:
        """Whether the call has finished within this time."""
        self._require_own_process()
        if not within(timeout, self._engine.wait, ticket.number):
            return False
        self._collect()
        return True

    def wait_for_all(self) -> None:
        """Until each call that is under way has finished or failed."""
        for ticket in list(self._unfinished.values()):
            self.wait(ticket)

    def error_of(self, ticket: Ticket) -> Error | None:
        """Of a call that has finished, for the program to see."""
        outcome = ticket.outcome
        assert outcome is not None
        if outcome.status is Status.PEER_LOST:
            # Until now it was only a send or receive that nobody waited for.
            self._engine.fail(outcome)
        return self._error_for(outcome)

    def new_queue(self) -> QueueState:
        self._require_own_process()
        with self._lock:
            self._require_open()
            self._bury_orphans()
            self._queues.add(state := QueueState(self._engine))
        return state

    def retain(self, state: QueueState) -> None:
        """Before each of its steps is enqueued."""
        self.require_usable()
        self._busy.add(state)

    def release(self, state: QueueState) -> None:
        self._busy.discard(state)

    def drain(self, state: QueueState, timeout: float) -> bool:
        self._require_own_process()
        return state.drain(timeout)

    def failure_of(self, state: QueueState) -> Error | None:
        outcome = state.queue.failure()
        return None if outcome is None else self._error_for(outcome)

    def _error_for(self, outcome: Outcome) -> Error | None:
        error = error_for(outcome, self._global_ranks)
        if isinstance(error, TimeoutError) and error._missing:
            self.missing = error._missing
        if error is not None and str(error) != self._reported:
            self._reported = str(error)
            log.info("%s: a call has failed: %s", self._name, self._reported)
            dump_own(self._global_rank)
        return error

    def fail(self, why: str) -> None:
        """Ends the communicator on every rank, which all name this one."""
        self._engine.fail(Outcome(Status.PEER_LOST, [self.rank], [why]))

    def close(self, cause: BaseException | None = None) -> None:
        """Finishes what is under way. With a cause, drops it instead, and tells the other ranks.

        While an exception is being handled, as in a `finally`, the calls get only a moment.
        """
        if _this_process != self._process:
            return
        self._collect()
        drops = cause is not None and (self._unfinished or self._busy)
        cause = cause or sys.exception()
        if drops or not self._finish(_GRACE if _exiting.gives_up(cause) else math.inf):
            self._abort(f"it left the call on {type(cause).__name__}")

    def let_go(self) -> None:
        """Nothing refers to the communicator. That may be because the program is giving up, so
        whatever takes longer than a moment goes on in the background, until the exit."""
        if _this_process == self._process:
            self._finish(_GRACE)

    def leave(self) -> None:
        """As the interpreter exits."""
        if _this_process != self._process or self not in _OPEN:
            return
        if (crash := _exiting.crash()) or _PROGRAM.ran_to_its_end():
            self.close(crash)
        elif self._finish(0 if self._closed else _GRACE):
            return
        elif all(state.queue.wait_idle(0) for state in list(self._busy)):
            # Only the C library learns the status, once the interpreter is gone.
            keep_for_ever(self)
            self._engine.decide_at_exit(Outcome(Status.PEER_LOST, [self.rank], ["it has failed"]))
            _OPEN.pop(self, None)
        else:
            self._abort("it left the call on SystemExit")  # a queue may need the interpreter

    def _finish(self, timeout: float) -> bool:
        """Takes no more calls. Returns whether the others have finished within this time."""
        until = time.monotonic() + timeout
        try:
            with self._lock:
                self._closed = True
            for state in list(self._busy):
                if state.queue.is_own_thread():
                    self._abandon(state)
                elif not state.drain(until - time.monotonic()):
                    return False
                elif not state.queue.stream_has_passed():
                    self._abandon(state)
            self._stop_queues()
            self._close_engine()
            if not within(until - time.monotonic(), lambda each, _: self._engine.wait_closed(each)):
                return False
        except BaseException:
            self._abort("it was interrupted")
            raise
        self._collect()
        if self in _OPEN and (code := self._engine.trace_error()):
            log.warning("%s: its trace is cut short: %s", self._name, os.strerror(code))
        _OPEN.pop(self, None)
        return True

    def _close_engine(self) -> None:
        """The record of calls goes with the engine, so this is the last moment for a dump."""
        if not self._engine_closes:
            self._engine_closes = True
            dump_own(self._global_rank)
        self._engine.close()

    def _abort(self, why: str) -> None:
        self._closed = True
        self._stop_queues()
        self.fail(why)
        self._close_engine()
        for state in list(self._busy):
            if state.queue.is_own_thread() or not state.drain(_KERNEL_GRACE):
                self._abandon(state)
        self._finish(math.inf)

    def _stop_queues(self) -> None:
        with self._lock:
            for state in self._queues:
                state.queue.stop()

    def _abandon(self, state: QueueState) -> None:
        """For when a compute step, or a failed queue's stream, runs on and cannot be waited for."""
        keep_for_ever(state)
        self.release(state)

    def _bury_orphans(self) -> None:
        for state in [each for each in self.orphans if each.queue.wait_idle(0)]:
            self.orphans.remove(state)
            if state.retire():
                self.release(state)

    def _collect(self) -> None:
        with self._lock:
            self._engine.move_outcomes(self._arrived)
            for number, outcome in list(self._arrived.items()):
                if ticket := self._unfinished.get(number):
                    ticket.outcome, ticket.memory = outcome, None
                    self._unfinished.pop(number, None)
                self._arrived.pop(number, None)
            if not self._arrived:
                # An emptied dict keeps its table, and every later pass would scan all of that.
                self._arrived.clear()

    def require_usable(self) -> None:
        if self._closed or _this_process != self._process:
            self._require_own_process()
            self._require_open()

    def _require_open(self) -> None:
        if self._closed:
            raise BadValueError("the communicator is closed")

    def _require_own_process(self) -> None:
        if _this_process != self._process:
            raise Error("a communicator cannot be used in a forked child; call wiresum.init there")


@atexit.register
def _leave_all() -> None:
    for calls in reversed(list(_OPEN)):
        calls.leave()
    _PROGRAM.forget()
