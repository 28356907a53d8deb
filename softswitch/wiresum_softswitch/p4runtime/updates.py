"""The rules that P4Runtime has for every kind of entity."""

from collections.abc import Mapping
from typing import Any, TypeVar

from grpc import StatusCode

from wiresum_p4runtime.errors import RequestError
from wiresum_p4runtime.messages import p4rt

_T = TypeVar("_T")


def invalid(message: str) -> RequestError:
    return RequestError(StatusCode.INVALID_ARGUMENT, message)


def number(encoded: bytes, width: int, name: str) -> int:
    """A bytestring's value. It may have any number of leading zeros."""
    value = int.from_bytes(encoded)
    if not encoded or value >> width:
        raise RequestError(StatusCode.OUT_OF_RANGE, f"{name} must be a number of {width} bits")
    return value


def require_applicable(kind: int, key: object, store: Mapping[Any, object]) -> None:
    """An insertion needs a new key, and any other update one that is there."""
    if kind == p4rt.Update.INSERT and key in store:
        raise RequestError(StatusCode.ALREADY_EXISTS, "the entry exists")
    if kind != p4rt.Update.INSERT and key not in store:
        raise RequestError(StatusCode.NOT_FOUND, "there is no such entry")


def select(items: Mapping[int, _T], wanted: int, what: str) -> list[_T]:
    """What a read asks for: zero means everything."""
    if wanted and wanted not in items:
        raise RequestError(StatusCode.NOT_FOUND, f"no {what} has the id {wanted}")
    return [items[wanted]] if wanted else list(items.values())
