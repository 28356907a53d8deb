"""From where each rank stands in the fabric, the jobs that sum in the switches or at reducers.

The i-th ranks of all hosts form rail i, and each rail is one job.
"""

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._sizes import HEADER_BYTES, MAX_WORDS, NO_UPLINK, WORD_BYTES
from . import windows
from .layout import UNLIMITED, Layout, group_by_host, number_of

# A block's slot follows from its job's id plus its number, and rails move in step. With ids
# further apart than the window of a small fabric, rails do not want the same slot at once.
_RAIL_SPACING = 67

_SHARE_SHIFT = 24  # the byte of a job's id that names its share, as in p4src/baselines.p4


class HostInfo(NamedTuple):
    """What one rank learnt from its switch and its kernel."""

    address: str
    leaf: str
    pod: int  # zero where the fabric has no tiers
    rate: int  # bits a second; zero if unshaped
    flush_timeout: float  # seconds
    mtu: int
    socket_buffer: int  # bytes granted
    offloads: bool = False  # its kernel sends a batch of datagrams for the price of one
    delay: float = 0  # seconds to the furthest host that it asked about
    hops: int = 0  # links to there
    queue: float = math.inf  # bytes
    lateness: float = windows.LATENESS
    tree: int = NO_UPLINK  # the first static tree of a job that this host begins
    slots: int = 0
    share: int = 0  # the slots that each job has to itself, in the baseline after SwitchML
    one_leader: bool = False  # in the baseline after ATP
    tenant: int = 0  # the job's number in those baselines


class ReducerSet(NamedTuple):
    """The reducers that a communicator names, for jobs that sum there and not in switches."""

    endpoints: Sequence[tuple[str, int]]
    weights: Sequence[float]  # the rate of each one's link, over that of a host's
    absent: int  # a bit for each that did not answer
    ports: Mapping[int, int]  # of each rank's UDP socket


class Job(NamedTuple):
    """engine/aggregation/job.hpp describes the fields."""

    id: int
    rank: int
    addresses: list[int]
    words: int
    flow: windows.Flow
    leaders: Sequence[int]
    leaves: Sequence[int] = ()
    expected: Sequence[int] = ()
    first_tree: int = NO_UPLINK
    needs_census: bool = False
    longest_datagram: int = 0xFFFF
    ports: Sequence[int] = ()
    reducers: Sequence[tuple[int, int]] = ()
    reducer_weights: Sequence[float] = ()
    absent_reducers: int = 0


