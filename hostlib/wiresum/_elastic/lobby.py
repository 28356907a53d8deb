"""Where newcomers wait until the members call `grow`. One member on each host keeps such a port."""

import builtins
import contextlib
import ipaddress
import os
import socket
import warnings
from collections.abc import Callable
from typing import Any

from .._bootstrap.addresses import EVERYWHERE, LOOPBACK, Endpoint, listen, split_endpoint
from .._bootstrap.joining import difference
from .._bootstrap.launchers import given_master_port
from .._bootstrap.messages import Deadline, hung_up, send_message
from .._bootstrap.reception import Reception
from .._bootstrap.rendezvous import master_address
from .._errors import BadValueError
from .control import hide_from_forks

BETWEEN_CALLS = 0.02  # seconds after which a newcomer calls again

# Seconds for which `grow` waits for one more greeting, if anyone has called. A port that has only
# just opened waits longer, for those who have been calling in vain.
_PATIENCE, _FIRST_PATIENCE = 0.01, 10 * BETWEEN_CALLS

_TO_ANSWER = 1.0  # seconds


def lobbies(master: Endpoint | None = None) -> list[Endpoint]:
    """Where newcomers call: as WIRESUM_JOIN says, or else where the job first met."""
    named = os.environ.get("WIRESUM_JOIN", "").replace(",", " ").split()
    if not named and master:
        return [master]
    if not named and os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT"):
        return [(master_address(os.environ["MASTER_ADDR"]), given_master_port())]
    if not named:
        raise BadValueError(
            "WIRESUM_JOIN is not set. Set it, for members and newcomers alike, to HOST:PORT with a "
            "member's host and a free port; or set MASTER_ADDR and MASTER_PORT"
        )
    try:
        endpoints = [split_endpoint(each) for each in named]
    except ValueError as error:
        raise BadValueError(f"WIRESUM_JOIN: {error}") from None
    if len({port for _, port in endpoints}) > 1:
        raise BadValueError("WIRESUM_JOIN must have the same port for every host")
    return endpoints


def listening_address(endpoints: list[Endpoint]) -> str:
    """For a rank that no launcher has placed. A job that is known as localhost stays there."""
    return LOOPBACK if all(address == LOOPBACK for address, _ in endpoints) else EVERYWHERE


class Lobby:
    def __init__(self, address: str, port: int, build: list[Any]) -> None:
        self._address, self._port, self._build = address, port, build
        self._opened = contextlib.ExitStack()
        self._reception: Reception | None = None
        self._waiting: dict[socket.socket, Endpoint] = {}  # with each one's control port

    def newcomers(self) -> list[Endpoint]:
        """Those who wait here now. While nobody calls, this costs one poll."""
        if self._reception is None:
            self._open()
        elif self._reception.is_called():
            self._receive(self._reception, _PATIENCE)
        if self._waiting:
            for guest in hung_up(self._waiting):  # a newcomer says nothing after its greeting
                self._answer(guest, None)
        return list(self._waiting.values())

    def admit(self, welcome_for: Callable[[Endpoint], dict[str, Any] | None]) -> None:
        for guest, endpoint in list(self._waiting.items()):
            if welcome := welcome_for(endpoint):
                self._answer(guest, {"welcome": welcome})

    def close(self) -> None:
        for guest in list(self._waiting):
            self._answer(guest, None)
        self._opened.close()

    def _open(self) -> None:
        try:
            listener = listen(self._address, self._port)
        except OSError as error:
            warnings.warn(
                f"no newcomer can join through this host, since its port {self._port} is not to be "
                f"had ({os.strerror(error.errno or 0)}); name another in WIRESUM_JOIN",
                RuntimeWarning,
                stacklevel=1,  # so that it is given once
            )
            return
        self._opened.enter_context(hide_from_forks(listener))
        self._reception = self._opened.enter_context(contextlib.closing(Reception(listener)))
        self._receive(self._reception, _FIRST_PATIENCE)

    def _receive(self, reception: Reception, patience: float) -> None:
        deadline = Deadline(patience)
        with contextlib.suppress(builtins.TimeoutError):
            while True:
                guest, greeting = reception.next_rank(1, deadline, newcomer=str, build=list)
                try:
                    self._waiting[hide_from_forks(guest)] = self._check(greeting)
                except ValueError as error:
                    self._answer(guest, {"error": str(error)})

    def _check(self, greeting: dict[str, Any]) -> Endpoint:
        """One that is refused here would otherwise keep the members from connecting."""
        if reason := difference(greeting["build"], self._build, "this process", "the job"):
            raise ValueError(reason)
        port = greeting.get("port")
        if type(port) is not int or port not in range(1, 1 << 16):
            raise ValueError("the greeting names no port")
        return str(ipaddress.ip_address(greeting["newcomer"])), port

    def _answer(self, guest: socket.socket, answer: object) -> None:
        self._waiting.pop(guest, None)
        with guest, contextlib.suppress(OSError):
            if answer:
                send_message(guest, answer, Deadline(_TO_ANSWER))
