"""Rates, sizes, times and shares as people spell them, and the error for when they slip."""

import contextlib
import difflib
import re
from collections.abc import Collection, Iterator
from decimal import Decimal

UNSHAPED = 0

_NUMBER = r"((?:\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})(?:[eE][-+]?\d{1,2})?)"
_RATE = re.compile(_NUMBER + r"\s*([kmg]?)(bits?(?:/s)?|bps|b/s|(?<=[kmg]))", re.IGNORECASE)
_SIZE = re.compile(_NUMBER + r"\s*(?:([kmg])(i?))?(b?)", re.IGNORECASE)
_DURATION = re.compile(_NUMBER + r"\s*(s|ms|us|µs|ns|min)", re.IGNORECASE)
_SHARE = re.compile(_NUMBER + r"\s*%")
_SECONDS = {"min": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_LONGEST_DURATION = 7 * 86_400
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3}

# Below, one jumbo frame takes most of a second. Above, no Ethernet port is in use.
_SLOWEST, _FASTEST = 100_000, 800_000_000_000

_MOST_LISTED = 40  # choices in one message


class InputError(ValueError):
    """Something that a user typed is wrong. The message says what, where, and what would do."""


@contextlib.contextmanager
def within(place: object) -> Iterator[None]:
    """Puts a file, a key or a flag in front of any InputError's message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def require_between(least: float, value: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{value} must be from {least:,} to {most:,}")


def require_one_of(choices: Collection[str], value: str) -> None:
    if value not in choices:
        raise InputError(f"{value!r} is not one of {listed(choices)}")


def listed(choices: Collection[str]) -> str:
    """For a message, which a thousand hosts' names would drown."""
    shown, rest = list(choices)[:_MOST_LISTED], len(choices) - _MOST_LISTED
    return ", ".join(shown) + f" and {rest:,} more" * (rest > 0)


def require_known_key(keys: Collection[str], key: str, meant: str | None = None) -> None:
    """`meant` is the key to suggest, where the caller knows better than the spelling tells."""
    if key not in keys:
        nearest = [meant] if meant else difflib.get_close_matches(key[:100].lower(), keys, n=1)
        advice = f"did you mean {nearest[0]!r}?" if nearest else f"the keys are {listed(keys)}"
        raise InputError(f"unknown key {key!r}; {advice}")


def parse_pair(text: str, names: Collection[str]) -> tuple[str, str]:
    """Two names with a hyphen between them. Each may have hyphens of its own."""
    cuts = [(text[: m.start()].strip(), text[m.end() :].strip()) for m in re.finditer("-", text)]
    pairs = [(a, b) for a, b in cuts if a in names and b in names]
    if len(pairs) > 1:
        readings = " or ".join(f"{a} to {b}" for a, b in pairs)
        raise InputError(f"{text!r} could be {readings}; rename one of these")
    if not pairs:
        unknown = (b if a in names else a for a, b in cuts if a in names or b in names)
        raise InputError(f"{next(unknown, text)!r} is not one of {listed(names)}")
    return pairs[0]


def parse_names(text: str, choices: Collection[str]) -> list[str]:
    """Some of the choices, with commas between them, or `all`."""
    if text.strip() == "all":
        return list(choices)
    names = [name.strip() for name in text.strip(", ").split(",")]
    for name in names:
        require_one_of(choices, name)
    return list(dict.fromkeys(names))


def parse_duration(text: str) -> float:
    """Seconds."""
    match = _DURATION.fullmatch("0s" if text.strip() == "0" else text.strip())
    if match is None:
        raise InputError(f"{text!r} is not a time; write 2s, 0.5s or 5ms")
    seconds = float(match[1]) * _SECONDS.get(match[2].lower(), 1e-6)
    if seconds > _LONGEST_DURATION:
        raise InputError(f"{text!r} is longer than a week")
    return seconds


def format_duration(seconds: float) -> str:
    unit = next((unit for unit in ("s", "ms") if seconds >= _SECONDS[unit]), "µs")
    return f"{seconds / _SECONDS[unit]:.4g} {unit}"


def parse_share(text: str) -> float:
    """From 0 to 1. A bare number could mean either that or a percentage, so it is refused."""
    match = _SHARE.fullmatch(text.strip())
    if match is None or float(match[1]) > 100:
        raise InputError(f"{text!r} must be a share from 0% to 100%, such as 0.1%")
    return float(match[1]) / 100


def parse_rate(text: str) -> int:
    """Bits a second."""
    text = text.strip()
    if text.lower() == "unshaped":
        return UNSHAPED
    match = _RATE.fullmatch(text)
    # MBps and MB/s are bytes. Reading them as bits would be wrong eightfold.
    if match is None or match[3] in ("Bps", "B/s"):
        raise InputError(f"{text!r} is not a rate in bits; write 100Mbit, 1G or unshaped")
    rate = int(Decimal(match[1]) * 1000 ** _POWERS[match[2].lower()])
    if not _SLOWEST <= rate <= _FASTEST:
        raise InputError(f"{text!r} must be from 100kbit to 800Gbit, or unshaped")
    return rate


def format_rate(rate: float) -> str:
    if rate == UNSHAPED:
        return "unshaped"
    return f"{rate / 1e9:g} Gbit/s" if rate >= 1e9 else f"{rate / 1e6:g} Mbit/s"


def parse_size(text: str) -> int:
    """Bytes. As in nccl-tests, a bare K, M or G is binary. kB, MB and GB are decimal."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise InputError(f"{text!r} is not a size; write 4096, 1e6, 64K or 16MiB")
    # In much of the world, 1.024 and 1.000 are about a thousand.
    grouped = re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", match[1])
    if not match[2] and (grouped or Decimal(match[1]) != int(Decimal(match[1]))):
        raise InputError(
            f"{text!r} is not a whole number of bytes; "
            "write it without a separator of thousands, or with a unit, as in 1024 or 1.5K"
        )
    base = 1000 if match[4] and not match[3] else 1024
    return int(Decimal(match[1]) * base ** _POWERS[(match[2] or "").lower()])
