"""The P4Runtime service of the embedded switch, after version 1.3 of the specification."""

import contextlib
import json
import threading
from collections.abc import Iterator
from typing import Any

from grpc import RpcError, ServicerContext, StatusCode

from wiresum_p4runtime.errors import RequestError, fail_batch, number_of
from wiresum_p4runtime.messages import p4rt

from .._runtime import Ports
from ..compiler.cache import CompileError
from ..compiler.native import library_for
from .arbitration import Arbitration, Client
from .switch import Switch
from .updates import invalid

_Set = p4rt.SetForwardingPipelineConfigRequest
_Get = p4rt.GetForwardingPipelineConfigRequest

# A client that does not read its stream loses packets and errors beyond this many.
_MOST_UNSENT = 1 << 14

# Entities in one response to a read. A client takes no message of more than 4 MiB by default.
_RESPONSE_ENTITIES = 1024


@contextlib.contextmanager
def _refusing(context: ServicerContext) -> Iterator[None]:
    """Ends the call with the code of a RequestError."""
    try:
        yield
    except RequestError as error:
        context.abort(error.code, str(error))


def _offer(client: Client, **message: Any) -> None:
    if client.outgoing.qsize() < _MOST_UNSENT:
        client.outgoing.put(p4rt.StreamMessageResponse(**message))


def _realized(config: Any) -> Switch:
    if not (config.HasField("p4info") and config.p4_device_config):
        raise invalid("a config needs a P4Info and a program")
    try:
        program = json.loads(config.p4_device_config)
        return Switch(program, config.p4info, library_for(program))
    except CompileError as error:
        raise invalid(str(error)) from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise invalid(f"not a BMv2 program with its P4Info: {error!r}") from error


class Service:
    """One lock orders writes, reads and changes of the primary."""

    def __init__(self, ports: Ports, device_id: int) -> None:
        self._ports = ports
        self._lock = threading.Lock()
        self._arbitration = Arbitration(device_id)
        self._config: Any = None
        self._switch: Switch | None = None

    def relay_packets_in(self) -> None:
        """Runs until the process ends."""
        while True:
            frame = self._ports.packet_in(100)  # milliseconds, after which it sees a signal
            if frame is not None and (primary := self._arbitration.primary):
                _offer(primary, packet={"payload": frame})

    def Capabilities(self, request: Any, context: ServicerContext) -> Any:
        return p4rt.CapabilitiesResponse(p4runtime_api_version="1.3.0")

    def SetForwardingPipelineConfig(self, request: Any, context: ServicerContext) -> Any:
        with _refusing(context):
            with self._lock:
                self._arbitration.require_primary(request)
            if request.action == _Set.UNSPECIFIED:
                raise invalid("the request names no action")
            if request.action not in (_Set.VERIFY, _Set.VERIFY_AND_COMMIT):
                raise RequestError(StatusCode.UNIMPLEMENTED, "only VERIFY and VERIFY_AND_COMMIT")
            switch = _realized(request.config)
            if request.action == _Set.VERIFY_AND_COMMIT:
                with self._lock:
                    # Compiling takes seconds, in which the primary may have changed.
                    self._arbitration.require_primary(request)
                    self._config, self._switch = request.config, switch
                    self._ports.use(switch.pipeline)
        return p4rt.SetForwardingPipelineConfigResponse()

    def GetForwardingPipelineConfig(self, request: Any, context: ServicerContext) -> Any:
        with _refusing(context):
            self._arbitration.require_device(request)
            if request.response_type not in _Get.ResponseType.values():
                raise invalid("there is no such response type")
        response = p4rt.GetForwardingPipelineConfigResponse(config=self._config)
        if response.HasField("config"):
            if request.response_type in (_Get.COOKIE_ONLY, _Get.P4INFO_AND_COOKIE):
                response.config.ClearField("p4_device_config")
            if request.response_type in (_Get.COOKIE_ONLY, _Get.DEVICE_CONFIG_AND_COOKIE):
                response.config.ClearField("p4info")
        return response

    def Write(self, request: Any, context: ServicerContext) -> Any:
        with _refusing(context), self._lock:
            self._arbitration.require_primary(request)
            switch = self._programmed()
            if request.atomicity != request.CONTINUE_ON_ERROR:
                raise RequestError(StatusCode.UNIMPLEMENTED, "only CONTINUE_ON_ERROR")
            errors = switch.write(request.updates)
        if any(errors):
            fail_batch(context, errors)
        return p4rt.WriteResponse()

    def Read(self, request: Any, context: ServicerContext) -> Iterator[Any]:
        with _refusing(context), self._lock:
            self._arbitration.require_device(request, role=request.role)
            found, errors = self._programmed().read(request.entities)
        # Even an empty result is one response, since some clients wait for one.
        for start in range(0, len(found) or 1, _RESPONSE_ENTITIES):
            yield p4rt.ReadResponse(entities=found[start : start + _RESPONSE_ENTITIES])
        if any(errors):
            fail_batch(context, errors)

    def StreamChannel(self, requests: Iterator[Any], context: ServicerContext) -> Iterator[Any]:
        with _refusing(context):
            with self._lock:
                client = self._arbitration.join()
            threading.Thread(target=self._listen, args=(client, requests), daemon=True).start()
            while (message := client.outgoing.get()) is not None:
                if isinstance(message, RequestError):
                    raise message
                yield message

    def _listen(self, client: Client, requests: Iterator[Any]) -> None:
        refusal = None
        try:
            for request in requests:
                self._take(client, request)
        except RequestError as error:
            refusal = error
        except RpcError:  # the client has gone
            pass
        finally:
            with self._lock:
                self._arbitration.leave(client)
            client.outgoing.put(refusal)

    def _take(self, client: Client, request: Any) -> None:
        """An error in arbitration ends the stream. Any other is only told."""
        if (kind := request.WhichOneof("update")) == "arbitration":
            with self._lock:
                return self._arbitration.update(client, request.arbitration)
        try:
            if client is not self._arbitration.primary:
                raise RequestError(StatusCode.PERMISSION_DENIED, "not the primary client")
            if kind != "packet":
                raise invalid("only arbitration and packets are taken")
            if request.packet.metadata:
                raise invalid("the program has no packet metadata")
            self._programmed()
            self._ports.packet_out(request.packet.payload)
        except RequestError as error:
            about = {"packet": "packet_out", "digest_ack": "digest_list_ack"}.get(kind, "other")
            code = number_of(error.code)
            _offer(client, error={"canonical_code": code, "message": str(error), about: {}})

    def _programmed(self) -> Switch:
        if self._switch is None:
            raise RequestError(StatusCode.FAILED_PRECONDITION, "no program has been pushed")
        return self._switch
