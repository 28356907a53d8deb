"""`wiresum top`"""

import contextlib
import os
import select
import sys
import time
from typing import Annotated

from rich.live import Live
from typer import Option

from wiresum_topologies.units import InputError, parse_duration, within

from ..emulator import registry
from ..emulator.rpc import FabricEndedError
from ..inspect.top import Monitor
from ..terminal import console, in_foreground, say, single_keys

_LEAST_INTERVAL = 0.1  # seconds


def _quits_within(seconds: float, has_keys: bool) -> bool:
    deadline = time.monotonic() + seconds
    while select.select([0] * has_keys, [], [], max(0, deadline - time.monotonic()))[0]:
        if os.read(0, 1) in (b"q", b"Q", b"\x04", b""):
            return True
    return False


def _show_live(monitor: Monitor, interval: float) -> None:
    has_keys, screen = in_foreground(), console()
    with (
        single_keys(echo=False) if has_keys else contextlib.nullcontext(),
        Live(console=screen, auto_refresh=False, screen=True) as live,
    ):
        while True:
            live.update(monitor.view(screen.height), refresh=True)
            if _quits_within(interval, has_keys):
                return
            monitor.sample()


def command(
    interval: Annotated[str, Option(metavar="TIME", help="Between two samples.")] = "1s",
    once: Annotated[
        bool, Option("--once", help="Print one whole view, as it does into a pipe or a file.")
    ] = False,
    fabric: Annotated[str | None, Option(metavar="NAME", help="If several are running.")] = None,
) -> None:
    with within("--interval"):
        if (seconds := parse_duration(interval)) < _LEAST_INTERVAL:
            raise InputError(f"{interval!r} must be at least {_LEAST_INTERVAL}s")
    monitor = Monitor(registry.find(fabric))
    if once or not sys.stdout.isatty() or console().is_dumb_terminal:
        time.sleep(seconds)  # a load is the difference between two samples
        monitor.sample()
        console().print(monitor.view())
        return
    try:
        _show_live(monitor, seconds)
    except FabricEndedError as ended:
        say(str(ended))
