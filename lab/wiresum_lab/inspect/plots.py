"""Pictures of runs and of fabrics."""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from wiresum_topologies.graph import Topology
from wiresum_topologies.units import InputError

from ..files import write_file

Run = dict[str, Any]
Places = dict[str, tuple[float, float]]

_FAULT, _DETECTION, _RISING, _FALLING = "#c0392b", "#2e7d32", "#1f5fa8", "#e08a1e"

# Names and titles are the user's, and a dollar sign in them is only a dollar sign.
mpl.rcParams.update(
    {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
)


def _figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=130, layout="constrained")


def _save(figure: Figure, path: Path) -> None:
    image = io.BytesIO()
    try:
        figure.savefig(image, format=path.suffix[1:] or None)
        write_file(path, image.getvalue())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def _draw_nodes(axes: Axes, topology: Topology) -> Places:
    tiers = defaultdict(list)
    for node in (*topology.nics, *topology.switches):
        tiers[topology.tier[node]].append(node)
    places = {
        node: ((index + 0.5) / len(nodes), float(tier))
        for tier, nodes in tiers.items()
        for index, node in enumerate(nodes)
    }
    if _is_flat(topology):
        places = _in_circles(topology)
    for a, b in topology.graph.edges:
        axes.plot(*zip(places[a], places[b], strict=True), color="#e4e4e4", linewidth=1, zorder=0)
    for node, place in places.items():
        box = {"boxstyle": "round", "facecolor": "white", "edgecolor": "#555555"}
        axes.text(*place, node, ha="center", va="center", fontsize=8, bbox=box, zorder=5)
    if not _is_flat(topology):
        axes.set(xlim=(0, 1), ylim=(-1.2, max(tiers) + 0.2))
    axes.set_axis_off()
    return {end: places[topology.node_of(end)] for end in topology.tier}


def _is_flat(topology: Topology) -> bool:
    """Whether links within a tier would lie on top of each other, if tiers were rows."""
    return sum(topology.tier[a] == topology.tier[b] for a, b in topology.graph.edges) > 1


def _in_circles(topology: Topology) -> Places:
    """The switches on one circle, and each one's hosts beside it on a wider one."""
    points, step = {}, 2j * np.pi / len(topology.switches)
    for index, switch in enumerate(topology.switches):
        points[switch], nics = np.exp(index * step), topology.nics_on(switch)
        for number, nic in enumerate(nics):
            points[nic] = 1.6 * np.exp((index + (number + 0.5) / len(nics) - 0.5) * step)
    return {node: (point.real, point.imag) for node, point in points.items()}


def _draw_arrow(axes: Axes, places: Places, a: str, b: str, color: Any, width: float) -> None:
    """Bent, so that the two directions of a link lie side by side."""
    style = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.07", "shrinkA": 11, "shrinkB": 11}
    axes.annotate("", places[b], places[a], arrowprops={**style, "color": color, "lw": width})


def _fabric_figure(topology: Topology) -> tuple[Figure, Axes, Places]:
    width = min(40, max(8, 0.55 * len(topology.nics)))
    height = 0.8 * width if _is_flat(topology) else 1.6 * (max(topology.tier.values()) + 2)
    figure = _figure(width, min(40, height))
    axes = figure.subplots()
    return figure, axes, _draw_nodes(axes, topology)


def draw_tree(
    topology: Topology, crossings: Iterable[tuple[str, str, int]], title: str, path: Path
) -> None:
    """Each crossing has the contributions that it carried, or zero for the result."""
    figure, axes, places = _fabric_figure(topology)
    counts = defaultdict(list)
    for a, b, count in crossings:
        counts[a, b, count > 0].append(str(count))
    for (a, b, rising), carried in counts.items():
        _draw_arrow(axes, places, a, b, _RISING if rising else _FALLING, 2 if rising else 1)
        if rising:
            x, y = 0.6 * np.array(places[a]) + 0.4 * np.array(places[b])
            box = {"boxstyle": "round", "facecolor": "white", "edgecolor": _RISING}
            axes.text(x, y, " + ".join(carried), ha="center", color=_RISING, fontsize=8, bbox=box)
    lines = [Line2D([], [], color=color) for color in (_RISING, _FALLING)]
    axes.legend(lines, ["contributions in each packet", "result"], loc="upper left", frameon=False)
    axes.set_title(title)
    _save(figure, path)


def draw_loads(topology: Topology, run: Run, path: Path) -> None:
    figure, axes, places = _fabric_figure(topology)
    busiest = max(link["bits_per_second"] for link in run["links"]) or 1
    scale = ScalarMappable(Normalize(0, 100), "YlOrRd")
    for link in run["links"]:
        load = link["bits_per_second"] / (topology.rate(link["from"], link["to"]) or busiest)
        if load > 0.01:
            color = scale.to_rgba(np.array(100 * load))
            _draw_arrow(axes, places, link["from"], link["to"], color, 1 + 1.5 * load)
    base = "link's rate" if topology.host_rate() else "busiest link"
    figure.colorbar(scale, ax=axes, label=f"mean load, % of the {base}", shrink=0.8)
    axes.set_title(run["name"])
    _save(figure, path)


def draw_timelines(title: str, runs: Sequence[Run], path: Path) -> None:
    figure = _figure(9, 0.9 + 1.5 * len(runs))
    panels = figure.subplots(len(runs), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, run in zip(panels, runs, strict=True):
        for job in run["jobs"]:
            times, summed = np.array(job["progress"]).T
            axes.stairs(8e-6 * np.diff(summed) / np.diff(times), times, baseline=None)
        if rate := run["fabric"]["link_bits_per_second"]:
            axes.axhline(rate / 1e6, color="#999999", linewidth=0.6)
        for fault in (fault for fault in run["faults"] if fault["struck_at"] is not None):
            axes.axvspan(
                fault["struck_at"], fault["lifted_at"] or run["seconds"], color=_FAULT, alpha=0.07
            )
            axes.axvline(fault["struck_at"], color=_FAULT, linewidth=1)
            place = axes.get_xaxis_transform()
            axes.text(
                fault["struck_at"],
                0.05,
                f" {fault['fault']}",
                color=_FAULT,
                fontsize=7,
                transform=place,
            )
        for event in (event for event in run["events"] if event["at"] >= 0):
            axes.axvline(event["at"], color=_DETECTION, linewidth=1, linestyle="--")
        axes.set_title(run["name"], loc="left", fontsize=9)
        axes.set_ylabel("Mbit/s")
    panels[0].set_ylim(bottom=0)
    panels[-1].set_xlabel("seconds; red: a fault, dashed: the controller noticed a change")
    figure.suptitle(title)
    _save(figure, path)


def draw_summary(title: str, runs: Sequence[Run], path: Path) -> None:
    figure = _figure(8, 1.2 + 0.4 * len(runs))
    axes = figure.subplots()
    goodputs = [run["goodput_bits_per_second"] / 1e6 for run in runs]
    bars = axes.barh(
        range(len(runs)), goodputs, color=_RISING, tick_label=[r["name"] for r in runs]
    )
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.invert_yaxis()
    axes.set(xlabel="goodput, Mbit/s", title=title)
    _save(figure, path)
