"""The options that describe a fabric: parsed and checked once, then passed whole."""

import random
import shutil
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wiresum import Error
from wiresum._planning import plugins
from wiresum._sizes import MOST_REDUCERS
from wiresum_controller.program import MAX_SLOTS, SHIPPED, Program
from wiresum_controller.routes import ALLOCATIONS, MOST_SHARES, SPREADS, Policy
from wiresum_topologies.graph import MAX_HOSTS, MAX_PORTS, Topology
from wiresum_topologies.shapes import parse_topology
from wiresum_topologies.units import (
    UNSHAPED,
    InputError,
    format_rate,
    parse_duration,
    parse_pair,
    parse_rate,
    parse_share,
    require_between,
    require_one_of,
    within,
)

from .faults import Fault, parse_fault
from .flows import Flow, parse_flows
from .programs import program_in

BMV2 = "simple_switch_grpc"
BRIDGE = "bridge"
SIMULATED = "simulated"

# What each target fills on two cores with up to so many links. More links get less in proportion.
EMBEDDED_RATE = 100_000_000
_DEFAULT_RATES = {"embedded": EMBEDDED_RATE, "bmv2": 20_000_000}
_LINKS_FILLED = {"embedded": 48, "bmv2": 16}
_FASTEST_EMULATED = 100_000_000_000  # above it, tc's token bucket is no longer accurate
_JUMBO_MTU = 9000
_LEAST_MTU = 1280
_MOST_RANKS_PER_HOST = 64
_MOST_SIMULATED_RANKS = 2048


@dataclass(frozen=True)
class FabricOptions:
    name: str  # the topology, as the user gave it
    topology: Topology
    switch: str
    mtu: int
    policy: Policy
    workers: tuple[str, ...]  # the hosts that run ranks, in the ranks' order
    ranks_per_host: int
    seed: int
    faults: tuple[Fault, ...]
    background: tuple[Flow, ...]
    pcap: Path | None
    reducers: tuple[str, ...] = ()  # the hosts that run one
    program: Program = SHIPPED
    algorithms: Path | None = None  # a file that registers the user's own

    def for_jobs(self, jobs: int) -> "FabricOptions":
        """Where each job has a share of the slots, there are at least so many shares."""
        if self.policy.allocation != "switchml" or jobs <= self.policy.shares:
            return self
        with within("the jobs, which each need a share of the slots"):
            require_between(1, jobs, min(self.policy.slots, MOST_SHARES))
        return replace(self, policy=replace(self.policy, shares=jobs))

    @property
    def ranks(self) -> int:
        return len(self.workers) * self.ranks_per_host

    @property
    def rank_hosts(self) -> tuple[str, ...]:
        """The host of each rank."""
        return tuple(host for host in self.workers for _ in range(self.ranks_per_host))

    @property
    def link_rate(self) -> int:
        """That of the slowest worker. An idle host's link bounds nothing."""
        return self.topology.host_rate(self.workers)

    def nic_of(self, host: str, local_rank: int) -> str:
        nics = self.topology.nics_of(host)
        return nics[local_rank % len(nics)]

    def require_aggregation(self, user: str) -> None:
        """Refuses a fabric that cannot sum, for `user`, which always sums in the switches."""
        if self.switch == BRIDGE:
            raise InputError(
                f"{user} needs switches that sum, and a kernel bridge does not; "
                "use --switch embedded"
            )

    def describe(self) -> str:
        ranks, nics = self.ranks_per_host, self.topology.nics_per_host
        layout = f" ({ranks} a host, on {nics} NIC{'s' * (nics > 1)})" if ranks * nics > 1 else ""
        switches = "one kernel bridge" if self.switch == BRIDGE else f"{self.switch} switches"
        reducers = f"{(k := len(self.reducers))} reducer{'s' * (k > 1)}, " * bool(self.reducers)
        return (
            f"{self.name}, {self.ranks} workers{layout}, {reducers}{switches}, "
            f"{format_rate(self.link_rate)} links, MTU {self.mtu}"
        )


