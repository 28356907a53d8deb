"""P4Runtime's calls over gRPC, for a client and for a server."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import grpc

from .messages import SERVICE, p4rt

_NAME = f"p4.v1.{SERVICE.name}"


def _methods() -> Iterator[tuple[str, str, Any, Any]]:
    """Each call's name, gRPC's word for its kind, and the classes of its request and response."""
    for method in SERVICE.method:
        streams = method.client_streaming, method.server_streaming
        request, response = (
            getattr(p4rt, name.rpartition(".")[2])
            for name in (method.input_type, method.output_type)
        )
        kind = "_".join("stream" if streaming else "unary" for streaming in streams)
        yield method.name, kind, request, response


def stub(channel: grpc.Channel) -> Any:
    """An object with a method for each call."""
    calls = {
        name: getattr(channel, kind)(
            f"/{_NAME}/{name}", request.SerializeToString, response.FromString
        )
        for name, kind, request, response in _methods()
    }
    return SimpleNamespace(**calls)


def handler(servicer: object) -> grpc.GenericRpcHandler:
    """Answers each call with the servicer's method of the same name."""
    handlers = {
        name: getattr(grpc, f"{kind}_rpc_method_handler")(
            getattr(servicer, name), request.FromString, response.SerializeToString
        )
        for name, kind, request, response in _methods()
    }
    return grpc.method_handlers_generic_handler(_NAME, handlers)
