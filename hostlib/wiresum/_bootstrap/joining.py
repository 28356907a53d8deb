"""From a rank that knows its rendezvous, to its running engine."""

import contextlib
import dataclasses
import socket
from collections.abc import Callable
from typing import Any

from .._engine import Engine
from .._errors import Error, MismatchError, name_ranks
from .._planning.dispatcher import Tuning
from .._planning.layout import UNLIMITED, Layout
from .._planning.placement import Job
from .._planning.planner import Planner
from .._planning.reducers import Reducers
from . import descriptors
from .datagrams import NoNetworkError, fit_to_jobs
from .introduction import check_variables, introduce
from .membership import locate, named_reducers
from .mesh import Mesh
from .reducers import find_reducers
from .rendezvous import World

# It rises whenever the engine's messages or an algorithm's steps change, since ranks that differed
# in those would misread each other.
_DIALECT = 5


def connect(
    world: World, timeout: float, tuning: Tuning, on_connecting: Callable[[Mesh], None]
) -> tuple[Engine, Planner]:
    try:
        check_variables()
        descriptors.make_room(world.size)
        with contextlib.ExitStack() as opened:
            return _connect(world, timeout, tuning, on_connecting, opened)
    except Error:
        raise
    except OSError as error:  # whatever a peer causes has become one of our errors by here
        if descriptors.is_shortage(error):
            raise descriptors.shortage(error.errno) from error
        who = name_ranks([world.rank], world.global_ranks)
        raise Error(f"{who} cannot set up its own end of the connections: {error}") from error


def _connect(
    world: World,
    timeout: float,
    tuning: Tuning,
    on_connecting: Callable[[Mesh], None],
    opened: contextlib.ExitStack,
) -> tuple[Engine, Planner]:
    mesh = opened.enter_context(contextlib.closing(Mesh(world, timeout)))
    endpoints = locate(named_reducers() if world.size > 1 else [])
    if world.size > 1:
        mesh.connect()
        _require_alike(mesh.exchange(build_of(tuning)), world)
        on_connecting(mesh)
    layout, datagrams, job, no_network = _find_switches(mesh)
    if datagrams:
        opened.enter_context(datagrams)
    reducers: Reducers | str = "WIRESUM_REDUCERS names none"
    reducer_job = membership = None
    if endpoints:
        try:
            found = find_reducers(mesh, endpoints, layout, datagrams, opened)
            reducers, datagrams, reducer_job, membership = found
        except NoNetworkError as reason:
            reducers = str(reason)
    if datagrams:
        fit_to_jobs(datagrams, [each for each in (job, reducer_job) if each])

    descriptors.require(descriptors.FOR_ENGINE)
    descriptor = datagrams.detach() if datagrams else -1
    links, arena = mesh.detach()
    engine = Engine(world.rank, links, descriptor, timeout, job, arena, reducer_job)
    layout = dataclasses.replace(layout, arena=arena >= 0)
    planner = Planner(world.rank, layout, tuning, no_network, reducers)
    introduce(engine, mesh, planner)
    if membership:
        membership.keep(engine)
    return engine, planner


def _find_switches(mesh: Mesh) -> tuple[Layout, socket.socket | None, Job | None, str | None]:
    """What `find_switches` gives, and then why no switch sums, if none does."""
    if len(mesh.hosts) == 1:
        reason = "all ranks are on one host, so no switch lies between them"
        return Layout(mesh.hosts), None, None, reason if mesh.size > 1 else None
    descriptors.require(descriptors.FOR_ENGINE)  # or the import could fail for want of one
    # It loads Scapy, which `import torch` should not pay for when it imports this package.
    from .hello import find_switches

    try:
        (layout, datagrams, job), no_network = find_switches(mesh), None
    except NoNetworkError as error:
        datagrams, job, no_network = None, None, str(error)
        rate, round_trip = mesh.agree_on_path()
        layout = Layout(mesh.hosts, rate=rate, round_trip=round_trip)
    if layout.rate < UNLIMITED or layout.round_trip:
        mesh.allow_pacing()
    return layout, datagrams, job, no_network


def build_of(tuning: Tuning) -> list[Any]:
    """What the ranks of a communicator must have alike."""
    return [_DIALECT, tuning.fingerprint, named_reducers()]


def difference(build: list[Any], usual: list[Any], one: str, other: str) -> str | None:
    """Why a rank with this build cannot be in one communicator with another, if it cannot."""
    if build == usual:
        return None
    if build[:1] != usual[:1]:
        return f"{one} has another release of wiresum than {other}; install the same on every host"
    if build[2:] != usual[2:]:
        return f"{one} has another WIRESUM_REDUCERS than {other}; name the same on every rank"
    return (
        f"{one} has another tuning than {other}, so they would choose different "
        "algorithms; give WIRESUM_TUNING the same file on every rank"
    )


def _require_alike(builds: list[Any], world: World) -> None:
    for rank, build in enumerate(builds):
        if build != builds[0]:
            one, first = (name_ranks([each], world.global_ranks) for each in (rank, 0))
            raise MismatchError(difference(build, builds[0], one, first))
