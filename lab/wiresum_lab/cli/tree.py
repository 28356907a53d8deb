"""`wiresum tree`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..inspect.tree import show_tree


def command(
    captures: Annotated[Path, Argument(metavar="DIR", help="As --pcap wrote it.")],
    block: Annotated[int, Option(metavar="N", help="Its sequence number.")] = 0,
    job: Annotated[str | None, Option(metavar="HEX", help="If several have that block.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.png", help="By default in DIR.")] = None,
) -> None:
    show_tree(captures, block, job, out)
