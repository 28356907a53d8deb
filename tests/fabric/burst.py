"""Rank 0 sends a burst of datagrams to rank 1, which prints how many arrive.

python -m tests.fabric.burst FOLDER COUNT BYTES SLEEPER, where `switch` or `host` reads nothing
while the burst is sent.
"""

import contextlib
import os
import signal
import socket
import sys
import time
from pathlib import Path

PORT = 5000


def await_file(path):
    while not path.exists():
        time.sleep(0.01)


def signal_switch(number):
    """The process that serves this fabric's P4Runtime socket."""
    endpoint = f"{os.environ['WIRESUM_FABRIC']}/s.p4rt".encode()
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if endpoint in path.read_bytes():
                os.kill(int(path.parent.name), number)


def send(folder, count, size, sleeper):
    await_file(folder / "listening")
    receiver = socket.gethostbyname("h1"), PORT
    if sleeper == "switch":
        signal_switch(signal.SIGSTOP)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for _ in range(count):
            sender.sendto(bytes(size), receiver)
    signal_switch(signal.SIGCONT)
    (folder / "sent").touch()


def receive(folder, sleeper):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVBUF, 1 if sleeper == "host" else 4 << 20
        )
        receiver.bind(("", PORT))
        (folder / "listening").touch()
        if sleeper == "host":
            await_file(folder / "sent")
        count = len([receiver.recv(1)])
        receiver.settimeout(1.5)
        with contextlib.suppress(TimeoutError):
            while receiver.recv(1):
                count += 1
    print(count)


if __name__ == "__main__":
    folder, count, size, sleeper = sys.argv[1:]
    if os.environ["RANK"] == "0":
        send(Path(folder), int(count), int(size), sleeper)
    else:
        receive(Path(folder), sleeper)