def _flag(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Fabric")


def parse_options(
    topology: Annotated[
        str,
        _flag(
            "SHAPE|FILE",
            "star:hosts=4, leaf-spine:leaves=4,spines=2,hosts=2, fat-tree:k=4, ring, mesh, torus, "
            "dragonfly, random-regular, dumbbell, uneven, or a file: "
            ".toml, .json, .py, .gml or .graphml.",
        ),
    ] = "leaf-spine",
    link_rate: Annotated[
        str | None,
        _flag("RATE", "Such as 100Mbit, or unshaped. By default, one that the switch can fill."),
    ] = None,
    mtu: Annotated[int, _flag("BYTES", "Of every link.")] = _JUMBO_MTU,
    switch: Annotated[
        str,
        _flag(
            "TARGET", "bmv2, embedded, bridge (it does not sum), or auto: BMv2 if it is on PATH."
        ),
    ] = "auto",
    routing: Annotated[
        str | None,
        _flag(
            "HOW",
            "adaptive, static trees, ecmp, spray or flowlet. "
            "By default adaptive, or static with another --allocation.",
        ),
    ] = None,
    trees: Annotated[int | None, _flag("N", "Static trees in rotation. By default 1.")] = None,
    flush_timeout: Annotated[
        str | None, _flag("TIME", "How long a leaf waits for a sum. By default, by the link rate.")
    ] = None,
    slots: Annotated[int, _flag("N", "In each switch.")] = Policy.slots,
    workers: Annotated[
        str | None, _flag("HOSTS", "h0,h1, h0-h3, or 25% placed at random. By default, every host.")
    ] = None,
    ranks_per_host: Annotated[int, _flag("N", "On each of the workers' hosts.")] = 1,
    nics_per_host: Annotated[int, _flag("N", "Each with its own link to the host's leaf.")] = 1,
    background: Annotated[
        list[str] | None,
        _flag("FLOW", "Such as h5-h11:100Mbit:via=spine0, h0-h7:tcp, or uniform. Repeatable."),
    ] = None,
    fault: Annotated[
        list[str] | None,
        _flag("FAULT", "Such as loss:all:1%, kill:spine0@2s or down:h3@2s..4s. Repeatable."),
    ] = None,
    pcap: Annotated[Path | None, _flag("DIR", "Capture the headers on every link.")] = None,
    seed: Annotated[int, _flag("N", "For whatever is random.")] = 0,
    reducers: Annotated[int, _flag("N", "More hosts, r0 and so on, that each run a reducer.")] = 0,
    allocation: Annotated[
        str, _flag("HOW", "Of slots: on-demand, or as in switchml or atp.")
    ] = Policy.allocation,
    shares: Annotated[
        int | None, _flag("N", "Into which switchml divides the slots. By default one a job.")
    ] = None,
    program: Annotated[
        Path | None, _flag("FILE", "Another P4 program: a .p4 source, or p4c's .json.")
    ] = None,
    algorithms: Annotated[
        Path | None, _flag("FILE.py", "A file that registers host algorithms of your own.")
    ] = None,
) -> FabricOptions:
    with within("--topology"):
        graph = parse_topology(topology)
    with within("--workers"):
        hosts = graph.hosts if workers is None else _workers(workers, graph, seed)
    with within("--reducers"):
        require_between(0, reducers, MOST_REDUCERS)
        if reducers and switch == SIMULATED:
            raise InputError("the simulator has none; use `wiresum run` or `bench`")
        spares = tuple(f"r{number}" for number in range(reducers))
        graph = graph.with_hosts(spares) if spares else graph
    with within("--nics-per-host"):
        require_between(1, nics_per_host, MAX_PORTS)
        graph = graph.with_nics(nics_per_host)
    with within("--switch"):
        target = _target(switch)
        if target == BRIDGE:
            graph = graph.on_one_switch()
    with within("--link-rate"):
        rate = _default_rate(target, graph) if link_rate is None else parse_rate(link_rate)
    with within("--mtu"):
        require_between(_LEAST_MTU, mtu, _JUMBO_MTU)
    with within("--slots"):
        require_between(1, slots, MAX_SLOTS)
    with within("--seed"):
        require_between(0, seed, 2**63 - 1)
    with within("--ranks-per-host"):
        require_between(1, ranks_per_host, _MOST_RANKS_PER_HOST)
        most = _MOST_SIMULATED_RANKS if target == SIMULATED else MAX_HOSTS
        if (ranks := len(hosts) * ranks_per_host) > most:
            raise InputError(f"there would be {ranks} ranks, more than {most}")
    graph = graph.with_rate(rate)
    with within("--flush-timeout"):
        timeout = None if flush_timeout is None else _flush_timeout(flush_timeout, target)
    with within("--fault"):
        faults = tuple(parse_fault(text, graph, hosts, spares) for text in fault or ())
        if target == BRIDGE:
            require_no_switch_in(faults, hosts + spares)
    with within("--background"):
        flows = tuple(
            flow for text in background or () for flow in parse_flows(text, graph, hosts + spares)
        )
    if target != SIMULATED:
        _require_emulable_rates(graph, faults, flows)
    pins = tuple(sorted({(flow.destinations[0], flow.via) for flow in flows if flow.via}))
    policy = Policy(slots, 0, timeout, pins, _lateness(target, graph))
    policy = _routed(_allocating(policy, allocation, shares), routing, trees)
    with within("--algorithms"):
        _register(algorithms)
    with within("--program"):
        if program and target == BRIDGE:
            raise InputError("a kernel bridge runs no P4 program; use --switch embedded")
        chosen = program_in(program) if program else SHIPPED
    return FabricOptions(
        topology,
        graph,
        target,
        mtu,
        policy,
        hosts,
        ranks_per_host,
        seed,
        faults,
        flows,
        pcap,
        spares,
        chosen,
        algorithms and algorithms.absolute(),
    )


def _allocating(policy: Policy, allocation: str, shares: int | None) -> Policy:
    with within("--allocation"):
        require_one_of(ALLOCATIONS, allocation)
    with within("--shares"):
        if shares is not None and allocation != "switchml":
            raise InputError("only --allocation switchml divides the slots")
        require_between(1, 1 if shares is None else shares, min(policy.slots, MOST_SHARES))
    return replace(policy, allocation=allocation, shares=shares or 1)


def _routed(policy: Policy, routing: str | None, trees: int | None) -> Policy:
    if routing is None:
        routing = "adaptive" if policy.allocation == Policy.allocation else "static"
    with within("--routing"):
        require_one_of(("adaptive", "static", *SPREADS), routing)
    with within("--trees"):
        if routing != "static":
            if trees is not None:
                raise InputError("only --routing static has a number of trees")
            return replace(policy, spread=routing if routing in SPREADS else "")
        require_between(1, 1 if trees is None else trees, MAX_PORTS)
    return replace(policy, trees=trees or 1)


def _register(algorithms: Path | None) -> None:
    """In this process, so that their names are known, and a faulty one is refused at once."""
    try:
        plugins.load_named()
        if algorithms:
            plugins.load(algorithms)
    except Error as error:
        raise InputError(str(error)) from None


def _flush_timeout(text: str, target: str) -> float:
    least = "100ns" if target == SIMULATED else "1ms"
    if not parse_duration(least) <= (seconds := parse_duration(text)) <= 5:
        raise InputError(f"{text!r} must be from {least} to 5s")
    return seconds


def _target(switch: str) -> str:
    require_one_of(("auto", "bmv2", "embedded", BRIDGE, SIMULATED), switch)
    installed = shutil.which(BMV2) is not None
    if switch == "bmv2" and not installed:
        raise InputError(f"{BMV2} is not on PATH; see docs/switches.md, or use --switch embedded")
    return switch if switch != "auto" else "bmv2" if installed else "embedded"


def require_no_switch_in(faults: Iterable[Fault], hosts: Collection[str]) -> None:
    for fault in faults:
        if not fault.hops and fault.target not in hosts:
            raise InputError(
                f"{fault.text}: a kernel bridge has no process, clock or controller; "
                "strike its links, or use --switch embedded"
            )


def _require_emulable_rates(
    topology: Topology, faults: Iterable[Fault], flows: Iterable[Flow]
) -> None:
    rates = {f"the link {link.a}-{link.b}": link.rate or 0 for link in topology.links}
    rates |= {fault.text: int(fault.value) for fault in faults if fault.kind == "rate"}
    rates |= {flow.text: flow.rate or 0 for flow in flows}
    for what, rate in rates.items():
        if rate > _FASTEST_EMULATED:
            raise InputError(
                f"{what}: {format_rate(rate)} can only be simulated; "
                f"an emulated link takes up to {format_rate(_FASTEST_EMULATED)}, or unshaped"
            )


def _default_rate(target: str, topology: Topology) -> int:
    if target == BRIDGE:
        return UNSHAPED
    if target == SIMULATED:
        return EMBEDDED_RATE
    share = min(1, _LINKS_FILLED[target] / len(topology.links))
    return max(1, int(_DEFAULT_RATES[target] * share / 1e6)) * 1_000_000


def _lateness(target: str, topology: Topology) -> float:
    """Where switches can fill only slow links, their packets wait longer for a processor too."""
    rate = _default_rate(target, topology) or EMBEDDED_RATE
    return Policy.lateness * EMBEDDED_RATE / rate


def _workers(text: str, topology: Topology, seed: int) -> tuple[str, ...]:
    hosts = topology.hosts
    if text.strip().endswith("%"):
        if not (share := parse_share(text)):
            raise InputError("0% leaves no worker")
        chosen = set(random.Random(seed).sample(hosts, max(1, round(share * len(hosts)))))
        return tuple(host for host in hosts if host in chosen)
    names = [name for item in text.strip(", ").split(",") for name in _span(item.strip(), hosts)]
    for name, uses in Counter(names).items():
        if uses > 1:
            raise InputError(f"{name} is there twice")
    return tuple(names)


def _span(text: str, hosts: tuple[str, ...]) -> tuple[str, ...]:
    """One host, or all from one to another in the topology's order."""
    if text in hosts:
        return (text,)
    first, last = map(hosts.index, parse_pair(text, hosts))
    if first > last:
        raise InputError(f"{text!r} runs backwards; write {hosts[last]}-{hosts[first]}")
    return hosts[first : last + 1]
