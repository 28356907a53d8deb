"""Takes ranks' calls at listening sockets, where anything else may call too."""

import contextlib
import selectors
import socket
from typing import Any

from .descriptors import is_shortage
from .messages import Deadline, IncomingMessage
from .secret import Interview, shared_secret

# A greeting has at most one endpoint.
_LONGEST_GREETING = 1 << 14

# This many callers beyond the ranks may be silent at once. Then the one that came first must go.
_MOST_STRANGERS = 256


class Reception:
    """Listens to all callers at once, so that one which says nothing holds up no other."""

    def __init__(self, *listeners: socket.socket) -> None:
        self.turned_away = 0  # callers so far
        self._secret = shared_secret()
        self._interviews: dict[socket.socket, Interview] = {}  # where there is a secret
        self._selector = selectors.PollSelector()  # which, unlike epoll, takes no descriptor
        self._callers: dict[socket.socket, IncomingMessage] = {}
        self._listeners = listeners
        for listener in listeners:
            listener.setblocking(False)
            self._selector.register(listener, selectors.EVENT_READ, listener)

    def next_rank(
        self, awaited: int, deadline: Deadline, **fields: type
    ) -> tuple[socket.socket, Any]:
        """The next caller whose greeting has these fields, of `awaited` ranks still to come."""
        while True:
            ready = [key.data for key, _ in self._selector.select(deadline.left())]
            for caller in filter(self._callers.__contains__, ready):
                if (greeting := self._hear(caller, fields)) is not None:
                    return caller, greeting
            for listener in filter(self._listeners.__contains__, ready):
                self._admit(listener, awaited)

    def is_called(self) -> bool:
        """Whether `next_rank` would find anything to do."""
        return bool(self._selector.select(0))

    def close(self) -> None:
        """Hangs up on those that have not greeted. The listeners stay open."""
        for caller in self._callers:
            caller.close()
        self._selector.close()

    def _admit(self, listener: socket.socket, awaited: int) -> None:
        is_full = False
        try:
            caller, _ = listener.accept()
        except OSError as error:
            # Any other error is that of a caller which has gone again.
            is_full = is_shortage(error)
            if is_full and len(self._callers) < awaited:
                raise
        else:
            caller.setblocking(False)
            self._callers[caller] = IncomingMessage(_LONGEST_GREETING)
            if self._secret:
                self._interviews[caller] = Interview(caller, self._secret)
            self._selector.register(caller, selectors.EVENT_READ, caller)
        if self._callers and (is_full or len(self._callers) > awaited + _MOST_STRANGERS):
            self.turned_away += 1
            self._forget(next(iter(self._callers))).close()

    def _hear(self, caller: socket.socket, fields: dict[str, type]) -> Any:
        """Its greeting, once that is whole. One that says anything else is hung up on."""
        message, greeting = self._callers[caller], None
        with contextlib.suppress(OSError, RecursionError):
            try:
                while not message.read_from(caller):
                    pass
            except BlockingIOError:
                return None
            interview = self._interviews.get(caller)
            greeting = interview.hear(message.value()) if interview else message.value()
            if interview and greeting is None:
                self._callers[caller] = IncomingMessage(_LONGEST_GREETING)
                return None
        self._forget(caller)
        if isinstance(greeting, dict) and all(
            isinstance(greeting.get(name), kind) for name, kind in fields.items()
        ):
            return greeting
        self.turned_away += 1
        caller.close()
        return None

    def _forget(self, caller: socket.socket) -> socket.socket:
        self._selector.unregister(caller)
        del self._callers[caller]
        self._interviews.pop(caller, None)
        return caller
