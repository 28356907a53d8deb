"""One P4Runtime session with one switch."""

import contextlib
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import grpc
from p4.v1 import p4runtime_pb2 as p4rt
from p4runtime_sh.p4runtime import P4RuntimeClient, P4RuntimeException, P4RuntimeWriteException

from wiresum.wire import ETHERTYPE_BEACON, ETHERTYPE_PROBE, Beacon, Probe

from .program import BMV2_JSON, P4INFO, Entry, entry_of, p4info

_T = TypeVar("_T")

_ETHERNET_BYTES = 14
_PROBE = bytes(12) + ETHERTYPE_PROBE.to_bytes(2) + bytes(Probe())
_BEACON = bytes(12) + ETHERTYPE_BEACON.to_bytes(2) + bytes(Beacon())
_UNREACHABLE = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)
_PATIENCE = 10.0  # seconds for a switch to answer


class SwitchError(Exception):
    """A switch cannot be reached, or has refused a request."""


class RefusedError(SwitchError):
    """The switch is there, and has said no."""


class _Inbox:
    """Takes the place of the client's one queue of packets, to sort them by their type."""

    def __init__(self) -> None:
        self.open = True
        self.queues: dict[int, queue.SimpleQueue[bytes | None]] = {
            ethertype: queue.SimpleQueue() for ethertype in (ETHERTYPE_PROBE, ETHERTYPE_BEACON)
        }

    def put(self, message: Any) -> None:
        if message is None:
            self.open = False
            for waiting in self.queues.values():
                waiting.put(None)
        elif (ethertype := int.from_bytes(message.packet.payload[12:14])) in self.queues:
            self.queues[ethertype].put(message.packet.payload)


def in_background(task: Callable[..., _T], *arguments: object) -> Future[_T]:
    """Runs the task on a daemon thread, which an executor's are not."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(task(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class SwitchClient:
    """p4runtime-shell's `shell` module keeps one global switch, so this uses its client class."""

    def __init__(self, name: str, endpoint: str, patience: float) -> None:
        self.name = name
        self._probing = threading.Lock()
        # The client gives up after two seconds, so first wait for the switch to listen.
        options = [
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 100),
        ]
        with self._reporting(), grpc.insecure_channel(endpoint, options) as channel:
            grpc.channel_ready_future(channel).result(patience)
            # The client's own thread inherits being a daemon. Otherwise it would block an exit.
            election = 0, time.time_ns()
            self._client = in_background(P4RuntimeClient, 0, endpoint, election).result()
        self._inbox = self._client.stream_in_q["packet"] = _Inbox()

    def close(self) -> None:
        self._client.tear_down()

    def push_program(self) -> None:
        with self._reporting():
            self._client.set_fwd_pipe_config(str(P4INFO), str(BMV2_JSON))

    def write(self, updates: Iterable[Any]) -> None:
        with self._reporting():
            self._client.write(p4rt.WriteRequest(updates=updates))

    def entries(self) -> list[Entry] | None:
        """What the switch holds, or None if it has not been programmed."""
        request = p4rt.ReadRequest(entities=[{"table_entry": {}}])
        with contextlib.suppress(RefusedError), self._reporting():
            responses = self._client.stub.Read(request, timeout=_PATIENCE)
            found = [entity.table_entry for response in responses for entity in response.entities]
            return [entry_of(entry) for entry in found] or None
        return None

    def send(self, frame: bytes) -> None:
        self._client.stream_out_q.put(p4rt.StreamMessageRequest(packet={"payload": frame}))

    def receive(self, ethertype: int, patience: float) -> bytes | None:
        try:
            frame = self._inbox.queues[ethertype].get(timeout=patience)
        except queue.Empty:
            frame = None
        if not self._inbox.open:
            raise SwitchError(f"{self.name} has ended its P4Runtime session")
        return frame

    def send_beacon(self) -> None:
        self.send(_BEACON)

    def next_beacon(self, patience: float) -> Beacon | None:
        frame = self.receive(ETHERTYPE_BEACON, patience)
        return None if frame is None else Beacon(frame[_ETHERNET_BYTES:])

    def counters(self) -> dict[str, dict[int, int]]:
        """Each counter's packets, by index."""
        names = {counter.preamble.id: counter.preamble.name for counter in p4info().counters}
        request = p4rt.ReadRequest(entities=[{"counter_entry": {"counter_id": i}} for i in names])
        counts: dict[str, dict[int, int]] = defaultdict(dict)
        with self._reporting():
            for response in self._client.stub.Read(request, timeout=_PATIENCE):
                for cell in (entity.counter_entry for entity in response.entities):
                    counts[names[cell.counter_id]][cell.index.index] = cell.data.packet_count
        return counts

    def live_slots(self) -> list[Probe]:
        reports: list[Probe] = []
        with self._probing:
            while self.receive(ETHERTYPE_PROBE, 0):  # what a walk that timed out has left
                pass
            self.send(_PROBE)
            while not reports or not reports[-1].last:
                if (frame := self.receive(ETHERTYPE_PROBE, _PATIENCE)) is None:
                    raise SwitchError(f"{self.name} does not answer probes")
                reports.append(Probe(frame[_ETHERNET_BYTES:]))
        return [report for report in reports if report.state]

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (SystemExit, grpc.FutureTimeoutError) as error:
            raise SwitchError(f"{self.name} does not answer P4Runtime") from error
        except P4RuntimeWriteException as error:
            raise RefusedError(f"{self.name}: {error}") from error
        except (P4RuntimeException, grpc.RpcError) as error:
            call = error.grpc_error if isinstance(error, P4RuntimeException) else error
            kind = SwitchError if call.code() in _UNREACHABLE else RefusedError
            raise kind(f"{self.name}: {call.code().name}: {call.details()}") from error
