"""From a rank that knows where to meet the others, to its running engine."""

import contextlib

from ._dispatcher import Tuning
from ._engine import Engine
from ._errors import MismatchError
from ._layout import Layout
from ._mesh import Mesh
from ._planner import Planner
from ._rendezvous import World


def join(world: World, timeout: float, tuning: Tuning) -> tuple[Engine, Planner]:
    with contextlib.closing(Mesh(world, timeout)) as mesh:
        datagrams = job = no_network = None
        if world.size > 1:
            mesh.connect()
            _require_one_tuning(mesh.exchange(tuning.fingerprint))
        layout = Layout(mesh.hosts)
        if len(mesh.hosts) > 1:
            # It loads Scapy, which `import torch` should not pay for when it imports this package.
            from ._hello import NoNetworkError, find_switches

            try:
                layout, datagrams, job = find_switches(mesh)
            except NoNetworkError as reason:
                no_network = str(reason)
        elif world.size > 1:
            no_network = "all ranks are on one host, so no switch lies between them"
        descriptor = datagrams.detach() if datagrams else -1
        engine = Engine(world.rank, mesh.detach(), descriptor, timeout, job)
    return engine, Planner(world.rank, layout, tuning, no_network)


def _require_one_tuning(fingerprints: list[str]) -> None:
    if odd := [rank for rank, other in enumerate(fingerprints) if other != fingerprints[0]]:
        raise MismatchError(
            f"rank {odd[0]} has another tuning than rank 0, so they would choose different "
            "algorithms; give WIRESUM_TUNING the same file on every rank"
        )
