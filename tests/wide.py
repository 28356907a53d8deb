"""Which cases `make test` runs, and which it leaves to `make test-all`."""

import itertools

import pytest


def wide(*values, **options):
    """One case of a parametrized test that `make test` leaves out."""
    return pytest.param(*values, marks=pytest.mark.wide, **options)


def matrix(names, *axes):
    """Parametrizes a test with every combination of the axes. All but a diagonal are wide.

    The diagonal has every value of every axis. An axis of tuples fills several of the names.
    """
    axes = [[each if isinstance(each, tuple) else (each,) for each in axis] for axis in axes]
    lengths = [len(axis) for axis in axes]
    diagonal = {tuple(step % length for length in lengths) for step in range(max(lengths))}
    cases = []
    for place in itertools.product(*map(range, lengths)):
        values = [value for axis, at in zip(axes, place, strict=True) for value in axis[at]]
        cases.append(pytest.param(*values) if place in diagonal else wide(*values))
    return pytest.mark.parametrize(names, cases)


def batches(count):
    """Runs a Hypothesis test so many times, with the argument `batch`. All but the first are wide.

    Hypothesis takes its seed from a test's id, so each batch has examples of its own.
    """
    return pytest.mark.parametrize("batch", [0, *map(wide, range(1, count))])
