"""Writes a pcap file for each direction of each link, into the folder that it is given.

It prints a line when it is ready. After SIGTERM it prints what the captures lack, if anything.
"""

import selectors
import signal
import socket
import struct
import sys
from pathlib import Path
from typing import BinaryIO

from ..files import naming
from ..model.captures import FILE_HEADER, KEPT_BYTES, captured_topology, file_for
from .losses import take_overruns

_ETH_P_ALL, _SO_TIMESTAMPNS = 3, 35
_TIMESPEC = struct.Struct("ll")


def _open(path: Path) -> BinaryIO:
    file = path.open("wb")
    file.write(FILE_HEADER)
    return file


def _drain(tap: socket.socket, outgoing: BinaryIO, incoming: BinaryIO | None) -> None:
    frame = bytearray(KEPT_BYTES)
    while True:
        try:
            size, notes, _, source = tap.recvmsg_into([frame], 64, socket.MSG_TRUNC)
        except OSError:
            return
        file = outgoing if source[2] == socket.PACKET_OUTGOING else incoming
        if file is not None:
            kept = min(size, KEPT_BYTES)
            record = struct.pack("<IIII", *_TIMESPEC.unpack(notes[0][2]), kept, size)
            with naming(Path(file.name)):
                file.write(record + frame[:kept])


def _open_taps(folder: Path) -> selectors.BaseSelector:
    topology = captured_topology(folder)
    taps = selectors.DefaultSelector()
    for switch in topology.switches:
        for peer in topology.ports[switch]:
            tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
            tap.setblocking(False)
            tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
            tap.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            tap.bind((topology.interface(switch, peer), _ETH_P_ALL))
            # What a switch receives from another is captured where that one sends it.
            incoming = _open(file_for(folder, peer, switch)) if topology.tier[peer] < 0 else None
            taps.register(
                tap,
                selectors.EVENT_READ,
                (tap, _open(file_for(folder, *topology.hop(switch, peer))), incoming),
            )
    return taps


def _capture(taps: selectors.BaseSelector) -> int:
    """Until SIGTERM. Returns how many packets it missed."""
    while signal.SIGTERM not in signal.sigpending():
        for key, _ in taps.select(0.05):
            _drain(*key.data)
    missed = 0
    for tap, *files in (key.data for key in taps.get_map().values()):
        _drain(tap, *files)
        missed += take_overruns(tap)
        for file in filter(None, files):
            with naming(Path(file.name)):
                file.close()
    return missed


def main() -> None:
    try:
        taps = _open_taps(Path(sys.argv[1]))
    except OSError as error:
        sys.exit(str(error))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    print("ready", flush=True)
    try:
        if missed := _capture(taps):
            print(f"the captures lack {missed} packets; try slower links")
    except OSError as error:
        signal.sigwait([signal.SIGTERM])  # the run goes on, and its other results are kept
        print(f"the captures are cut short: {error.filename}: {error.strerror}")
        sys.exit(1)


if __name__ == "__main__":
    main()
