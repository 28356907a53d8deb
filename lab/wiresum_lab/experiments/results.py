"""A scenario's results: a row of results.csv for each run, results.json, and a table to read."""

import csv
import io
import json
import re
import statistics
from pathlib import Path
from typing import Any

from wiresum_controller.program import SHIPPED
from wiresum_topologies.units import format_duration

from ..files import write_file
from ..model.options import SIMULATED
from ..model.reports import VERSION, verdict_of
from ..model.scenario_keys import KEYS, SIMULATION, as_text
from ..model.scenarios import Plan, Scenario
from ..model.spreads import Spread, grouped
from .trials import Report

CSV_VERSION = 1

# Beyond so many runs, each one's details are only in its own report, and it has no pictures.
MOST_DETAILED = 64

Row = dict[str, Any]

# A spreadsheet runs a cell that begins so. Some also begin a new cell at a semicolon or a tab.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@])""")


class Results:
    def __init__(self, scenario: Scenario, out: Path) -> None:
        self._scenario, self._out = scenario, out
        self.detailed = len(scenario.plans) <= MOST_DETAILED
        self.runs: list[Report] = []
        self.rows: list[Row] = []
        self._lines: list[str] = []  # of results.csv

    def add(self, run: Report) -> None:
        first = (self.runs[0] if self.runs else run)["goodput_bits_per_second"]
        run["share_of_first"] = run["goodput_bits_per_second"] / first if first else None
        run["noticed_after_seconds"] = _noticed_after(run)
        row = self._row(self._scenario.plans[len(self.runs)], run)
        self._lines += [_csv_line(list(row))] * (not self.rows) + [_csv_line(list(row.values()))]
        self.rows.append(row)
        self.runs.append(run if self.detailed else _without_details(run))

    def write_csv(self) -> None:
        text = "".join(self._lines)
        # Excel takes a file for UTF-8 only if it has this mark, which some other readers trip on.
        write_file(
            self._out / "results.csv", text.encode("utf-8" if text.isascii() else "utf-8-sig")
        )

    def write_json(self) -> None:
        results = {"version": VERSION, "title": self._scenario.title, "runs": self.runs}
        write_file(self._out / "results.json", json.dumps(results, indent=1) + "\n")

    def table(self) -> list[Row]:
        """A line for each run, or for all that differ only in their seeds."""
        if len(self._scenario.sweep.get("seed", ())) < 2:
            return list(map(_line_for_run, self.rows))
        groups = grouped(self._scenario.plans, self.rows)
        return [_line_for_seeds(name, rows) for name, rows in groups.items()]

    def _row(self, plan: Plan, run: Report) -> Row:
        """The swept keys, then the figures, then the other keys, and last the versions."""
        fabric = run["fabric"] or {}
        is_simulated = plan.settings.get("switch") == SIMULATED
        settings = {
            key: plan.settings.get(key, default if is_simulated or key not in SIMULATION else None)
            for key, (_, default) in KEYS.items()
        }
        figures = _figures(run)
        return {
            "run": len(self.rows) + 1,
            "name": run["name"],
            **{key: settings[key] for key in self._scenario.sweep},
            "result": (verdict := verdict_of(run)),
            **(figures if verdict == "right" else dict.fromkeys(figures)),
            "error": run["error"],
            **settings,
            "target": fabric.get("switch"),
            "link_bits_per_second": fabric.get("link_bits_per_second"),
            "bytes": run["bytes"] or None,
            "chosen_algorithm": run["jobs"][0]["algorithm"] if run["jobs"] else None,
            **{f"{part}_version": version for part, version in run["versions"].items()},
            "csv_version": CSV_VERSION,
            "report": run["report"],
        }


def _figures(run: Report) -> Row:
    jobs = run["jobs"]
    calls = [seconds for job in jobs for seconds in job["call_seconds"]] or [0]
    return {
        "goodput_bits_per_second": run["goodput_bits_per_second"],
        "share_of_first": run["share_of_first"],
        "jain_index": run["jain_index"] if len(jobs) > 1 else None,
        "mean_call_seconds": statistics.fmean(calls),
        "slowest_call_seconds": max(calls),
        "noticed_after_seconds": run["noticed_after_seconds"],
        "repairs": sum(job["repairs"] for job in jobs),
        "restorations": sum(job["restorations"] for job in jobs),
        "detours": sum(switch["detours"] for switch in run["switches"]),
        "own_counters": _own_counters(run["switches"]),
        "drops": sum(link["drops"] for link in run["links"]),
        "background_bits_per_second": sum(
            f["delivered_bits_per_second"] for f in run["background"]
        ),
        "faults_never_struck": sum(fault["struck_at"] is None for fault in run["faults"]),
    }


def _own_counters(switches: list[Row]) -> str:
    """The totals of those that another P4 program has added, such as "steered=12"."""
    usual = {"switch", "ports", "packets_in", "packets_out"}
    usual |= {counter.preamble.name for counter in SHIPPED.p4info.counters}
    names = (name for name in (switches[0] if switches else ()) if name not in usual)
    return ", ".join(f"{name}={sum(switch[name] for switch in switches)}" for name in names)


def _noticed_after(run: Report) -> float | None:
    """Seconds from the first fault to the controller's first word after it."""
    struck = min(
        (f["struck_at"] for f in run["faults"] if f["struck_at"] is not None), default=None
    )
    if struck is None:
        return None
    return min((e["at"] - struck for e in run["events"] if e["at"] >= struck), default=None)


def _without_details(run: Report) -> Report:
    def brief(report: Report) -> Report:
        return {key: value for key, value in report.items() if not isinstance(value, list)}

    return {**brief(run), "jobs": list(map(brief, run["jobs"]))}


def _csv_line(values: list[object]) -> str:
    cells = (
        _FORMULA.sub(r"\1'", as_text(value)) if isinstance(value, str | list) else value
        for value in values
    )
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue()


def _scaled(value: float | None, factor: float = 1) -> float | str:
    return "-" if value is None else value * factor


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(seconds)


def _sums(rows: list[Row]) -> str:
    bad = sorted({row["result"].upper() for row in rows if row["result"] != "right"})
    unstruck = any(row["faults_never_struck"] for row in rows)
    return (", ".join(bad) or "right") + "; a fault never struck" * unstruck


def _line_for_run(row: Row) -> Row:
    return {
        "run": row["name"],
        "sums": _sums([row]),
        "Mbit/s": _scaled(row["goodput_bits_per_second"], 1e-6),
        "% of first": _scaled(row["share_of_first"], 100),
        "Jain": f"{row['jain_index']:.3f}" if row["jain_index"] else "-",
        "slowest call": _time(row["slowest_call_seconds"]),
        "noticed, ms": _scaled(row["noticed_after_seconds"], 1e3),
        **{key: _scaled(row[key]) for key in ("repairs", "restorations", "detours")},
        "background Mbit/s": _scaled(row["background_bits_per_second"], 1e-6),
    }


def _line_for_seeds(name: str, rows: list[Row]) -> Row:
    goodput = Spread.of(rows, "goodput_bits_per_second")
    return {
        "run": name,
        "sums": _sums(rows),
        "right seeds": f"{len(goodput.values)} of {len(rows)}",
        "Mbit/s": _scaled(goodput.mean, 1e-6),
        "95% interval, +/-": _scaled(goodput.margin, 1e-6),
        "mean call": _time(Spread.of(rows, "mean_call_seconds").mean),
    }
