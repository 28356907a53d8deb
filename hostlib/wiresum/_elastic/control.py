"""The control port, and the connections that carry a consensus to the other ranks' ports.

They are apart from the engine's, which are of no use once a communicator has broken. A quiet job
has only the listening socket. Each rank calls every other, and only ever writes to it. So the
kernel keeps the decision for a rank that is paused, and refuses calls to one that has ended.
"""

import contextlib
import errno
import hmac
import json
import os
import secrets
import selectors
import socket
import time
import weakref
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from .._bootstrap.addresses import Endpoint, family_of, listen, listen_beside, source_of
from .._bootstrap.descriptors import is_shortage
from .._bootstrap.messages import LONGEST, IncomingMessage, framed
from .consensus import Consensus, State

_GLANCE = 0.02  # seconds between looks at the clock, and between calls to a peer that hangs up

_LONGEST_FAREWELL = 1.0  # seconds for which a rank that has decided tries to tell the others

# Beyond two connections for each rank, this many may be open. Then the oldest must go.
_MOST_STRANGERS = 256

# These lie above the ports that Linux hands out by itself. Otherwise a survivor's next listener
# could get a dead rank's port, and that rank would seem only silent.
_PORTS, _PORT_TRIES = range(61_000, 1 << 16), 16

_LISTENERS: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def hide_from_forks(listener: socket.socket) -> socket.socket:
    """A forked child that kept it open would hide its parent's end."""
    _LISTENERS.add(listener)
    return listener


def _close_in_child() -> None:
    for listener in _LISTENERS:
        listener.close()


os.register_at_fork(after_in_child=_close_in_child)


def _listen_aside(address: str, master_port: int) -> socket.socket:
    for port in {secrets.choice(_PORTS) for _ in range(_PORT_TRIES)} - {master_port}:
        with contextlib.suppress(OSError):
            return listen(address, port)
    return listen_beside(master_port, address)


class ControlPort:
    """It passes from a communicator to the next, and closes only when its rank leaves the job."""

    def __init__(self, address: str, master_port: int) -> None:
        self.listener = hide_from_forks(_listen_aside(address, master_port))
        self.listener.setblocking(False)
        # By the number of the consensus, since a peer may be at the next before this rank is.
        self.unread: defaultdict[int, list[tuple[int, State]]] = defaultdict(list)
        # The number of the last consensus, and its verdict's author. Every message repeats them.
        self.last_decision: tuple[int, int] | None = None
        self._is_everywhere = not address

    def endpoint(self, usual_address: str) -> Endpoint:
        address = usual_address if self._is_everywhere else source_of(self.listener)
        return address, self.listener.getsockname()[1]


@dataclass
class _Call:
    """This rank's connection to one peer."""

    endpoint: Endpoint
    connection: socket.socket | None = None
    dialled_at: float = -_GLANCE
    told: State | None = None
    told_at: float = 0
    unsent: bytes = b""


