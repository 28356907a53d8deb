"""Each run's goodput over time, under a strip that has a line for each of its faults."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ...model.reports import merged_spans, verdict_of
from .canvas import (
    GREEN,
    GREY,
    RATES,
    RED,
    TIMES,
    new_figure,
    save,
    titled,
    unit_for,
    was_simulated,
    wrapped,
)

Run = Mapping[str, Any]

_PAUSE = "#dcdcdc"
_UNMEASURED: dict[str, Any] = {"facecolor": "none", "edgecolor": _PAUSE, "hatch": "//"}
_JOB_COLORS = "C0", "C1", "C4", "C9", "C5", "C6", "C8"  # none is a fault's or an event's
_BEGINS: dict[str, Any] = {"marker": "v", "linestyle": "", "markersize": 4, "clip_on": False}
_MOST_STEPS = 120
_MOST_FAULT_LINES = 8
_CURVE_INCHES, _LINE_INCHES = 1.15, 0.17


def goodput_steps(job: Run) -> tuple[Any, Any]:
    """Times and bits a second, for a line of steps that is broken between the calls."""
    times, summed = np.array(job["progress"], float).T
    spans = [(begin, min(end, times[-1])) for begin, end in job["call_spans"]]
    # A step that is shorter than the time between two samples would show only their jitter.
    step = max(np.ptp(times) / _MOST_STEPS, np.quantile(np.diff(times, prepend=times[0]), 0.75))
    xs, ys = [np.empty(0)], [np.empty(0)]
    for begin, end in ((begin, end) for begin, end in spans if end > begin):
        edges = np.linspace(begin, end, max(1, round((end - begin) / step)) + 1)
        amounts = np.interp(edges, times, summed)
        # No byte is summed in a pause, so the call has all since the sample before it.
        amounts[0] = summed[max(0, np.searchsorted(times, begin, "right") - 1)]
        xs += [np.repeat(edges, 2)[1:-1], np.array([np.nan])]
        ys += [np.repeat(8 * np.diff(amounts) / np.diff(edges), 2), np.array([np.nan])]
    return np.concatenate(xs), np.concatenate(ys)


def _length(run: Run) -> float:
    """Workers take a while to exit after their last call, which is of no interest."""
    ends = [end for job in run["jobs"] for _, end in job["call_spans"]]
    struck = [fault["struck_at"] or 0 for fault in run["faults"]]
    return float(max([*ends, *struck]) if ends else run["seconds"])


def _draw_faults(strip: Axes, axes: Axes, run: Run, scale: float, limit: float) -> None:
    faults = run["faults"]
    for line, fault in enumerate(faults):
        label, begin = fault["fault"], fault["struck_at"]
        if begin is not None:
            axes.axvline(begin / scale, color=RED, linewidth=0.8)
        if line >= _MOST_FAULT_LINES:
            continue
        if line == _MOST_FAULT_LINES - 1 and faults[line + 1 :]:
            label, begin = f"and {len(faults) - line} more faults", 0
        elif begin is None:
            label, begin = f"{label} never struck: the run was over by then", 0
        else:
            end = min(fault["lifted_at"] or run["seconds"], _length(run))
            strip.barh(line, (end - begin) / scale, 0.9, begin / scale, color=RED, alpha=0.15)
            strip.vlines(begin / scale, line - 0.45, line + 0.45, color=RED, linewidth=0.8)
        side = "right" if begin > 0.7 * limit else "left"
        strip.text(begin / scale, line, f" {label} ", color=RED, fontsize=7, va="center", ha=side)
    strip.set_ylim(_fault_lines(run) - 0.5, -0.5)
    strip.set_axis_off()


def _fault_lines(run: Run) -> float:
    return min(len(run["faults"]), _MOST_FAULT_LINES) or 0.01


def _draw_run(axes: Axes, run: Run, scale: float, legend: dict[str, Any]) -> float:
    """Returns the height that it needs. Whatever it draws, it puts in the legend."""
    curves = [goodput_steps(job) for job in run["jobs"]]
    rate = (run["fabric"] or {}).get("link_bits_per_second") or 0
    top = max([rate, *(np.nanmax(ys) for _, ys in curves if ys.size)])
    unit, per_unit = unit_for(rate or top, RATES)
    along = axes.get_xaxis_transform()  # its heights go from 0 to 1
    for number, (xs, ys) in enumerate(curves):
        width = 1.1 + 1.6 * (len(curves) - 1 - number) / len(curves)  # so that equal ones both show
        color = _JOB_COLORS[number % len(_JOB_COLORS)]
        axes.plot(xs / scale, ys / per_unit, color=color, linewidth=width)
        if len(begins := np.array(run["jobs"][number]["call_spans"]).reshape(-1, 2)[:, 0]) <= 100:
            axes.plot(begins / scale, np.ones(len(begins)), color=color, transform=along, **_BEGINS)
            legend["a call begins"] = Line2D([], [], color=GREY, **_BEGINS)
        label = f"job {number + 1}" if number < len(_JOB_COLORS) else "job 1"
        legend[label] = Line2D([], [], color=color)
    if rate:
        legend["the hosts' link rate"] = axes.axhline(rate / per_unit, color=GREY, linewidth=0.6)
    busy = merged_spans(span for job in run["jobs"] for span in job["call_spans"])
    ends = [0.0, *(end for _, end in busy)]
    pauses = [
        (end, begin - end) for end, (begin, _) in zip(ends, busy, strict=False) if begin > end
    ]
    if pauses:
        axes.broken_barh(np.array(pauses) / scale, (0, 1), facecolor=_PAUSE, transform=along)
        legend["between calls"] = Patch(color=_PAUSE)
    if any(fault["struck_at"] is not None for fault in run["faults"]):
        legend["a fault strikes"] = Line2D([], [], color=RED, linewidth=0.8)
    for event in (event for event in run["events"] if 0 <= event["at"] <= _length(run)):
        line = axes.axvline(event["at"] / scale, color=GREEN, linewidth=1, linestyle="--")
        legend["the controller notices"] = line
    for job in (job for job in run["jobs"] if job["error"] and job["call_spans"]):
        begin, at = np.array(job["call_spans"][-1]) / scale
        if job["progress"][-1][0] / scale <= begin:  # a call on the hosts is measured by its end
            legend["a call that never ended: not measured"] = axes.axvspan(begin, at, **_UNMEASURED)
        (legend["the job fails"],) = axes.plot(at, 0, "X", color="black", clip_on=False, zorder=5)
    axes.set_ylabel(unit)
    return float(top / per_unit)


def _heading(run: Run, says_simulated: bool) -> str:
    verdicts = {"wrong": "WRONG SUMS", "failed": f"FAILED: {run['error']}"}
    name = wrapped(run["name"], 110, lines=2) + " (simulated)" * says_simulated
    return "\n".join(filter(None, [name, wrapped(verdicts.get(verdict_of(run), ""), 110, lines=2)]))


def draw_timelines(title: str, runs: Sequence[Run], path: Path) -> None:
    heights = [
        h
        for run in runs
        for h in (_LINE_INCHES * _fault_lines(run), _CURVE_INCHES if run["jobs"] else 0.01)
    ]
    figure = new_figure(9, 1.1 + sum(heights) + 0.75 * len(runs))
    panels = figure.subplots(len(heights), height_ratios=heights)
    simulated, legend = list(map(was_simulated, runs)), dict[str, Any]()
    longest = max(map(_length, runs))
    for strip, axes, run in zip(panels[::2], panels[1::2], runs, strict=True):
        # Runs share their scale of time, unless that would squeeze one into a corner.
        limit = (longest if 4 * _length(run) > longest else _length(run)) or 1
        unit, scale = unit_for(limit, TIMES)
        top = _draw_run(axes, run, scale, legend)
        _draw_faults(strip, axes, run, scale, limit)
        heading = _heading(run, was_simulated(run) and not all(simulated))
        color = "black" if verdict_of(run) == "right" else RED
        strip.set_title(heading, loc="left", fontsize=9, color=color, pad=3)
        strip.set_xlim(0, 1.01 * limit / scale)
        axes.set(xlim=strip.get_xlim(), ylim=(0, 1.08 * top or 1))
        axes.xaxis.set_major_formatter(f"{{x:g}} {unit}")
        axes.set_visible(bool(run["jobs"]))
    if "job 1" in legend and "job 2" not in legend:
        legend["goodput"] = legend.pop("job 1")
    labels = sorted(legend, key=lambda label: (not label.startswith(("goodput", "job")), label))
    figure.legend(
        [legend[label] for label in labels], labels, loc="outside lower center", ncols=4, fontsize=8
    )
    figure.suptitle(titled(title, simulated))
    save(figure, path)
