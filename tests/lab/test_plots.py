"""What the pictures show. The figures are read before they would be saved."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from wiresum_lab.experiments.trial_loads import LoadMeter
from wiresum_lab.inspect.plots import comparisons, fabrics, timelines
from wiresum_lab.inspect.plots.layout import Layout
from wiresum_lab.model.options import parse_options
from wiresum_lab.model.reports import job_report
from wiresum_lab.model.scenarios import Plan, Scenario
from wiresum_topologies.shapes import parse_topology

NOWHERE = Path("unsaved.png")


@pytest.fixture
def figures(monkeypatch):
    drawn = []
    for module in (comparisons, fabrics, timelines):
        monkeypatch.setattr(module, "save", lambda figure, *paths: drawn.append(figure))
    return drawn


def texts_of(figure):
    return [text for axes in figure.axes for text in axes.texts]


def overlap(texts):
    boxes = [text.get_window_extent() for text in texts]
    return any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def cut_short():
    """A call of a megabyte in a second, a pause of one, and half a call before a stall."""
    blocks = [(0, 0), (0.5, 50), (1, 100), (2, 100), (2.5, 150), (3, 150)]
    return job_report(10**6, [1], blocks, 0, [], [(0, 1), (2, 3)], 1) | {"error": "lost"}


def test_a_curve_has_gaps_for_pauses_zeros_for_stalls_and_the_part_of_a_failed_call():
    times, rates = timelines.goodput_steps(cut_short())
    assert set(rates[times < 2.5]) == {8e6}
    assert rates[times == 3].tolist() == [0]
    assert not any((times > 1) & (times < 2))
    assert np.isnan(times).sum() == 2


def test_a_first_call_that_fails_counts_its_blocks():
    job = job_report(10**6, [], [(0, 0), (1, 10)], 0, [], [(0, 1)], 8192)
    assert job["progress"] == [(0, 0), (1, 81920)]


def test_a_call_on_the_hosts_lies_where_it_happened():
    job = job_report(10**6, [1, 2], [(0, 0)], 0, [], [(1, 2), (5, 7)])
    times, rates = timelines.goodput_steps(job)
    assert set(rates[times <= 2]) == {8e6} and set(rates[times >= 5]) == {4e6}
    assert np.nanmin(times) == 1


def test_faults_are_all_named_and_apart(figures):
    moments = {"kill:a": 2.5, "kill:b": 2.51, "kill:c": None}
    faults = [{"fault": f, "struck_at": at, "lifted_at": None} for f, at in moments.items()]
    run = {"name": "x", "status": 1, "error": "lost", "seconds": 4, "events": [], "faults": faults}
    run |= {"jobs": [cut_short()], "fabric": {"switch": "simulated", "link_bits_per_second": 1e7}}
    timelines.draw_timelines("title", [run], NOWHERE)
    (figure,) = figures
    figure.draw_without_rendering()
    labels = [text.get_text().split(": ")[0].strip() for text in texts_of(figure)]
    assert labels == ["kill:a", "kill:b", "kill:c never struck"]
    assert not overlap(texts_of(figure))
    assert figure.get_suptitle() == "title (simulated)"
    legend = {text.get_text() for text in figure.legends[0].get_texts()}
    assert legend >= {"goodput", "between calls", "the job fails"}


@pytest.mark.parametrize("done", [[], [1]])
def test_a_call_on_the_hosts_that_fails_is_marked_as_not_measured(figures, done):
    spans = [(1, 2), (3, 4)][-1 - len(done) :]
    job = job_report(10**6, done, [(0, 0), (4, 0)], 0, [], spans) | {"error": "lost"}
    run = {"name": "x", "status": 1, "error": "lost", "seconds": 4, "events": [], "faults": []}
    timelines.draw_timelines("title", [run | {"jobs": [job], "fabric": {"mtu": 9000}}], NOWHERE)
    (hatched,) = figures[0].axes[1].patches
    corners = hatched.get_patch_transform().transform(hatched.get_path().vertices)
    assert set(corners[:, 0]) == {3, 4}


def sweep_of(key, goodputs):
    """`goodputs` has those of two seeds for each value, and None for a run that failed."""
    plans, rows = [], []
    for (value, pair), seed in itertools.product(goodputs.items(), (0, 1)):
        plans.append(Plan("", {key: value, "seed": seed}, [key, "seed"], "."))
        figures = {"goodput_bits_per_second": pair[seed], "faults_never_struck": 0}
        rows.append({**figures, "result": "right" if pair[seed] else "failed", "switch": "auto"})
    return Scenario("title", plans, {key: list(goodputs), "seed": [0, 1]}), rows


def test_a_failed_run_has_no_bar_and_is_in_no_mean(figures):
    goodputs = {"a": (4e6, 6e6), "b": (None, None), "c": (3e6, None)}
    comparisons.draw_summary(*sweep_of("routing", goodputs), NOWHERE)
    assert [bar.get_width() for bar in figures[0].axes[0].patches] == [5, 3]
    texts = [text.get_text() for text in texts_of(figures[0])]
    assert texts == ["5.0 ± 12.7", "2 of 2 failed", "3.0", "1 of 2 failed"]


def test_sizes_lie_in_order_and_a_failed_one_breaks_the_line(figures):
    goodputs = {"1M": (4e6, 6e6), "4K": (1e6, 1e6), "64K": (None, None)}
    comparisons.draw_sweep(*sweep_of("size", goodputs), comparisons.GOODPUT, NOWHERE)
    axes = figures[0].axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["4K", "64K", "1M"]
    np.testing.assert_array_equal(np.array(axes.lines[0].get_ydata(), float), [1, np.nan, 5])


@pytest.mark.parametrize("key", ["size", "routing"])
def test_the_mark_of_a_failed_run_is_at_no_value(figures, key):
    goodputs = {"4K" if key == "size" else "a": (1e6, 1e6), "64K": (None, None)}
    comparisons.draw_sweep(*sweep_of(key, goodputs), comparisons.GOODPUT, NOWHERE)
    figures[0].draw_without_rendering()
    axes = figures[0].axes[0]
    (mark,) = (line for line in axes.lines if line.get_marker() == "x")
    assert mark.get_window_extent().y0 > axes.get_window_extent().y1


def test_a_picture_of_loads_names_the_faults(figures):
    faults = [{"fault": "kill:h1", "struck_at": 0}, {"fault": "kill:h2@9s", "struck_at": None}]
    run = {"name": "long " * 20, "status": 1, "error": "lost", "jobs": [], "faults": faults}
    run |= {"fabric": {"switch": "embedded"}}
    run |= {"links": [{"from": "h0", "to": "leaf0", "bits_per_second": 3e6}]}
    fabrics.draw_loads(parse_topology("star"), run, NOWHERE)
    figures[0].draw_without_rendering()
    texts = texts_of(figures[0])
    assert texts[-1].get_text() == "faults: kill:h1, kill:h2@9s (never struck)"
    assert not overlap(texts)


def test_loads_leave_out_the_time_between_calls():
    report = {"seconds": 10, "links": [{"from": "h0", "to": "leaf0", "bits_per_second": 3e6}]}
    LoadMeter(parse_options(), 0).add_loads(report, [(1, 3), (2, 4), (6, 8)])
    assert report["links"][0]["bits_per_second_in_calls"] == 6e6


@pytest.mark.parametrize(
    "shape", ["fat-tree", "dumbbell", "dragonfly", "tests/topologies/doubled.toml"]
)
def test_no_link_runs_through_a_name(shape):
    layout = Layout(topology := parse_topology(shape))
    points = np.concatenate([np.linspace(*layout.segment(hop), 50)[2:-2] for hop in topology.hops])
    for node, place in layout.places.items():
        assert not (np.abs(points - place) < layout.boxes[node] / 2).all(axis=1).any()


def test_a_tree_names_its_leader_and_its_legend_covers_nothing(figures):
    crossings = [("h1", "leaf0", 1), ("leaf0", "h0", 7), ("h0", "leaf0", 0), ("spine1", "leaf0", 6)]
    fabrics.draw_tree(parse_topology("leaf-spine"), crossings, "h0", "title", NOWHERE)
    figures[0].draw_without_rendering()
    legend = figures[0].axes[0].get_legend()
    assert legend.get_texts()[-1].get_text() == "the leader, h0"
    assert not overlap([legend, *texts_of(figures[0])])