class Session:
    """Drives one consensus. After the decision, it can still tell when a peer ends."""

    def __init__(
        self,
        port: ControlPort,
        key: str,
        number: int,
        rank: int,
        endpoints: Sequence[Endpoint],
        consensus: Consensus,
        heartbeat: float,
    ) -> None:
        self._port, self._key, self._number, self._rank = port, key, number, rank
        self._consensus, self._heartbeat = consensus, heartbeat
        self._calls = {peer: _Call(each) for peer, each in enumerate(endpoints) if peer != rank}
        self._callers: dict[socket.socket, IncomingMessage] = {}
        self._decided_by: int | None = None  # the verdict's author, as a later consensus has told
        self._selector = selectors.PollSelector()
        self._selector.register(port.listener, selectors.EVENT_READ)

    def run(self) -> None:
        self.turn(0)
        while not self._consensus.ending:
            self.turn(_GLANCE)
        until = time.monotonic() + _LONGEST_FAREWELL
        while self._has_more_to_tell() and time.monotonic() < until:
            self.turn(_GLANCE)
        if self._consensus.state.decided:
            self._port.last_decision = self._number, self._consensus.state.author

    def turn(self, seconds: float) -> None:
        """All that has come is read before anyone is judged, as this rank may have been paused."""
        ready = self._selector.select(seconds)
        now = time.monotonic()
        for key, _ in ready:
            if key.data is not None:
                self._check(key.data)
        readable = {*self._admit(), *(key.fileobj for key, _ in ready)}
        for caller in [each for each in self._callers if each in readable]:
            self._read(caller)
        for peer, state in self._port.unread.pop(self._number, []):
            self._consensus.hear(peer, state, now)
        if self._decided_by is not None:
            self._consensus.hear_of_decision(self._decided_by)
        self._consensus.advance(now)
        for peer in self._calls.keys() - self._consensus.ended:
            self._tell(peer, now)

    def close(self) -> None:
        for connection in *self._callers, *(call.connection for call in self._calls.values()):
            if connection:
                connection.close()
        self._selector.close()

    def _has_more_to_tell(self) -> bool:
        present = self._calls.keys() - self._consensus.ended - set(self._consensus.silent)
        return any(self._calls[p].connection is None or self._calls[p].unsent for p in present)

    def _admit(self) -> list[socket.socket]:
        admitted = []
        for _ in range(most := 2 * len(self._calls) + _MOST_STRANGERS):
            try:
                caller, _ = self._port.listener.accept()
            except OSError as error:
                if is_shortage(error):
                    raise
                break
            caller.setblocking(False)
            self._callers[caller] = IncomingMessage(LONGEST)
            self._selector.register(caller, selectors.EVENT_READ)
            admitted.append(caller)
            if len(self._callers) > most:
                self._hang_up_on(next(iter(self._callers)))
        return admitted

    def _read(self, caller: socket.socket) -> None:
        try:
            while True:
                if (message := self._callers[caller]).read_from(caller):
                    self._callers[caller] = IncomingMessage(LONGEST)
                    self._take(message.value())
        except BlockingIOError:
            pass
        except OSError:
            self._hang_up_on(caller)

    def _take(self, message: object) -> None:
        match message:
            case [str(text), str(proof)] if (text + proof).isascii() and hmac.compare_digest(
                proof, self._proof(text)
            ):
                number, peer, state, decision = json.loads(text)
                if decision and decision[0] == self._number:
                    self._decided_by = decision[1]
                if number >= self._number:
                    self._port.unread[number].append((peer, State(*state)))
            case _:
                raise ConnectionError("the caller is not of this job")

    def _proof(self, text: str) -> str:
        return hmac.new(self._key.encode(), text.encode(), "sha256").hexdigest()

    def _hang_up_on(self, caller: socket.socket) -> None:
        self._selector.unregister(caller)
        del self._callers[caller]
        caller.close()

    def _tell(self, peer: int, now: float) -> None:
        call = self._calls[peer]
        if call.connection is None and now >= call.dialled_at + _GLANCE:
            self._dial(peer, now)
        if call.connection is None:
            return
        state = self._consensus.state_for(peer)
        if state != call.told or (not call.unsent and now >= call.told_at + self._heartbeat):
            text = json.dumps([self._number, self._rank, state, self._port.last_decision])
            call.unsent += framed([text, self._proof(text)])
            call.told, call.told_at = state, now
        if not call.unsent:
            return
        try:
            with contextlib.suppress(BlockingIOError):
                call.unsent = call.unsent[call.connection.send(call.unsent, socket.MSG_NOSIGNAL) :]
        except OSError as error:
            self._lose(peer, error.errno)
        else:
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if call.unsent else 0)
            self._selector.modify(call.connection, events, peer)

    def _dial(self, peer: int, now: float) -> None:
        call = self._calls[peer] = _Call(self._calls[peer].endpoint, dialled_at=now)
        connection = call.connection = socket.socket(family_of(call.endpoint[0]))
        connection.setblocking(False)
        # The port that this takes may be the one at which the job is to listen for newcomers.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._selector.register(connection, selectors.EVENT_READ, peer)
        if (error := connection.connect_ex(call.endpoint)) not in (0, errno.EINPROGRESS):
            self._lose(peer, error)

    def _check(self, peer: int) -> None:
        """A peer never writes, so whatever can be read is the connection's end."""
        connection = self._calls[peer].connection
        assert connection is not None
        try:
            connection.recv(1)
        except BlockingIOError:
            return
        except OSError as error:
            self._lose(peer, error.errno)
        else:
            self._lose(peer, None)

    def _lose(self, peer: int, error: int | None) -> None:
        """Only a refusal shows that the peer has ended. After any other end, it is called again."""
        call = self._calls[peer]
        assert call.connection is not None
        self._selector.unregister(call.connection)
        call.connection.close()
        call.connection = None
        if error == errno.ECONNREFUSED:
            self._consensus.ended.add(peer)
