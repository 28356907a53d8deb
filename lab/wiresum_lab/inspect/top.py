"""One screen that shows a running fabric: its links, slots, jobs, faults and events."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from wiresum_controller.questions import ControllerError, ask
from wiresum_topologies.units import format_rate

from ..emulator.registry import Home
from ..emulator.rpc import FabricEndedError
from ..terminal import clock_time

_BAR = 10  # characters
_RIGHT = {"Mbit/s >", "< Mbit/s", "drops", "slots"}

Rows = list[dict[str, Any]]


class Line(NamedTuple):
    cells: Sequence[object]
    troubled: bool = False
    weight: float = 0  # where not all lines fit, the troubled ones stay, and then the heaviest


class Section(NamedTuple):
    name: str
    headings: Sequence[str]
    lines: list[Line]


class Monitor:
    """Loads, jobs and faults come from an emulated fabric, and the rest from the controller."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._now: dict[str, Any] = {}
        self.sample()

    def sample(self) -> None:
        home, self._before = self._home, self._now
        emulated = not home.real_mark.exists()
        self._now = home.call("sample") if emulated else {}
        self._answers: dict[str, Rows] = {}
        self._remark = ""
        if home.bridge_mark.exists():
            return
        try:
            for topic in ("links", "switches", "slots", *["events"] * (not emulated)):
                self._answers[topic] = ask(home.control_socket, topic)
        except ControllerError:
            if home.is_abandoned():
                raise FabricEndedError(home.control_socket) from None
            self._remark = "the controller does not answer, so states and slots are unknown"

    def view(self, height: int | None = None) -> RenderableType:
        """With a height it fits so many lines, and each line the screen's width."""
        title = f"{self._home.name}: {self._now.get('description', 'real switches')}"
        head = [Text(title, "bold", no_wrap=True, overflow="ellipsis")]
        head += [Text(self._remark, "red", no_wrap=True)] * bool(self._remark)
        sections = [
            Section("links", _LINK_HEADINGS, list(self._links())),
            Section("slots", ["switch", "state", "slots", "held by"], list(self._switches())),
            Section("jobs", ["job at port", "ranks", "state", "command"], list(self._jobs())),
            Section("faults", ["fault", "state"], list(self._faults())),
            Section("events", ["time", "event", "subject", "detail"], list(self._events())),
        ]
        # "No slots" would be untrue where nobody can tell.
        sections = [s for s in sections if s.name in self._now or s.name in self._answers]
        shares = [len(section.lines) for section in sections]
        if height is not None:
            # Each section has a line of headings. The longest gives way, until all fit.
            while sum(shares) > max(0, height - len(head) - len(sections)):
                shares[shares.index(max(shares))] -= 1
        gap = [Text()] * (height is None or sum(shares) + len(head) + 2 * len(sections) <= height)
        parts = (_draw(*each) for each in zip(sections, shares, strict=True))
        return Group(*head, *(piece for part in parts for piece in (*gap, part)))

    def _links(self) -> Iterator[Line]:
        verdicts = {row["link"]: row for row in self._answers.get("links", ())}
        for place, link in enumerate(self._now.get("links") or verdicts.values()):
            rate, loads = link["bits_per_second"], self._loads(place)
            down = verdicts.get(link["link"], {}).get("state") == "down"
            troubles = dict.fromkeys(["down"] * down + link.get("faults", []))
            bar = "#" * round(_BAR * min(1, max(loads) / rate)) if loads and rate else ""
            cells = [
                link["link"],
                format_rate(rate or 0) if rate or self._now else "",
                *([f"{load / 1e6:,.1f}" for load in loads] or ["", ""]),
                bar.ljust(_BAR, ".") if loads and rate else "",
                link.get("drops", ""),
                " ".join(troubles),
            ]
            yield Line(cells, bool(troubles), round(max(loads, default=0), -5))

    def _loads(self, place: int) -> list[float]:
        """Bits a second in each direction, once there are two samples."""
        if not self._before:
            return []
        seconds = self._now["moment"] - self._before["moment"]
        sizes = (sample["links"][place]["bytes"] for sample in (self._before, self._now))
        return [8 * (now - before) / seconds for before, now in zip(*sizes, strict=True)]

    def _switches(self) -> Iterator[Line]:
        for switch in self._answers.get("switches", ()):
            name = switch["switch"]
            jobs = Counter(s["job"] for s in self._answers.get("slots", ()) if s["switch"] == name)
            state = "no clock" if switch["clock"] == "stopped" else switch["state"]
            holders = ", ".join(f"job {job}: {count}" for job, count in jobs.most_common())
            cells = name, state, f"{jobs.total():,} of {switch['slots']:,}", holders
            yield Line(cells, state != "up", jobs.total())

    def _jobs(self) -> Iterator[Line]:
        for job in self._now.get("jobs", ()):
            state = f"paused on {' '.join(job['paused'])}" if job["paused"] else "running"
            yield Line([job["port"], job["ranks"], state, job["command"]], bool(job["paused"]))

    def _faults(self) -> Iterator[Line]:
        for fault in self._now.get("faults", ()):
            yield Line([fault["fault"], fault["state"]], fault["state"] == "in force")

    def _events(self) -> Iterator[Line]:
        for event in self._now.get("events") or self._answers.get("events", ()):
            cells = clock_time(event["time"]), event["event"], event["subject"], event["detail"]
            yield Line(cells, weight=event["time"])


_LINK_HEADINGS = ["link", "rate", "Mbit/s >", "< Mbit/s", "load", "drops", "trouble"]


def _draw(section: Section, room: int) -> RenderableType:
    """The lines that fit keep their order."""
    lines = section.lines
    if not lines:
        return Text(f"no {section.name}", "dim")
    ranked = sorted(range(len(lines)), key=lambda n: (not lines[n].troubled, -lines[n].weight))
    first, *middle, last = section.headings
    if room < len(lines):
        first += f" ({room} of {len(lines)})"
    table = Table(box=None, pad_edge=False, header_style="reverse", expand=False)
    for heading in (first, *middle):
        table.add_column(heading, justify="right" if heading in _RIGHT else "left", no_wrap=True)
    table.add_column(Text(last, no_wrap=True))  # the only one that a narrow screen cuts short
    for line in (lines[n] for n in sorted(ranked[:room])):
        cells = (Text(" ".join(str(cell).split()), no_wrap=True) for cell in line.cells)
        table.add_row(*cells, style="red" if line.troubled else None)
    return table
