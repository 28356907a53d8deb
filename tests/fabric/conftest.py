import functools

import pytest

from tests.commands import run_in_turn


@pytest.fixture(scope="session")
def under_loss():
    """For a switch target, what the jobs that share one lossy fabric returned."""

    @functools.cache
    def run(target):
        options = "--topology leaf-spine:leaves=2 --workers h2,h0,h3,h1 --fault loss:all:2%"
        return run_in_turn(options, ("in_the_switches", 3), ("queued_sums", 4), target=target)

    return run
