"""Checks of a call's arguments. What they refuse has not been sent."""

import itertools
import numbers
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from ._device.buffers import OPS, View
from ._errors import BadTypeError, BadValueError
from ._planning.algorithms.shape import PRECISIONS

_LONGEST_TIMEOUT = 1e7  # seconds; the engine's clock must hold it


def one_of(choices: tuple[str, ...], value: object, name: str, where: str = "") -> str:
    if not isinstance(value, str) or value not in choices:
        raise BadValueError(
            f"{name}={value!r} is not available{where}; use one of {', '.join(choices)}"
        )
    return value


def reduction(op: object, precision: object) -> dict[str, str]:
    op = "product" if isinstance(op, str) and op == "prod" else one_of(OPS, op, "op")
    return {"op": op, "precision": one_of(PRECISIONS, precision, "precision")}


def _whole_number(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise BadTypeError(f"{name}={value!r} must be an integer") from None


def integer(value: object, name: str, valid: range) -> int:
    number = _whole_number(value, name)
    if number not in valid:
        raise BadValueError(f"{name}={number} must be from {valid.start} to {valid.stop - 1}")
    return number


def seconds(timeout: object) -> float:
    if not isinstance(timeout, numbers.Real) or not 0 < float(timeout) <= _LONGEST_TIMEOUT:
        raise BadValueError(f"timeout={timeout!r} must be seconds, above 0 and at most 10^7")
    return float(timeout)


def same_dtype(out: View, x: View) -> None:
    if out.element is not x.element:
        raise BadTypeError(f"out has dtype {out.element.name}, and x has {x.element.name}")


def rows(whole: View, name: str, count: int, length: int) -> None:
    if whole.length != count * length:
        raise BadValueError(
            f"{name} has {whole.length:,} elements, but must have {count * length:,}: "
            f"{length:,} for each of {count} ranks"
        )


def counts(values: object, name: str, ranks: int) -> tuple[int, ...]:
    if not isinstance(values, Iterable) or len(listed := list(values)) != ranks:
        raise BadValueError(f"{name} must list one count for each of the {ranks} ranks")
    return tuple(_whole_number(count, f"{name}[{rank}]") for rank, count in enumerate(listed))


def flaw_in_counts(
    rank: int, sent: Sequence[int], x: View, received: Sequence[int], out: View
) -> str | None:
    """A count that is negative, or else overruns its buffer, in words that suit every rank."""
    sides = (
        (sent, "rank {} sends {:,} elements to rank {}", "x", x.length),
        (received, "rank {} expects {:,} elements from rank {}", "out", out.length),
    )
    for side, pair, name, room in sides:
        if (least := min(side)) < 0:
            return f"{pair.format(rank, least, side.index(least))}, but a count cannot be negative"
        for peer, end in enumerate(itertools.accumulate(side)):
            if end > room:
                overrun = f"which would end at {end:,}, but its {name} has {room:,}"
                return f"{pair.format(rank, side[peer], peer)}, {overrun}"
    return None
