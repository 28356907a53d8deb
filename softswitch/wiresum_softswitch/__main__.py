"""Runs one embedded switch. Its flags are named after simple_switch_grpc's."""

import argparse
from concurrent.futures import ThreadPoolExecutor

import grpc

from wiresum_p4runtime.service import handler

from ._runtime import Ports
from .p4runtime.arbitration import MOST_STREAMS
from .p4runtime.server import Service

# Threads for the calls that are not streams, so that open streams cannot hold those up.
_CALL_THREADS = 16


def _interface(text: str) -> tuple[int, str]:
    port, name = text.split("@")
    return int(port), name


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m wiresum_softswitch", description=__doc__)
    parser.add_argument("-i", action="append", type=_interface, default=[], metavar="PORT@NAME")
    parser.add_argument("--grpc-server-addr", required=True)
    parser.add_argument("--cpu-port", type=int, required=True)
    parser.add_argument("--send-buffer", type=int, required=True, help="bytes, for each port")
    arguments = parser.parse_args()

    service = Service(Ports(dict(arguments.i), arguments.cpu_port, arguments.send_buffer))
    server = grpc.server(
        ThreadPoolExecutor(MOST_STREAMS + _CALL_THREADS),
        [handler(service)],
        options=[("grpc.max_receive_message_length", -1)],
    )
    server.add_insecure_port(arguments.grpc_server_addr)
    server.start()
    service.relay_packets_in()


if __name__ == "__main__":
    main()
