"""`wiresum ctl`: what the running controller knows, and faults by hand."""

import json
import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any

from rich.live import Live
from rich.table import Table
from typer import Argument, Option

from wiresum_controller.questions import ControllerError, ask
from wiresum_topologies.units import InputError, require_one_of

from .. import LabError
from ..emulator import registry
from ..emulator.registry import Home
from ..emulator.rpc import FabricEndedError
from ..terminal import clock_time, console, table

TOPICS = ("slots", "switches", "links", "routes", "counters", "events", "faults")
ACTIONS = ("fault", "heal")
_WATCH_INTERVAL = 0.5  # seconds

Rows = list[dict[str, Any]]


def _render(topic: str, rows: Rows) -> Table | str:
    if not rows:
        return f"no {'live slots' if topic == 'slots' else topic}"
    if topic == "events":
        rows = [{**row, "time": clock_time(row["time"])} for row in rows]
    if topic == "counters":  # there are more counters than switches, so they go down the page
        names = [name for name in rows[0] if name not in ("switch", "ports")]
        lines = [[name, *(row[name] for row in rows)] for name in names]
        return table(["counter", *(row["switch"] for row in rows)], lines)
    return table(list(rows[0]), [list(row.values()) for row in rows])


def _answers(home: Home, topic: str, switch: str | None, watch: bool) -> Iterator[Rows]:
    """One answer, or with `watch` one after another until the fabric ends."""

    def answer() -> Rows:
        return home.call(topic) if topic == "faults" else ask(home.control_socket, topic, switch)

    yield answer()
    while watch:
        time.sleep(_WATCH_INTERVAL)
        try:
            yield answer()
        except (ControllerError, FabricEndedError):
            time.sleep(_WATCH_INTERVAL)
            if home.is_abandoned():
                return


def act(home: Home, action: str, spec: str | None, as_json: bool = False) -> None:
    """Strikes or heals, and says what became of each fault."""
    rows = home.call(action, spec=spec)
    lines = (f"{row['fault']}: {row['state']}" for row in rows)
    print(json.dumps(rows) if as_json else "\n".join(lines) or "no faults", flush=True)


def _require_fit(topic: str, spec: str | None, switch: str | None, watch: bool) -> None:
    require_one_of((*TOPICS, *ACTIONS), topic)
    if topic == "fault" and spec is None:
        raise InputError("`ctl fault` needs a fault, such as loss:all:1%; `ctl faults` lists them")
    if spec is not None and topic not in ACTIONS:
        raise InputError(f"`ctl {topic}` takes no argument, but got {spec!r}")
    if switch is not None and topic in ("faults", *ACTIONS):
        raise InputError(f"--switch: `ctl {topic}` does not take it")
    if watch and topic in ACTIONS:
        raise InputError(f"--watch: `ctl {topic}` does not take it")


def command(
    topic: Annotated[
        str, Argument(metavar="TOPIC", help=", ".join((*TOPICS, *ACTIONS)), show_default=False)
    ],
    spec: Annotated[
        str | None,
        Argument(
            metavar="[SPEC]",
            help="For fault and heal: a fault as --fault takes it, with times from now.",
            show_default=False,
        ),
    ] = None,
    switch: Annotated[str | None, Option(metavar="NAME", help="Only this switch.")] = None,
    fabric: Annotated[str | None, Option(metavar="NAME", help="If several are running.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON.")] = False,
    watch: Annotated[bool, Option("--watch", help="Ask again until the fabric ends.")] = False,
) -> None:
    _require_fit(topic, spec, switch, watch)
    home = registry.find(fabric)
    if topic in ACTIONS:
        act(home, topic, spec, as_json)
        return
    if home.bridge_mark.exists() and topic != "faults":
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
