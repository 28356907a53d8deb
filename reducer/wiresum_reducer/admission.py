"""Takes hosts' calls, and keeps each a member of its job for as long as its connection is open."""

import contextlib
import logging
import select
import socket
from typing import Any, NoReturn

from wiresum._bootstrap.addresses import Endpoint, with_port
from wiresum._bootstrap.datagrams import mtu_of
from wiresum._bootstrap.interfaces import speed_of
from wiresum._bootstrap.membership import LEAST_MTU, VERSION, Link, keep_alive
from wiresum._bootstrap.messages import Deadline, send_message
from wiresum._bootstrap.reception import Reception
from wiresum._engine import ReducerServer
from wiresum._planning.layout import number_of
from wiresum._planning.windows import IP_AND_UDP_BYTES
from wiresum._sizes import MAX_HOSTS

MOST_MEMBERS = 4096

_BETWEEN_LOOKS = 0.25  # seconds, for connections that have ended


class Admission:
    def __init__(
        self,
        listener: socket.socket,
        server: ReducerServer,
        buffer: int,
        rate: int,
        log: logging.Logger,
    ) -> None:
        self._reception = Reception(listener)
        self._server, self._buffer, self._rate, self._log = server, buffer, rate, log
        self._members: dict[Endpoint, socket.socket] = {}  # by where their datagrams come from
        self._endpoints: dict[int, Endpoint] = {}  # by their connections' descriptors
        self._poller = select.poll()

    def counts(self) -> dict[str, int]:
        return {"members": len(self._members), "strangers": self._reception.turned_away}

    def run(self) -> NoReturn:
        while True:
            try:
                call = self._reception.next_rank(
                    0, Deadline(_BETWEEN_LOOKS), reducer=int, member=dict
                )
            except TimeoutError:
                call = None
            for descriptor, _ in self._poller.poll(0):  # a member says nothing more but its end
                self._dismiss(self._endpoints[descriptor])
            if call:
                self._answer(*call)

    def _answer(self, caller: socket.socket, greeting: dict[str, Any]) -> None:
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            stack.enter_context(caller)
            address, link = caller.getpeername()[0], self._link_to(caller)
            try:
                if greeting["reducer"] != VERSION:
                    raise ValueError("it has another release of wiresum")
                if greeting["member"]:
                    self._admit(caller, address, greeting["member"], link)
                    stack.pop_all()
            except ValueError as reason:
                self._reception.turned_away += 1
                self._log.debug("refused %s: %s", address, reason)
            else:
                send_message(caller, {"link": link}, Deadline(_BETWEEN_LOOKS))

    def _link_to(self, caller: socket.socket) -> Link:
        return Link(mtu_of(caller), self._buffer, self._rate, speed_of(caller.getsockname()[0]))

    def _admit(self, caller: socket.socket, address: str, member: object, link: Link) -> None:
        match member:
            case {
                "port": int(port),
                "batch": int(batch),
                "hosts": int(hosts),
                "job": int(job),
                "rank": int(rank),
                "datagram": int(datagram),
            } if (
                0 < port < 1 << 16
                and 0 < batch < 1 << 16
                and 0 <= rank < hosts <= MAX_HOSTS
                and 0 <= job < 1 << 64
            ):
                pass
            case _:
                raise ValueError("its greeting is malformed")
        if not LEAST_MTU <= datagram + IP_AND_UDP_BYTES <= link.mtu:
            raise ValueError(f"its datagrams do not suit the MTU here, {link.mtu}")
        if (address, port) in self._members:  # its old connection has ended without a word
            self._dismiss((address, port))
        if len(self._members) >= MOST_MEMBERS:
            raise ValueError(f"there are {MOST_MEMBERS} members already")
        keep_alive(caller)
        self._server.admit(number_of(address), port, batch, datagram, job, rank, hosts)
        self._members[address, port], self._endpoints[caller.fileno()] = caller, (address, port)
        self._poller.register(caller, select.POLLIN)
        self._log.info("%s joined, in a job of %d hosts", with_port(address, port), hosts)

    def _dismiss(self, endpoint: Endpoint) -> None:
        with self._members.pop(endpoint) as connection:
            self._poller.unregister(connection)
            del self._endpoints[connection.fileno()]
        self._server.dismiss(number_of(endpoint[0]), endpoint[1])
        self._log.info("%s left", with_port(*endpoint))
