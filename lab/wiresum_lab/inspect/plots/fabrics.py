"""A fabric with arrows on its links: the tree of one block, or the loads of one run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, Patch

from wiresum_topologies.graph import Hop, Topology

from ...model.reports import verdict_of
from .canvas import BLUE, GREY, ORANGE, RED, save, titled, was_simulated, wrapped
from .layout import Layout, right_of

_LEADER = "#ffe082"
_LOADS = LinearSegmentedColormap.from_list("loads", ["#3d7fc1", "#e3b024", "#b3121b"])
_IDLE = 0.01  # of a link's rate
_UNUSED: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": (0, (3, 3))}

# Inches around the fabric: for the legend, the title, and a colour bar.
_MARGIN, _BELOW, _ABOVE, _BAR = 0.25, 0.45, 0.85, 1.1


def _draw_fabric(
    layout: Layout, title: str, leader: str | None = None, beside: float = 0
) -> tuple[Figure, Axes]:
    """One unit of the axes is an inch, so that the layout knows how large a label is."""
    places, boxes = (
        np.array([each[n] for n in layout.places]) for each in (layout.places, layout.boxes)
    )
    low = (places - boxes / 2).min(axis=0) - [_MARGIN, _MARGIN + _BELOW]
    high = (places + boxes / 2).max(axis=0) + np.array([_MARGIN + beside, _ABOVE])
    padding = np.array([max(0, 8 - (high - low)[0]) / 2, 0])
    low, high = low - padding, high + padding
    figure = Figure(tuple(high - low), dpi=130)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.set_axis_off()
    for node, place in layout.places.items():
        size, fill = layout.boxes[node], _LEADER if node == leader else "white"
        style: dict[str, Any] = {
            "boxstyle": "round,pad=0,rounding_size=0.03",
            "fc": fill,
            "ec": "#444444",
        }
        axes.add_artist(FancyBboxPatch(place - size / 2, *size, zorder=4, **style))
        if node in layout.labelled:
            axes.text(place[0], place[1], node, ha="center", va="center", fontsize=8, zorder=5)
    axes.text((low[0] + high[0]) / 2, high[1] - 0.12, title, ha="center", va="top", fontsize=12)
    return figure, axes


def _draw_arrows(axes: Axes, segments: list[Any], colors: Any, width: float) -> None:
    if segments:
        starts, ends = np.array(segments).transpose(1, 0, 2)
        style: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "inches"}
        axes.quiver(
            *starts.T, *(ends - starts).T, color=colors, width=width, headwidth=4, zorder=2, **style
        )


def _draw_unused(axes: Axes, segments: list[Any]) -> Line2D:
    """Returns their entry for the legend."""
    axes.add_collection(LineCollection(segments, zorder=1, **_UNUSED), autolim=False)
    return Line2D([], [], **_UNUSED)


def _add_legend(axes: Axes, entries: Mapping[str, Any]) -> None:
    axes.legend(list(entries.values()), list(entries), loc="lower center", ncols=4, fontsize=9)


def _clearest_place(segment: Any, size: Any, obstacles: Any) -> Any:
    """For a label beside its arrow: where it is furthest from all the points in `obstacles`."""
    across, shares = right_of(*segment), np.linspace(0.15, 0.85, 29)
    reach = np.abs(across) @ size / 2 + 0.03
    places = segment[0] + np.outer(shares, segment[1] - segment[0]) + across * reach
    gaps = (np.abs(places[:, None] - obstacles) - size / 2).max(axis=2).min(axis=1)
    return places[np.argmax(np.minimum(gaps, 0.25) - 0.02 * np.abs(shares - 0.5))]


def _label_arrows(axes: Axes, labels: Mapping[Hop, str], arrows: Mapping[Hop, Any]) -> None:
    """`arrows` has every line that a label should keep clear of."""

    def points(start: Any, end: Any) -> Any:
        return np.linspace(start, end, 2 + int(np.linalg.norm(end - start) / 0.05))

    taken = {hop: points(*segment) for hop, segment in arrows.items()}
    for hop, text in labels.items():
        others = [each for key, each in taken.items() if key not in (hop, hop[::-1])]
        obstacles = np.concatenate([arrows[hop], *others])
        near = (obstacles > arrows[hop].min(axis=0) - 1) & (obstacles < arrows[hop].max(axis=0) + 1)
        size = np.array([0.04 + 0.08 * len(text), 0.15])
        place = _clearest_place(arrows[hop], size, obstacles[near.all(axis=1)])
        axes.text(
            place[0],
            place[1],
            text,
            ha="center",
            va="center",
            color=BLUE,
            fontsize=8,
            weight="bold",
            zorder=6,
        )
        taken[hop[0], f"label to {hop[1]}"] = points(place - size / 2, place + size / 2)


def _as_sum(counts: list[int]) -> str:
    """Of the packets on one link. Many are written as so many times each count."""
    if len(counts) <= 3:
        return "+".join(map(str, counts))
    return "+".join(f"{uses}\N{MULTIPLICATION SIGN}{n}" for n, uses in Counter(counts).items())


def draw_tree(
    topology: Topology,
    crossings: Iterable[tuple[str, str, int]],
    leader: str | None,
    title: str,
    path: Path,
) -> None:
    """Each crossing has the contributions that it carried, or zero for the result."""
    layout = Layout(topology)
    figure, axes = _draw_fabric(layout, title, leader)
    rising: dict[Hop, list[int]] = defaultdict(list)
    falling: dict[Hop, Any] = {}
    for a, b, count in crossings:
        if count:
            rising[a, b].append(count)
        else:
            falling[a, b] = layout.segment((a, b))
    arrows = {hop: layout.segment(hop) for hop in rising}
    _draw_arrows(axes, list(arrows.values()), BLUE, 0.024)
    _draw_arrows(axes, list(falling.values()), ORANGE, 0.016)
    used = {frozenset(hop) for hop in (*rising, *falling)}
    unused = {
        link[:2]: layout.segment(link[:2]) for link in topology.links if {*link[:2]} not in used
    }
    legible = (hop for hop in rising if {*map(topology.node_of, hop)} <= layout.labelled)
    _label_arrows(axes, {hop: _as_sum(rising[hop]) for hop in legible}, unused | falling | arrows)
    entries = {
        "contributions in each packet": Line2D([], [], color=BLUE, linewidth=2),
        "result": Line2D([], [], color=ORANGE),
        "unused link": _draw_unused(axes, list(unused.values())),
    }
    leads = {f"the leader, {leader}": Patch(fc=_LEADER, ec="#444444")} if leader else {}
    _add_legend(axes, entries | leads)
    save(figure, path)


def _name_faults(axes: Axes, faults: Iterable[Mapping[str, Any]]) -> None:
    """Without them, a link that was dead would pass for one that nobody needed."""
    names = [each["fault"] + " (never struck)" * (each["struck_at"] is None) for each in faults]
    if names:
        text = wrapped("faults: " + ", ".join(names), 110, lines=2)
        middle, bottom = sum(axes.get_xlim()) / 2, axes.get_ylim()[1] - _ABOVE + 0.04
        axes.text(middle, bottom, text, color=RED, fontsize=8, ha="center", va="bottom")


def draw_loads(topology: Topology, run: Mapping[str, Any], path: Path) -> None:
    layout, verdict = Layout(topology), verdict_of(run)
    title = titled(run["name"], [was_simulated(run)]) + f": {verdict.upper()}" * (
        verdict != "right"
    )
    figure, axes = _draw_fabric(layout, title, beside=_BAR)
    _name_faults(axes, run["faults"])
    in_calls = all("bits_per_second_in_calls" in link for link in run["links"])
    key = "bits_per_second_in_calls" if in_calls else "bits_per_second"
    carried = {(link["from"], link["to"]): link[key] for link in run["links"]}
    busiest = max(carried.values()) or 1
    loads = {hop: bits / (topology.rate(*hop) or busiest) for hop, bits in carried.items()}
    busy = sorted((hop for hop in loads if loads[hop] >= _IDLE), key=loads.__getitem__)
    scale = ScalarMappable(Normalize(0, 100), _LOADS)
    colors = scale.to_rgba(np.array([100 * loads[hop] for hop in busy]))
    _draw_arrows(axes, list(map(layout.segment, busy)), colors, 0.022)
    idle = [layout.segment(hop) for hop in loads if loads[hop] < _IDLE]
    entries = {
        "one direction of a link": Line2D([], [], color=_LOADS(0.5), linewidth=2, marker=">"),
        f"idle: below {_IDLE:.0%}": _draw_unused(axes, idle),
    }
    _add_legend(axes, entries)
    width = figure.get_figwidth()
    bar = figure.add_axes((1 - (_BAR - 0.1) / width, 0.2, 0.18 / width, 0.6))
    base = "link's rate" if topology.host_rate() else "busiest link"
    when = "during the calls" if in_calls else "over the run"
    figure.colorbar(scale, cax=bar).set_label(f"load {when},\n% of the {base}", fontsize=9)
    save(figure, path)
