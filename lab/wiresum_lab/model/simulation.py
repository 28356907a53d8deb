"""What only a simulated run has: its hardware, and groups of hosts."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from wiresum._sizes import MAX_WORDS, WORD_BYTES
from wiresum_controller.routes import Policy
from wiresum_topologies.graph import QUEUE_BYTES
from wiresum_topologies.units import (
    InputError,
    parse_duration,
    parse_share,
    parse_size,
    require_between,
    within,
)

from .faults import require_no_restarts
from .options import EMBEDDED_RATE, FabricOptions

_MOST_TIMEOUT_BITS = 512_000_000

# A block crosses about so many links to its leader and back, and jitter makes it late on each.
_CROSSINGS = 8


@dataclass(frozen=True)
class Settings:
    payload: int | None  # bytes in a packet; by default, what the MTU allows
    delay: float  # seconds, of each link
    jitter: float  # the most seconds that are added to that
    buffer: int  # bytes before each link
    noise: tuple[float, float]  # the chance that a rank's packet is late, and by how much
    groups: int  # into which the workers' hosts are split at random
    lateness: float  # seconds that the timers allow for
    stock_links: bool = False  # ns-3's own devices time the packets


def parse_settings(
    options: FabricOptions,
    payload: Annotated[
        str | None, Option(metavar="BYTES", help="In a packet. By default, what fits the MTU.")
    ] = None,
    delay: Annotated[str, Option(metavar="TIME", help="Of each link that has none.")] = "300ns",
    jitter: Annotated[str, Option(metavar="TIME", help="The most that is added to that.")] = "0s",
    buffer: Annotated[
        str | None, Option(metavar="BYTES", help="A link's queue. By default, 64 jumbo frames.")
    ] = None,
    noise: Annotated[
        str | None, Option(metavar="SHARE:TIME", help="Such as 1%:1us: ranks' packets leave late.")
    ] = None,
    groups: Annotated[int, Option(metavar="N", help="Split the hosts into so many jobs.")] = 1,
    lateness: Annotated[
        str | None, Option(metavar="TIME", help="That the timers allow for.")
    ] = None,
) -> Settings:
    if not all(link.rate for link in options.topology.links):
        raise InputError("--link-rate: a simulated link needs a rate")
    if (options.policy.flush_timeout or 0) * options.link_rate > _MOST_TIMEOUT_BITS:
        raise InputError("--flush-timeout: a host would send more than 64 MB in that time")
    require_no_restarts(options.faults, "simulated ranks cannot join; use `wiresum run`")
    with within("--payload"):
        size = None if payload is None else _payload(parse_size(payload))
    with within("--delay"):
        require_between(0, seconds := parse_duration(delay), 1)
    with within("--jitter"):
        require_between(0, scatter := parse_duration(jitter), 1)
    with within("--buffer"):
        room = QUEUE_BYTES if buffer is None else parse_size(buffer)
        require_between(2 * options.mtu, room, 1 << 30)
    with within("--noise"):
        late_packets = (0.0, 0.0) if noise is None else _noise(noise)
    with within("--groups"):
        require_between(1, groups, max(1, len(options.workers) // 2))
    with within("--lateness"):
        if lateness is None:
            allowed = _usual_lateness(options, scatter, late_packets[1])
        else:
            allowed = parse_duration(lateness)
            require_between(0, allowed, min(5, _MOST_TIMEOUT_BITS / options.link_rate))
    return Settings(size, seconds, scatter, room, late_packets, groups, allowed)


def _usual_lateness(options: FabricOptions, jitter: float, noise: float) -> float:
    """Links that Mininet can fill get its timers, so that the two can be compared. Faster ones
    stand for hardware, where nothing is later than it is told to be."""
    as_emulated = Policy.lateness * (options.link_rate <= EMBEDDED_RATE)
    return max(as_emulated, _CROSSINGS * jitter + noise)


def _payload(size: int) -> int:
    if size % WORD_BYTES or not 2 <= size // WORD_BYTES <= MAX_WORDS:
        raise InputError(f"{size:,} bytes must be a multiple of 256, from 512 to 8,192")
    return size


def _noise(text: str) -> tuple[float, float]:
    share, found, delay = text.partition(":")
    if not found:
        raise InputError(f"{text!r} must be a share and a delay, such as 1%:1us")
    require_between(0, seconds := parse_duration(delay), 1)
    return parse_share(share), seconds
