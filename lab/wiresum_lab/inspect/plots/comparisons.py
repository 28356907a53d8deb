"""Runs side by side, with intervals over their seeds. A failed run is never drawn as a value."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import ScaledTranslation

from wiresum_topologies.units import InputError, parse_duration, parse_rate, parse_share, parse_size

from ...model.options import SIMULATED
from ...model.scenario_keys import as_text
from ...model.scenarios import Scenario
from ...model.spreads import Spread, grouped
from ...terminal import say
from .canvas import BLUE, RATES, RED, TIMES, new_figure, save, titled, unit_for, wrapped

Row = Mapping[str, Any]  # of results.csv
Panel = dict[str, dict[str, list[Row]]]  # by series, and then by the value along the axis

_MOST_BARS, _MOST_PANELS, _MOST_SERIES = 100, 36, 20
_MARKERS = "osD^v<>Ph*"
_MARK_POINTS = 8  # the room for one mark of a run that is not to be trusted
_RUN = "run"  # stands beside the swept keys, for the names of the [[run]] tables


class Measure(NamedTuple):
    name: str
    column: str
    units: Mapping[str, float]

    def unit(self, rows: Sequence[Row]) -> tuple[str, float]:
        return unit_for(max(row[self.column] or 0 for row in rows), self.units)


GOODPUT = Measure("goodput", "goodput_bits_per_second", RATES)
TIME = Measure("time of a call", "mean_call_seconds", TIMES)


def _finish(figure: Figure, scenario: Scenario, rows: Sequence[Row], path: Path) -> None:
    figure.suptitle(titled(scenario.title, (row["switch"] == SIMULATED for row in rows)))
    if (seeds := len(scenario.sweep.get("seed", ()))) > 1:
        figure.supxlabel(f"means of {seeds} seeds, with 95% confidence intervals", fontsize=8)
    save(figure, path, path.with_suffix(".pdf"))


def _remark(rows: Sequence[Row]) -> str:
    """What the reader must know before trusting a bar."""
    remarks = [
        f"{count} of {len(rows)} {words}" if len(rows) > 1 else words
        for result, words in (("failed", "failed"), ("wrong", "gave wrong sums"))
        if (count := sum(row["result"] == result for row in rows))
    ]
    remarks += ["a fault never struck"] * any(row["faults_never_struck"] for row in rows)
    return "; ".join(remarks)


def draw_summary(scenario: Scenario, rows: Sequence[Row], path: Path) -> None:
    groups = grouped(scenario.plans, rows)
    if len(groups) > _MOST_BARS:
        say(f"{path.name} is left out: it would have more than {_MOST_BARS} bars")
        return
    names = [wrapped(name, 50) for name in groups]
    pitch = 0.2 + 0.17 * max(name.count("\n") + 1 for name in names)
    figure = new_figure(9, 1.4 + pitch * len(groups))
    axes, (unit, scale) = figure.subplots(), GOODPUT.unit(rows)
    longest = 0.0
    for place, group in enumerate(groups.values()):
        spread, label, end = Spread.of(group, GOODPUT.column), None, 0.0
        if spread.mean is not None:
            mean, margin = spread.mean / scale, (spread.margin or 0) / scale
            axes.barh(place, mean, xerr=margin or None, color=BLUE, capsize=3)
            text, end = f"{mean:.1f}" + f" ± {margin:.1f}" * (len(spread.values) > 1), mean + margin
            label = _write_after(axes, text, (end, place), "data", "black")
        if remark := _remark(group):
            _write_after(axes, remark, (1, 0.5) if label else (0, place), label or "data", RED)
        longest = max(longest, end)
    axes.set_yticks(range(len(groups)), names)
    axes.set(
        xlabel=f"goodput, {unit}", xlim=(0, 1.15 * longest or 1), ylim=(len(names) - 0.4, -0.6)
    )
    _finish(figure, scenario, rows, path)


def _write_after(axes: Axes, text: str, at: tuple[float, float], of: Any, color: str) -> Any:
    return axes.annotate(
        text, at, (4, 0), xycoords=of, textcoords="offset points", va="center", color=color
    )


def _quantities(labels: Sequence[str]) -> list[float] | None:
    """Where the values of a key lie on an axis, if they are all numbers of one kind."""
    for parse in (float, parse_size, parse_rate, parse_duration, parse_share):
        try:
            numbers = [float(parse(label)) for label in labels]
        except (InputError, ValueError):
            continue
        if len(set(numbers)) == len(numbers) and "unshaped" not in labels:
            return numbers
    return None


def _dimensions(scenario: Scenario) -> tuple[list[dict[str, str]], dict[str, list[str]]]:
    """Each run's value of each swept key, and the values of those keys that have several."""
    keys = [key for key in scenario.sweep if key != "seed"]
    points = [
        {key: as_text(plan.settings[key]) or "none" for key in keys} | {_RUN: plan.base}
        for plan in scenario.plans
    ]
    values = {key: list(dict.fromkeys(point[key] for point in points)) for key in [*keys, _RUN]}
    return points, {key: labels for key, labels in values.items() if len(labels) > 1}


