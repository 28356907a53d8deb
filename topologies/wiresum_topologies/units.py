"""Rates and sizes, as people spell them."""

import contextlib
import re
from collections.abc import Iterator
from decimal import Decimal

UNSHAPED = 0

_RATE = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*([kmg]?)(bits?(?:/s)?|bps|b/s)", re.IGNORECASE)
_SIZE = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*(?:([kmg])(i?))?(b?)", re.IGNORECASE)
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3}

# Below, one jumbo frame takes most of a second. Above, tc's token bucket is no longer accurate.
_SLOWEST, _FASTEST = 100_000, 100_000_000_000


class InputError(ValueError):
    """Something that a user typed is wrong. The message says what, where, and what would do."""


@contextlib.contextmanager
def within(place: object) -> Iterator[None]:
    """Puts a file, a key or a flag in front of any InputError's message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def parse_rate(text: str) -> int:
    """Bits a second."""
    text = text.strip()
    if text.lower() == "unshaped":
        return UNSHAPED
    match = _RATE.fullmatch(text)
    # MBps and MB/s are bytes. Reading them as bits would be wrong eightfold.
    if match is None or match[3] in ("Bps", "B/s"):
        raise InputError(f"{text!r} is not a rate in bits; write 100Mbit, 0.1Gbit or unshaped")
    rate = int(Decimal(match[1]) * 1000 ** _POWERS[match[2].lower()])
    if not _SLOWEST <= rate <= _FASTEST:
        raise InputError(f"{text!r} must be from 100kbit to 100Gbit, or unshaped")
    return rate


def format_rate(rate: float) -> str:
    if rate == UNSHAPED:
        return "unshaped"
    return f"{rate / 1e9:g} Gbit/s" if rate >= 1e9 else f"{rate / 1e6:g} Mbit/s"


def parse_size(text: str) -> int:
    """Bytes. As in nccl-tests, a bare K, M or G is binary. kB, MB and GB are decimal."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise InputError(f"{text!r} is not a size; write 4096, 64K or 16MiB")
    base = 1000 if match[4] and not match[3] else 1024
    return int(Decimal(match[1]) * base ** _POWERS[(match[2] or "").lower()])