class Rails:
    """The rails of a communicator. `infos` has each rank that is on one, as `rails_of` tells."""

    def __init__(
        self,
        hosts: tuple[tuple[int, ...], ...],
        infos: Mapping[int, HostInfo],
        first_id: int,
        most_words: int = MAX_WORDS,
        reducers: ReducerSet | None = None,
    ) -> None:
        self._rails = [[infos[rank] for rank in rail] for rail in rails_of(hosts)]
        self._places = {
            rank: (rail, host)
            for rail, ranks in enumerate(rails_of(hosts))
            for host, rank in enumerate(ranks)
        }
        self._first_id, self._reducers = first_id, reducers
        members = [info for rail in self._rails for info in rail]
        nics = Counter((host, infos[rank].address) for rank, (_, host) in self._places.items())
        self._rails_per_nic = max(nics.values())
        mtu = min(info.mtu for info in members)
        words = min(most_words, (mtu - windows.IP_AND_UDP_BYTES - HEADER_BYTES) // WORD_BYTES)
        self._words = most_words if reducers else words  # there, a block can travel in pieces
        places = tuple((info.pod, number_of(info.leaf)) for info in self._rails[0])
        self.layout = Layout(hosts, places)
        if len(hosts) > 1:
            path = self._path(members)
            self.layout = Layout(
                hosts,
                places,
                self._words,
                min(UNLIMITED, path.rate),
                round_trip=int(2000 * path.delay),
                window_share=windows.link_share(path),
            )

    def job_of(self, rank: int) -> Job | None:
        """None for a rank that is on no rail, or where no switch lies between the ranks."""
        if rank not in self._places or not (words := self.layout.block_words):
            return None
        number, host = self._places[rank]
        rail, named = self._rails[number], self._reducers
        job_id = (self._first_id + _RAIL_SPACING * number) % (1 << 64)
        addresses, path = [number_of(info.address) for info in rail], self._path(rail)
        job = functools.partial(Job, job_id, host, addresses, words)
        if named is None:
            leaves = [number_of(info.leaf) for info in rail]
            flush_timeout = max(info.flush_timeout for info in rail)
            flow = windows.in_switches(path, len(set(leaves)), flush_timeout)
            expected, first = _expected(host, rail), rail[0]
            usual = job(flow, _leaders(leaves), leaves, expected, first.tree, not first.pod)
            return _in_baseline(usual, first, self._first_id, number, len(self._rails))
        return job(
            windows.at_reducers(path),
            range(len(rail)),
            longest_datagram=path.mtu - windows.IP_AND_UDP_BYTES,
            ports=[named.ports[each] for each in rails_of(self.layout.hosts)[number]],
            reducers=[(number_of(address), port) for address, port in named.endpoints],
            reducer_weights=named.weights,
            absent_reducers=named.absent,
        )

    def _path(self, infos: Sequence[HostInfo]) -> windows.Path:
        return windows.Path(
            hosts=len(self._rails[0]),
            rate=min(info.rate or UNLIMITED for info in infos),
            mtu=min(0xFFFF, *(info.mtu for info in infos)),
            socket_buffer=min(info.socket_buffer for info in infos),
            offloads=all(info.offloads for info in infos),
            rails_per_nic=self._rails_per_nic,
            payload=max(1, self._words) * WORD_BYTES,
            delay=max(info.delay for info in infos),
            hops=max(info.hops for info in infos),
            queue=min(info.queue for info in infos),
            lateness=max(info.lateness for info in infos),
        )


def rails_of(hosts: Sequence[Sequence[int]]) -> list[tuple[int, ...]]:
    """The ranks of each. Where hosts differ, the last ranks of the fuller ones are on none."""
    return list(zip(*hosts, strict=False))


def _in_baseline(job: Job, first: HostInfo, first_id: int, rail: int, rails: int) -> Job:
    """The job as it must be where switches allocate their slots as another system does."""
    if (first.share or first.one_leader) and job.first_tree != NO_UPLINK:
        job = job._replace(first_tree=first.tenant % NO_UPLINK)  # so that jobs share spines evenly
    if first.one_leader:
        return job._replace(leaders=[0] * len(job.addresses))
    if not first.share:
        return job
    # A block's slot is free once the block a share before it has its result, and not sooner.
    each, number = max(1, first.share // rails), first.tenant % (first.slots // first.share)
    return job._replace(
        id=((number << _SHARE_SHIFT) + first_id % (1 << _SHARE_SHIFT - 1) + each * rail),
        flow=job.flow._replace(horizon=min(job.flow.horizon, each)),
    )


def _leaders(leaves: Sequence[int]) -> Sequence[int]:
    """The order in which the hosts lead, given each one's leaf.

    A result brings advice about its leader's leaf. Where there are many leaves, they take turns, so
    that the advice about each is fresh. Each begins with another of its hosts, since those have
    other spines by default.
    """
    groups = group_by_host(leaves)
    if windows.reach_of(len(groups)) == 1:
        return range(len(leaves))
    turns = {
        host: ((index + number) % len(group) + number / len(groups)) / len(group)
        for number, group in enumerate(groups)
        for index, host in enumerate(group)
    }
    return sorted(turns, key=turns.__getitem__)


def _expected(host: int, rail: Sequence[HostInfo]) -> list[int]:
    """The header's five counts, towards each leader."""
    size, own = len(rail), rail[host]
    on_leaf = Counter(info.leaf for info in rail)
    in_pod = Counter(info.pod for info in rail)

    @functools.cache  # most leaders' pods and leaves are as full as another's
    def packed(in_leaders_pod: int, on_leaders_leaf: int) -> int:
        # What can reach this host's leaf and pod, then the core, and the leader's pod and leaf.
        rising = [on_leaf[own.leaf], in_pod[own.pod]]
        falling = [size - in_leaders_pod, size - on_leaders_leaf, size - 1]
        return pack_counts(rising + falling)

    return [packed(in_pod[leader.pod], on_leaf[leader.leaf]) for leader in rail]


def pack_counts(counts: Sequence[int]) -> int:
    return functools.reduce(lambda bits, count: bits << 11 | count, counts)