def draw_sweep(scenario: Scenario, rows: Sequence[Row], measure: Measure, path: Path) -> None:
    """The axis takes the first key with numbers, the series the runs or the next key, and
    panels the rest."""
    points, values = _dimensions(scenario)
    if not set(values) - {_RUN}:
        return
    across = next((key for key in values if _quantities(values[key])), next(iter(values)))
    rest = (key for key in values if key != across)
    series, *others = sorted(rest, key=lambda key: key != _RUN) or [""]
    panels: dict[str, Panel] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for point, row in zip(points, rows, strict=True):
        title = ", ".join(point[key] if key == _RUN else f"{key}={point[key]}" for key in others)
        panels[title][point.get(series, "")][point[across]].append(row)
    names = values.get(series, [""])
    if len(panels) > _MOST_PANELS or len(names) > _MOST_SERIES:
        say(f"{path.name} is left out: it would have {len(panels)} panels of {len(names)} series")
        return
    columns = min(len(panels), 2 if len(panels) == 4 else 3)
    lines = math.ceil(len(panels) / columns)
    figure = new_figure(3.4 + 3.6 * columns, 1.2 + 3 * lines)
    grid = figure.subplots(lines, columns, sharey=True, squeeze=False)
    unit, scale = measure.unit(rows)
    has_marks = bool(_remark(rows))
    for axes, (title, panel) in zip(grid.flat, panels.items(), strict=False):
        _draw_panel(axes, panel, names, values[across], measure.column, scale)
        axes.set_xlabel(across)
        axes.set_title(wrapped(title, 40), fontsize=9, pad=6 + 2 * _MARK_POINTS * has_marks)
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    for axes in grid[:, 0]:
        axes.set_ylabel(f"{measure.name}, {unit}")
    as_lines = _quantities(values[across]) is not None
    measured = [row[measure.column] for row in rows if row[measure.column]] or [1]
    if as_lines and measure is TIME and max(measured) > 30 * min(measured):
        _make_logarithmic(grid[0, 0])
    else:
        grid[0, 0].set_ylim(bottom=0)
    _add_legend(grid[0, -1], series, names, as_lines, rows)
    _finish(figure, scenario, rows, path)


def _make_logarithmic(axes: Axes) -> None:
    """The default labels of such an axis are mathematical text, which is turned off."""
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _style(number: int) -> dict[str, Any]:
    """Markers tell the lines apart in grey print too."""
    line = "-" if number < len(_MARKERS) else "--"
    return {"color": f"C{number}", "marker": _MARKERS[number % len(_MARKERS)], "linestyle": line}


def _hatch(number: int) -> str:
    return "//" * (number >= len(_MARKERS))


def _places(labels: Sequence[str]) -> Any:
    """Numbers that span a wide range lie by their logarithms."""
    numbers = np.array(_quantities(labels) or range(len(labels)), float)
    return np.log(numbers) if 0 < 10 * numbers.min() < numbers.max() else numbers


def _draw_panel(
    axes: Axes, panel: Panel, names: list[str], labels: list[str], column: str, scale: float
) -> None:
    places, as_lines, width = _places(labels), _quantities(labels) is not None, 0.8 / len(names)
    order = np.argsort(places)
    for number, name in enumerate(names):
        groups = [panel[name][labels[index]] for index in order]
        spreads = [Spread.of(group, column) for group in groups]
        means = np.array([spread.mean for spread in spreads], float) / scale
        margins = np.array([spread.margin for spread in spreads], float) / scale
        x, style = places[order], _style(number)
        if as_lines:
            axes.errorbar(x, means, margins, capsize=3, markersize=4, **style)
        else:
            x = x + (number + 0.5) * width - 0.4
            axes.bar(
                x, means, width, yerr=margins, capsize=3, color=style["color"], hatch=_hatch(number)
            )
        idle = [any(row["faults_never_struck"] for row in group) for group in groups]
        aside = _MARK_POINTS * (number - (len(names) - 1) / 2) * as_lines
        failed = [bool(spread.failed) for spread in spreads]
        for line, (marker, marked) in enumerate([("x", failed), ("1", idle)]):
            _mark_above(axes, x[marked], aside, line, marker=marker, color=style["color"])
    shown = _readable(places, order) if as_lines else list(order)
    slanted = sum(len(labels[index]) + 2 for index in shown) > 45
    texts = [wrapped(labels[index], 30, lines=2) for index in shown]
    axes.set_xticks(
        places[shown], texts, rotation=30 * slanted, ha="right" if slanted else "center"
    )
    room = 0.05 * np.ptp(places) if as_lines else 0.5
    axes.set_xlim(places.min() - room, places.max() + room)
    axes.grid(axis="y", color="#e6e6e6")
    axes.set_axisbelow(True)


def _mark_above(axes: Axes, places: Any, aside: float, line: int, **style: Any) -> None:
    """Inside the axes, a mark would be read as a value. `aside` is in points."""
    if len(places):
        rise = _MARK_POINTS * (line + 0.7)
        along = axes.get_xaxis_transform()  # its heights go from 0 to 1
        above = along + ScaledTranslation(aside / 72, rise / 72, axes.figure.dpi_scale_trans)
        axes.plot(places, np.ones(len(places)), ls="", transform=above, clip_on=False, **style)


def _readable(places: Any, order: Any) -> list[int]:
    """Those of the ticks that leave room for each other's labels."""
    shown = [order[0]]
    for index in order[1:]:
        if places[index] - places[shown[-1]] >= np.ptp(places) / 14:
            shown.append(index)
    return shown


def _add_legend(
    axes: Axes, key: str, names: list[str], as_lines: bool, rows: Sequence[Row]
) -> None:
    handles: list[Any] = [
        Line2D([], [], **_style(n)) if as_lines else Patch(facecolor=f"C{n}", hatch=_hatch(n))
        for n in range(len(names) if key else 0)
    ]
    labels = [wrapped(name, 24) for name in names if key]
    for marker, words, applies in (
        ("x", "a run failed", any(row["result"] != "right" for row in rows)),
        ("1", "a fault never struck", any(row["faults_never_struck"] for row in rows)),
    ):
        if applies:
            handles.append(Line2D([], [], linestyle="", marker=marker, color="black"))
            labels.append(words)
    if handles:
        axes.legend(handles, labels, title=key, loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)
