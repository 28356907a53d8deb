"""The P4Runtime service of the embedded switch."""

import contextlib
import json
import queue
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from google.rpc import status_pb2
from grpc import RpcError, ServicerContext, StatusCode
from p4.v1 import p4runtime_pb2 as p4rt
from p4.v1 import p4runtime_pb2_grpc

from ._runtime import Ports
from .layout import UnsupportedError
from .native import CompileError, library_for
from .switch import Switch
from .tables import RequestError

_Set = p4rt.SetForwardingPipelineConfigRequest
_Get = p4rt.GetForwardingPipelineConfigRequest


def _election(message: Any) -> int:
    return int(message.election_id.high << 64 | message.election_id.low)


@dataclass(eq=False)
class _Client:
    election: int = 0
    outgoing: queue.SimpleQueue[Any] = field(default_factory=queue.SimpleQueue)


class Service(p4runtime_pb2_grpc.P4RuntimeServicer):  # type: ignore[misc]
    """The connected client with the highest election id is the primary: it alone may write."""

    def __init__(self, ports: Ports) -> None:
        self._ports = ports
        self._lock = threading.Lock()
        self._clients: list[_Client] = []
        self._config = p4rt.ForwardingPipelineConfig()
        self._switch: Switch | None = None

    def relay_packets_in(self) -> None:
        """Runs until the process ends."""
        while True:
            frame = self._ports.packet_in(1000)
            if frame is not None and (primary := self._primary()):
                primary.outgoing.put(p4rt.StreamMessageResponse(packet={"payload": frame}))

    def Capabilities(self, request: Any, context: ServicerContext) -> Any:
        return p4rt.CapabilitiesResponse(p4runtime_api_version="1.3.0")

    def SetForwardingPipelineConfig(self, request: Any, context: ServicerContext) -> Any:
        self._require_primary(request, context)
        if request.action not in (_Set.VERIFY, _Set.VERIFY_AND_COMMIT):
            context.abort(StatusCode.UNIMPLEMENTED, "only VERIFY and VERIFY_AND_COMMIT")
        try:
            program = json.loads(request.config.p4_device_config)
            switch = Switch(program, request.config.p4info, library_for(program))
        except (UnsupportedError, CompileError) as error:
            context.abort(StatusCode.INVALID_ARGUMENT, str(error))
        except (ValueError, KeyError, TypeError) as error:
            context.abort(StatusCode.INVALID_ARGUMENT, f"not a BMv2 program: {error!r}")
        if request.action == _Set.VERIFY_AND_COMMIT:
            with self._lock:
                self._config, self._switch = request.config, switch
                self._ports.use(switch.pipeline)
        return p4rt.SetForwardingPipelineConfigResponse()

    def GetForwardingPipelineConfig(self, request: Any, context: ServicerContext) -> Any:
        response = p4rt.GetForwardingPipelineConfigResponse(config=self._config)
        if request.response_type in (_Get.COOKIE_ONLY, _Get.P4INFO_AND_COOKIE):
            response.config.ClearField("p4_device_config")
        if request.response_type in (_Get.COOKIE_ONLY, _Get.DEVICE_CONFIG_AND_COOKIE):
            response.config.ClearField("p4info")
        return response

    def Write(self, request: Any, context: ServicerContext) -> Any:
        self._require_primary(request, context)
        with self._lock:
            errors = self._programmed(context).write(request.updates)
        if any(errors):
            status = status_pb2.Status(code=StatusCode.UNKNOWN.value[0])
            for error in errors:
                code = (error.code if error else StatusCode.OK).value[0]
                status.details.add().Pack(p4rt.Error(canonical_code=code, message=str(error or "")))
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
            context.abort(StatusCode.UNKNOWN, "")
        return p4rt.WriteResponse()

    def Read(self, request: Any, context: ServicerContext) -> Iterator[Any]:
        try:
            with self._lock:
                switch = self._programmed(context)
                found = [entity for wanted in request.entities for entity in switch.read(wanted)]
        except RequestError as error:
            context.abort(error.code, str(error))
        yield p4rt.ReadResponse(entities=found)

    def StreamChannel(self, requests: Iterator[Any], context: ServicerContext) -> Iterator[Any]:
        client = _Client()
        threading.Thread(target=self._listen, args=(client, requests), daemon=True).start()
        yield from iter(client.outgoing.get, None)

    def _listen(self, client: _Client, requests: Iterator[Any]) -> None:
        self._clients.append(client)
        with contextlib.suppress(RpcError):
            for request in requests:
                if request.HasField("arbitration"):
                    client.election = _election(request.arbitration)
                    reply = p4rt.StreamMessageResponse(arbitration=request.arbitration)
                    if client is not self._primary():
                        reply.arbitration.status.code = StatusCode.ALREADY_EXISTS.value[0]
                    client.outgoing.put(reply)
                elif request.HasField("packet") and client is self._primary():
                    self._ports.packet_out(request.packet.payload)
        self._clients.remove(client)
        client.outgoing.put(None)

    def _primary(self) -> _Client | None:
        return max(self._clients[:], key=lambda client: client.election, default=None)

    def _require_primary(self, request: Any, context: ServicerContext) -> None:
        primary = self._primary()
        if primary is None or primary.election != _election(request):
            context.abort(StatusCode.PERMISSION_DENIED, "not the primary client")

    def _programmed(self, context: ServicerContext) -> Switch:
        if self._switch is None:
            context.abort(StatusCode.FAILED_PRECONDITION, "no program has been pushed")
        assert self._switch is not None
        return self._switch
