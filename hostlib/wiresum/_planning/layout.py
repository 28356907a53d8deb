"""Where the ranks of a communicator stand. Every rank knows the same."""

import socket
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

# The rate that stands for links which are faster than the hosts can fill.
UNLIMITED = 10**10


def number_of(address: str) -> int:
    """An IPv4 address, as the engine takes it."""
    return int.from_bytes(socket.inet_aton(address))


def group_by_host(hosts: Iterable[Hashable]) -> tuple[tuple[int, ...], ...]:
    """Given each rank's host, the ranks of each host, in the order of their first ones."""
    ranks_on: dict[Hashable, list[int]] = {}
    for rank, host in enumerate(hosts):
        ranks_on.setdefault(host, []).append(rank)
    return tuple(map(tuple, ranks_on.values()))


@dataclass(frozen=True)
class Layout:
    hosts: tuple[tuple[int, ...], ...]
    places: Sequence[tuple[int, int]] = ()  # each host's pod and leaf, where switches have told
    block_words: int = 0  # zero where no switch aggregates
    rate: int = 0  # bits a second of the links between hosts; zero where there is one host
    arena: bool = False  # all ranks are on one host, and map the same memory
    round_trip: int = 0  # milliseconds between hosts; zero if it is less
    window_share: float = 1  # of the link, that the largest window fills in that time

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.hosts))

    @cached_property
    def tour(self) -> tuple[tuple[int, ...], ...]:
        """The hosts, pod by pod and leaf by leaf. A ring through them leaves each just once."""
        if not self.places:
            return self.hosts
        return tuple(host for _, host in sorted(zip(self.places, self.hosts, strict=True)))

    @cached_property
    def leaves(self) -> tuple[tuple[int, ...], ...]:
        """The hosts of each leaf, by their numbers. Nothing where no switch has told."""
        return group_by_host(self.places)

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The ranks along the tour."""
        return tuple(rank for host in self.tour for rank in host)

    @cached_property
    def rails(self) -> int:
        """Rail i is the i-th rank of every host. Between hosts, each rail works on its own."""
        return min(map(len, self.hosts))

    def host_of(self, rank: int) -> tuple[int, ...]:
        return next(host for host in self.hosts if rank in host)
