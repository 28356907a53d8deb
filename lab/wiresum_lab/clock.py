"""The packet generator beside the switches: python -m wiresum_lab.clock INTERFACE=SECONDS..."""

import contextlib
import socket
import sys
import time

from wiresum.wire import ETHERTYPE_CLOCK, Clock

FRAME = bytes(12) + ETHERTYPE_CLOCK.to_bytes(2) + bytes(Clock())


def main() -> None:
    periods = {name: float(period) for name, period in (a.split("=") for a in sys.argv[1:])}
    step = min(periods.values())
    sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    sender.setblocking(False)
    print("ready", flush=True)
    beat = 0
    while True:
        time.sleep(step - time.monotonic() % step)
        beat += 1
        for interface, period in periods.items():
            if beat % round(period / step) == 0:
                with contextlib.suppress(OSError):
                    sender.sendto(FRAME, (interface, 0))


if __name__ == "__main__":
    main()
