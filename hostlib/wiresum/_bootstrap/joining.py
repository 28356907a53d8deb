"""From a rank that knows its rendezvous, to its running engine."""

import contextlib
import dataclasses
from typing import Any

from .._engine import Engine
from .._errors import Error, MismatchError, name_ranks
from .._planning.dispatcher import Tuning
from .._planning.layout import UNLIMITED, Layout
from .._planning.planner import Planner
from . import descriptors
from .mesh import Mesh
from .rendezvous import World

# It rises whenever the engine's messages or an algorithm's steps change, since ranks that differed
# in those would misread each other.
_DIALECT = 2


def join(world: World, timeout: float, tuning: Tuning) -> tuple[Engine, Planner]:
    try:
        descriptors.make_room(world.size)
        with contextlib.ExitStack() as opened:
            return _join(world, timeout, tuning, opened)
    except Error:
        raise
    except OSError as error:  # whatever a peer causes has become one of our errors by here
        if descriptors.is_shortage(error):
            raise descriptors.shortage(error.errno) from error
        who = name_ranks([world.rank], world.global_ranks)
        raise Error(f"{who} cannot set up its own end of the connections: {error}") from error


def _join(
    world: World, timeout: float, tuning: Tuning, opened: contextlib.ExitStack
) -> tuple[Engine, Planner]:
    mesh = opened.enter_context(contextlib.closing(Mesh(world, timeout)))
    datagrams = job = no_network = None
    if world.size > 1:
        mesh.connect()
        _require_alike(mesh.exchange([_DIALECT, tuning.fingerprint]), world)
    layout = Layout(mesh.hosts)
    if len(mesh.hosts) > 1:
        descriptors.require(descriptors.FOR_ENGINE)  # or the import could fail for want of one
        # It loads Scapy, which `import torch` should not pay for when it imports this package.
        from .hello import NoNetworkError, find_switches

        try:
            layout, datagrams, job = find_switches(mesh)
        except NoNetworkError as reason:
            no_network = str(reason)
            rate, round_trip = mesh.agree_on_path()
            layout = Layout(mesh.hosts, rate=rate, round_trip=round_trip)
        if layout.rate < UNLIMITED or layout.round_trip:
            mesh.allow_pacing()
    elif world.size > 1:
        no_network = "all ranks are on one host, so no switch lies between them"
    if datagrams:
        opened.enter_context(datagrams)
    descriptors.require(descriptors.FOR_ENGINE)
    descriptor = datagrams.detach() if datagrams else -1
    links, arena = mesh.detach()
    engine = Engine(world.rank, links, descriptor, timeout, job, arena)
    return engine, Planner(
        world.rank, dataclasses.replace(layout, arena=arena >= 0), tuning, no_network
    )


def _require_alike(builds: list[Any], world: World) -> None:
    """Each is a rank's dialect and the fingerprint of its tuning."""
    for rank, build in enumerate(builds):
        if build == builds[0]:
            continue
        one, first = (name_ranks([each], world.global_ranks) for each in (rank, 0))
        if build[0] != builds[0][0]:
            raise MismatchError(
                f"{one} has another release of wiresum than {first}; install the same on every host"
            )
        raise MismatchError(
            f"{one} has another tuning than {first}, so they would choose different "
            "algorithms; give WIRESUM_TUNING the same file on every rank"
        )
