"""`wiresum ctl`: what the running controller knows."""

import json
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any

from rich.live import Live
from rich.table import Table
from typer import Argument, Option

from wiresum_controller.questions import ControllerError, ask
from wiresum_topologies.units import require_one_of

from .. import LabError
from ..emulator import registry
from ..emulator.registry import Home
from ..terminal import console, table

TOPICS = ("slots", "switches", "links", "routes", "counters", "events")
_WATCH_INTERVAL = 0.5  # seconds

Rows = list[dict[str, Any]]


def _clock_time(moment: float) -> str:
    return datetime.fromtimestamp(moment).time().isoformat("milliseconds")


def _render(topic: str, rows: Rows) -> Table | str:
    if not rows:
        return f"no {'live slots' if topic == 'slots' else topic}"
    if topic == "events":
        rows = [{**row, "time": _clock_time(row["time"])} for row in rows]
    if topic == "counters":  # there are more counters than switches, so they go down the page
        names = [name for name in rows[0] if name not in ("switch", "ports")]
        lines = [[name, *(row[name] for row in rows)] for name in names]
        return table(["counter", *(row["switch"] for row in rows)], lines)
    return table(list(rows[0]), [list(row.values()) for row in rows])


def _answers(home: Home, topic: str, switch: str | None, watch: bool) -> Iterator[Rows]:
    """One answer, or with `watch` one after another until the fabric ends."""
    yield ask(home.control_socket, topic, switch)
    while watch:
        time.sleep(_WATCH_INTERVAL)
        try:
            yield ask(home.control_socket, topic, switch)
        except ControllerError:
            time.sleep(_WATCH_INTERVAL)
            if home.is_abandoned():
                return


def command(
    topic: Annotated[str, Argument(metavar="|".join(TOPICS), show_default=False)],
    switch: Annotated[str | None, Option(metavar="NAME", help="Only this switch.")] = None,
    fabric: Annotated[str | None, Option(metavar="NAME", help="If several are running.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON.")] = False,
    watch: Annotated[bool, Option("--watch", help="Ask again until the fabric ends.")] = False,
) -> None:
    require_one_of(TOPICS, topic)
    home = registry.find(fabric)
    if home.bridge_mark.exists():
        raise LabError(f"{home.name} has a kernel bridge, and so no controller to ask")
    answers = _answers(home, topic, switch, watch)
    if as_json:
        for rows in answers:
            print(json.dumps(rows), flush=True)
    elif watch and sys.stdout.isatty():
        with Live(console=console(), auto_refresh=False) as screen:
            for rows in answers:
                screen.update(_render(topic, rows), refresh=True)
    else:
        for rows in answers:
            console().print(_render(topic, rows))
