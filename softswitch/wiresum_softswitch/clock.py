"""The packet generator beside the switches. The arguments are SECONDS INTERFACE..."""

import contextlib
import socket
import sys
import time

from wiresum.wire import ETHERTYPE_CLOCK, Clock

FRAME = bytes(12) + ETHERTYPE_CLOCK.to_bytes(2) + bytes(Clock())


def main() -> None:
    period, interfaces = float(sys.argv[1]), sys.argv[2:]
    sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    sender.setblocking(False)
    print("ready", flush=True)
    while True:
        time.sleep(period - time.monotonic() % period)
        for interface in interfaces:
            with contextlib.suppress(OSError):  # a link that is down misses its ticks
                sender.sendto(FRAME, (interface, 0))


if __name__ == "__main__":
    main()
