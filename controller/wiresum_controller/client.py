"""One P4Runtime session with one switch."""

import contextlib
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import grpc
from grpc import StatusCode

from wiresum.wire import ETHERTYPE_BEACON, ETHERTYPE_PROBE, Probe
from wiresum_p4runtime.endpoints import Tls
from wiresum_p4runtime.errors import batch_errors, number_of
from wiresum_p4runtime.messages import REPLICATION, election_id, election_of, p4rt
from wiresum_p4runtime.service import stub

from .cabling import ETHERTYPE_ARP
from .program import SHIPPED, Program

TO_CONTROLLER = ETHERTYPE_PROBE, ETHERTYPE_BEACON, ETHERTYPE_ARP

_ETHERNET_BYTES = 14
_PROBE = bytes(12) + ETHERTYPE_PROBE.to_bytes(2) + bytes(Probe())

_TIMEOUT = 10.0  # seconds for a switch to answer
_COMPILING = 300.0  # seconds for it to take a program, which the embedded switch compiles

# Our election ids start here, far above the ids that people type and that tools default to, so
# that a client that only looks at a switch is a backup.
_LEAST_ELECTION = 1 << 96
_GREATEST_ELECTION = (1 << 128) - 1

# Frames of one kind that may wait: a report on every slot, twice. More would be a host's flood.
_MOST_UNREAD = 8192

_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    # A failed batch's trailer has an error for every update, and the default has room for 100.
    ("grpc.max_metadata_size", 1 << 23),
]
_UNREACHABLE = (StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.DEADLINE_EXCEEDED)

# The codes with which a switch turns a stream away. Any other end means that it is gone.
_TURNED_AWAY = (StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND, StatusCode.RESOURCE_EXHAUSTED)


class SwitchError(Exception):
    """A switch cannot be reached, or has refused a request."""


class RefusedError(SwitchError):
    """The switch is there, and has said no."""


class DeposedError(RefusedError):
    """It has said no because another client is its primary."""


def silence_of(switch: str, detail: str = "") -> SwitchError:
    return SwitchError(f"{switch} does not answer P4Runtime{f' ({detail})' * bool(detail)}")


