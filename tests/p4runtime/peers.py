"""A switch without ports, and a P4Runtime client that sends it whatever it is told to."""

import contextlib
import queue
import threading

import grpc
import pytest

from tests.commands import needs_bmv2
from tests.waiting import PATIENCE
from wiresum_controller.program import SHIPPED
from wiresum_lab.emulator.registry import new_home
from wiresum_lab.emulator.switches import start_switch
from wiresum_p4runtime.errors import batch_errors
from wiresum_p4runtime.messages import election_id, election_of, p4rt
from wiresum_p4runtime.service import stub

TARGETS = ["embedded", pytest.param("bmv2", marks=needs_bmv2)]
embedded_only = pytest.mark.parametrize("target", TARGETS[:1], indirect=True)

IDS = {
    item.preamble.alias: item.preamble.id
    for items in (SHIPPED.p4info.tables, SHIPPED.p4info.actions, SHIPPED.p4info.counters)
    for item in items
}
_CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}


@contextlib.contextmanager
def running_switch(target, name):
    """Gives its home and its process."""
    with new_home() as home, start_switch(target, name, {}, home) as process:
        try:
            yield home, process
        finally:
            process.kill()


def outcome(call, *arguments):
    """The name of the call's code, or for a batch that failed, those of its parts."""
    try:
        call(*arguments)
    except grpc.RpcError as error:
        parts = [part.code.name if part else "OK" for part in batch_errors(error)]
        return " ".join(parts) or error.code().name
    return "OK"


class Peer:
    def __init__(self, endpoint):
        options = [("grpc.initial_reconnect_backoff_ms", 50), ("grpc.max_reconnect_backoff_ms", 50)]
        self._channel = grpc.insecure_channel(endpoint, options)
        grpc.channel_ready_future(self._channel).result(PATIENCE)
        self.stub = stub(self._channel)
        self.election = None
        self._outgoing, self._incoming = queue.SimpleQueue(), queue.SimpleQueue()
        self._stream = self.stub.StreamChannel(iter(self._outgoing.get, None))
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        with contextlib.suppress(grpc.RpcError):
            for message in self._stream:
                self._incoming.put(message)
        self._incoming.put(None)

    def close(self):
        """Returns once the switch has let go of the stream."""
        self._outgoing.put(None)
        self._listener.join(PATIENCE)
        self._channel.close()

    def send(self, **message):
        self._outgoing.put(p4rt.StreamMessageRequest(**message))

    def hear(self):
        """The next thing on the stream, in words."""
        message = self._incoming.get(timeout=PATIENCE)
        if message is None:
            return f"ended {self._stream.code().name}"
        if message.HasField("arbitration"):
            notice = message.arbitration
            return f"{_CODE_NAMES[notice.status.code]} {election_of(notice)}"
        if message.HasField("error"):
            return f"error {_CODE_NAMES[message.error.canonical_code]}"
        return "packet"

    def offer(self, election, **more):
        self.election = election
        self.send(arbitration=self._credentials() | more)

    def bid(self, election, **more):
        self.offer(election, **more)
        return self.hear()

    def push(self, config=None, **more):
        fields = {"action": "VERIFY_AND_COMMIT", "config": config or SHIPPED.config}
        request = p4rt.SetForwardingPipelineConfigRequest(**self._credentials() | fields | more)
        return outcome(self.stub.SetForwardingPipelineConfig, request)

    def write(self, kind, *entities, **more):
        updates = [{"type": kind, "entity": entity} for entity in entities]
        request = p4rt.WriteRequest(**self._credentials() | more, updates=updates)
        return outcome(self.stub.Write, request)

    def read(self, *entities, **more):
        responses = self.stub.Read(p4rt.ReadRequest(entities=entities, **more), timeout=PATIENCE)
        return [entity for response in responses for entity in response.entities]

    def _credentials(self):
        return {} if self.election is None else {"election_id": election_id(self.election)}


def action(name, *values):
    params = [{"param_id": place, "value": value} for place, value in enumerate(values, 1)]
    return {"action": {"action_id": IDS[name], "params": params}}


def entry(table, *matches, **fields):
    """Each match is for the next field of the key. None leaves that field out."""
    match = [{"field_id": place, **each} for place, each in enumerate(matches, 1) if each]
    return p4rt.Entity(table_entry={"table_id": IDS[table], "match": match, **fields})


def exact(value):
    return {"exact": {"value": value}}


def prefix(value, length):
    return {"lpm": {"value": value, "prefix_len": length}}


def host(port, **fields):
    return entry("hosts", exact(port), **{"action": action("host", *[b"\1"] * 6)} | fields)


def route(*match, **fields):
    return entry("routes", *match, **{"action": action("forward", *[b"\1"] * 7)} | fields)


def group(number, *replicas):
    members = [{"egress_port": port, "instance": instance} for port, instance in replicas]
    fields = {"multicast_group_id": number, "replicas": members}
    return p4rt.Entity(packet_replication_engine_entry={"multicast_group_entry": fields})
