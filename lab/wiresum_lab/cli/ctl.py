"""`wiresum ctl`"""

from typing import Annotated

from typer import Argument, Option

from wiresum_topologies.units import require_one_of

from ..inspect.ctl import TOPICS, show


def command(
    topic: Annotated[str, Argument(metavar="|".join(TOPICS), show_default=False)],
    switch: Annotated[str | None, Option(metavar="NAME", help="Only this switch.")] = None,
    fabric: Annotated[str | None, Option(metavar="NAME", help="If several are running.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON.")] = False,
    watch: Annotated[bool, Option("--watch", help="Ask again until the fabric ends.")] = False,
) -> None:
    require_one_of(TOPICS, topic)
    show(topic, fabric, switch, as_json, watch)