class SwitchClient:
    """It is the switch's primary client whenever no client with a higher election id is there."""

    def __init__(
        self,
        name: str,
        endpoint: str,
        timeout: float,
        device_id: int = 0,
        tls: Tls | None = None,
        program: Program = SHIPPED,
    ) -> None:
        """`timeout` is how many seconds the switch has to start listening."""
        self.name, self.program, self._device_id = name, program, device_id
        self.is_primary = False
        self._election = _LEAST_ELECTION + time.time_ns()  # a later controller outbids an earlier
        self._ended: SwitchError | None = None
        self._arbitrated = threading.Event()
        self._probing = threading.Lock()
        self._outgoing: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._standings: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._frames: dict[int, queue.SimpleQueue[bytes | None]] = {
            ethertype: queue.SimpleQueue() for ethertype in TO_CONTROLLER
        }
        self._channel = (
            grpc.secure_channel(endpoint, tls.for_client(), _CHANNEL_OPTIONS)
            if tls
            else grpc.insecure_channel(endpoint, _CHANNEL_OPTIONS)
        )
        self._stub = stub(self._channel)
        try:
            self._connect(timeout)
        except SwitchError:
            self.close()
            raise

    def close(self) -> None:
        self._outgoing.put(None)
        self._channel.close()

    def standings(self) -> Iterator[bool]:
        """For each notice from the switch since the last call, whether we were its primary."""
        self._require_stream()
        while not self._standings.empty():
            yield self._standings.get()

    def has_program(self) -> bool:
        """Whether the switch runs our program, and not another or none."""
        request = p4rt.GetForwardingPipelineConfigRequest(
            device_id=self._device_id, response_type="COOKIE_ONLY"
        )
        # Where the specification has an empty answer for no program, BMv2 refuses the request.
        with contextlib.suppress(RefusedError), self._reporting():
            config = self._stub.GetForwardingPipelineConfig(request, timeout=_TIMEOUT).config
            return bool(config.cookie == self.program.config.cookie)
        return False

    def push_program(self) -> None:
        request = p4rt.SetForwardingPipelineConfigRequest(
            **self._credentials(), action="VERIFY_AND_COMMIT", config=self.program.config
        )
        with self._reporting():
            self._stub.SetForwardingPipelineConfig(request, timeout=_COMPILING)

    def write(self, updates: Iterable[Any]) -> None:
        """If some are refused, the others have still taken effect."""
        request = p4rt.WriteRequest(**self._credentials(), updates=updates)
        with self._reporting():
            self._stub.Write(request, timeout=_TIMEOUT)

    def entities(self) -> list[Any]:
        """The table entries, multicast groups and clone sessions that the switch holds."""
        groups: list[Any] = [{"packet_replication_engine_entry": {k: {}}} for k in REPLICATION]
        return self._read([{"table_entry": {}}, *groups])

    def send(self, frame: bytes) -> None:
        self._outgoing.put(p4rt.StreamMessageRequest(packet={"payload": frame}))

    def receive(self, ethertype: int, timeout: float) -> bytes | None:
        self._require_stream()
        try:
            frame = self._frames[ethertype].get(timeout=timeout)
        except queue.Empty:
            frame = None
        self._require_stream()
        return frame

    def counters(self) -> dict[str, dict[int, int]]:
        """Each counter's packets, by index."""
        names = {
            counter.preamble.id: counter.preamble.name for counter in self.program.p4info.counters
        }
        counts: dict[str, dict[int, int]] = defaultdict(dict)
        for entity in self._read([{"counter_entry": {"counter_id": each}} for each in names]):
            cell = entity.counter_entry
            counts[names[cell.counter_id]][cell.index.index] = cell.data.packet_count
        return counts

    def live_slots(self) -> list[Probe]:
        if not self.is_primary:
            raise DeposedError(f"{self.name} takes no probes, since another client is its primary")
        reports: list[Probe] = []
        with self._probing:
            while self.receive(ETHERTYPE_PROBE, 0):  # what a walk that timed out has left
                pass
            self.send(_PROBE)
            while not reports or not reports[-1].last:
                if (frame := self.receive(ETHERTYPE_PROBE, _TIMEOUT)) is None:
                    raise SwitchError(f"{self.name} does not answer probes")
                reports.append(Probe(frame[_ETHERNET_BYTES:]))
        return [report for report in reports if report.state]

    def _connect(self, timeout: float) -> None:
        # The stream then fails at once if nobody listens, but waits for a switch that is only slow.
        with contextlib.suppress(grpc.FutureTimeoutError):
            grpc.channel_ready_future(self._channel).result(timeout)
        self._bid()
        stream = self._stub.StreamChannel(iter(self._outgoing.get, None))
        threading.Thread(target=self._listen, args=(stream,), daemon=True).start()
        if not self._arbitrated.wait(_TIMEOUT):
            raise silence_of(self.name)
        self._require_stream()

    def _credentials(self) -> dict[str, Any]:
        return {"device_id": self._device_id, "election_id": election_id(self._election)}

    def _bid(self) -> None:
        self._outgoing.put(p4rt.StreamMessageRequest(arbitration=self._credentials()))

    def _listen(self, stream: Any) -> None:
        with contextlib.suppress(grpc.RpcError):
            for message in stream:
                if message.HasField("arbitration"):
                    self._note(message.arbitration)
                    continue
                frames = self._frames.get(int.from_bytes(message.packet.payload[12:14]))
                if frames and frames.qsize() < _MOST_UNREAD:
                    frames.put(message.packet.payload)
        turned_away = stream.code() in _TURNED_AWAY
        self._ended = (
            self._error_for(stream) if turned_away else silence_of(self.name, stream.details())
        )
        self._arbitrated.set()
        for frames in self._frames.values():
            frames.put(None)

    def _note(self, notice: Any) -> None:
        self.is_primary = notice.status.code == number_of(StatusCode.OK)
        if notice.status.code == number_of(StatusCode.NOT_FOUND):
            # The primary has left, and its place goes only to an id that is at least as high.
            highest = max(self._election, election_of(notice) or 0)
            self._election = min(highest + 1, _GREATEST_ELECTION)
            self._bid()
        else:
            self._standings.put(self.is_primary)
            self._arbitrated.set()

    def _require_stream(self) -> None:
        if self._ended:
            raise self._ended

    def _read(self, wanted: list[Any]) -> list[Any]:
        self._require_stream()
        request = p4rt.ReadRequest(device_id=self._device_id, entities=wanted)
        with self._reporting():
            responses = self._stub.Read(request, timeout=_TIMEOUT)
            return [entity for response in responses for entity in response.entities]

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as call:
            raise self._error_for(call) from call

    def _error_for(self, call: grpc.Call) -> SwitchError:
        parts = batch_errors(call)
        if failed := [error for error in parts if error]:
            return RefusedError(
                f"{self.name} refused {len(failed)} of a batch of {len(parts)}, "
                f"the first with {failed[0].code.name}: {failed[0]}"
            )
        message = f"{self.name}: {call.code().name}: {call.details()}"
        if call.code() == StatusCode.PERMISSION_DENIED:
            return DeposedError(message)
        return SwitchError(message) if call.code() in _UNREACHABLE else RefusedError(message)
