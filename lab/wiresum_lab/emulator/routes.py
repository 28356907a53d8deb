"""Gives a NIC its route back. The kernel forgets it when someone sets the interface down."""

import contextlib
import socket
import threading
from pathlib import Path

from .. import LabError
from ..model.options import BRIDGE
from . import network
from .fabric import Fabric

_RTMGRP_LINK = 1


class RouteKeeper:
    """Its thread sleeps until some link changes."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric, self._lock = fabric, threading.Lock()
        self._changes = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        self._changes.bind((0, _RTMGRP_LINK))
        self._rises = {nic: self._rises_of(nic) for nic in fabric.topology.nics}
        threading.Thread(target=self._watch, daemon=True).start()

    def restore(self) -> None:
        """For each NIC that has come up since the last time."""
        topology, bridged = self._fabric.topology, self._fabric.options.switch == BRIDGE
        with self._lock:
            for nic, before in self._rises.items():
                self._rises[nic] = self._rises_of(nic)
                if self._rises[nic] != before:
                    host = network.node_of(self._fabric.net, topology, nic)
                    with contextlib.suppress(LabError):  # it is down again
                        network.shell(network.routing(topology, nic, bridged), host)

    def _watch(self) -> None:
        while True:
            with contextlib.suppress(OSError):  # an overflow also says that links have changed
                self._changes.recv(1)
            self.restore()

    def _rises_of(self, nic: str) -> str:
        """How often the carrier has risen at the other end of its veth pair, which is in here."""
        topology = self._fabric.topology
        leaf = topology.leaf_of(nic)
        spliced = topology.link(nic, leaf) in self._fabric.spliced
        peer = network.cable_end(topology, nic, leaf) if spliced else topology.interface(leaf, nic)
        try:
            return Path("/sys/class/net", peer, "carrier_up_count").read_text()
        except OSError:  # someone has deleted it, or a container has refused to mount /sys
            return ""
