"""`wiresum tree`: lists and draws one block's packets."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wiresum.wire import Kind

from ..inspect.plots.canvas import titled
from ..inspect.plots.fabrics import draw_tree
from ..inspect.tree import find_block, leader_of
from ..model.captures import is_simulated
from ..terminal import console, table

_RISING = (Kind.CONTRIBUTION, Kind.BYPASS, Kind.REPAIR)


def command(
    captures: Annotated[Path, Argument(metavar="DIR", help="As --pcap wrote it.")],
    block: Annotated[int, Option(metavar="N", help="Its sequence number.")] = 0,
    job: Annotated[str | None, Option(metavar="HEX", help="If several have that block.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.png", help="By default in DIR.")] = None,
) -> None:
    topology, crossings = find_block(captures, block, job)
    start = crossings[0].time
    unit, scale = ("ms", 1e3) if crossings[-1].time - start >= 1e-3 else ("µs", 1e6)
    rows = [
        [
            scale * (c.time - start),
            c.sender,
            c.receiver,
            c.kind.name.lower(),
            c.ranks or f"{c.hosts} hosts",
        ]
        for c in crossings
    ]
    console().print(table([unit, "from", "to", "packet", "contributors"], rows))
    carrying = [
        (c.sender, c.receiver, c.hosts if c.kind in _RISING else 0)
        for c in crossings
        if c.kind not in (Kind.REQUEST, Kind.QUERY)
    ]
    out = out or captures / f"block-{block}.png"
    title = titled(f"Block {block} of job {crossings[0].job:08x}", [is_simulated(captures)])
    draw_tree(topology, carrying, leader_of(topology, crossings), title, out)
    print(f"drawn in {out}")
