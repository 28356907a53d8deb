"""How a server tells which parts of a batch failed: one error for each, in the call's trailer."""

from collections.abc import Sequence

import grpc
from google.rpc import status_pb2
from grpc import StatusCode

from .messages import p4rt

_TRAILER = "grpc-status-details-bin"
_CODES = {code.value[0]: code for code in StatusCode}


class RequestError(Exception):
    """A request that P4Runtime says to refuse, with the code for it."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def number_of(code: StatusCode) -> int:
    """A code as messages hold it."""
    return int(code.value[0])


def fail_batch(context: grpc.ServicerContext, errors: Sequence[RequestError | None]) -> None:
    """Ends the call. `errors` has None for each part that succeeded."""
    summary = f"{sum(map(bool, errors))} of {len(errors)} failed"
    status = status_pb2.Status(code=number_of(StatusCode.UNKNOWN), message=summary)
    for error in errors:
        code = number_of(error.code if error else StatusCode.OK)
        status.details.add().Pack(p4rt.Error(canonical_code=code, message=str(error or "")))
    context.set_trailing_metadata([(_TRAILER, status.SerializeToString())])
    context.abort(StatusCode.UNKNOWN, summary)


def batch_errors(call: grpc.Call) -> list[RequestError | None]:
    """The errors of a failed call's parts. It is empty if the call failed as a whole."""
    status = status_pb2.Status.FromString(dict(call.trailing_metadata() or ()).get(_TRAILER, b""))
    parts = (p4rt.Error.FromString(detail.value) for detail in status.details)
    return [
        RequestError(_CODES.get(part.canonical_code, StatusCode.UNKNOWN), part.message)
        if part.canonical_code
        else None
        for part in parts
    ]
