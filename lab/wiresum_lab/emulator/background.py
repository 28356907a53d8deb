"""Sends background flows between hosts, and counts what arrives."""

import contextlib
import ctypes
import random
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ..model.flows import BYTES_PER_PEER, PACKETS_PER_PEER, Flow
from . import network
from .fabric import Fabric

_CLONE_NEWNET = 0x40000000
_FRAME_OVERHEAD = 42  # Ethernet, IPv4 and UDP

_CATCH_UP = 0.02  # seconds of lateness that a sender makes up for


def _socket_in(node: Any, kind: socket.SocketKind) -> socket.socket:
    """A socket stays in the namespace where it was made, so a thread goes there to make it."""

    def make() -> socket.socket:
        with Path(f"/proc/{node.pid}/ns/net").open() as namespace:
            libc = ctypes.CDLL(None, use_errno=True)
            if libc.setns(namespace.fileno(), _CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), f"cannot enter {node.name}")
        return socket.socket(socket.AF_INET, kind)

    with ThreadPoolExecutor(1) as visitor:
        return visitor.submit(make).result()


class FlowSender:
    """One flow, from now until `finish`."""

    def __init__(self, fabric: Fabric, flow: Flow) -> None:
        self._fabric, self.flow = fabric, flow
        self._over = threading.Event()
        self._arrived = dict.fromkeys(flow.destinations, 0)
        kind = socket.SOCK_STREAM if flow.rate is None else socket.SOCK_DGRAM
        senders = len(flow.destinations) if flow.rate is None else 1
        self._senders = [_socket_in(fabric.net[flow.source], kind) for _ in range(senders)]
        self._chooser = random.Random(f"{fabric.options.seed} {flow.source}")
        self._addresses = [self._open_sink(host, kind) for host in flow.destinations]
        self._spawn(self._send_tcp if flow.rate is None else self._send_udp)

    def finish(self) -> int:
        """Returns the bytes that have arrived."""
        self._over.set()
        return sum(self._arrived.values())

    def _open_sink(self, host: str, kind: socket.SocketKind) -> tuple[str, int]:
        topology, node = self._fabric.topology, self._fabric.net[host]
        address = topology.address[host]
        if self.flow.via is not None:
            address = self._fabric.options.policy.pinned_address(host, self.flow.via)
            network.shell([f"ip address replace {address}/32 dev lo"], node)
        sink = _socket_in(node, kind)
        sink.bind((address, 0))
        if kind == socket.SOCK_STREAM:
            sink.listen()

        def drain() -> None:
            source = sink.accept()[0] if kind == socket.SOCK_STREAM else sink
            buffer = bytearray(1 << 16)
            while size := source.recv_into(buffer):
                self._arrived[host] += size

        self._spawn(drain)
        return address, sink.getsockname()[1]

    def _send_tcp(self) -> None:
        with contextlib.ExitStack() as stack:
            for sender, address in zip(self._senders, self._addresses, strict=True):
                stack.enter_context(sender).connect(address)
            while not self._over.is_set():
                sender = self._chooser.choice(self._senders)
                for _ in range(BYTES_PER_PEER >> 16):
                    sender.sendall(bytes(1 << 16))

    def _send_udp(self) -> None:
        """The rate counts whole frames, as the links' shaping does."""
        assert self.flow.rate is not None
        options = self._fabric.options
        payload = bytes(options.mtu - 28)
        interval = 8 * (len(payload) + _FRAME_OVERHEAD) / self.flow.rate
        due = time.monotonic()
        while not self._over.is_set():
            address = self._chooser.choice(self._addresses)
            for _ in range(PACKETS_PER_PEER):
                due = max(due + interval, time.monotonic() - _CATCH_UP)
                time.sleep(max(0, due - time.monotonic()))
                self._senders[0].sendto(payload, address)

    @staticmethod
    def _spawn(loop: Callable[[], None]) -> None:
        def run() -> None:
            with contextlib.suppress(OSError):  # a fault may cut the flow off
                loop()

        threading.Thread(target=run, daemon=True).start()
