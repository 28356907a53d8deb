import contextlib

import pytest

from tests.elastic.ranks import Job


@pytest.fixture
def job(master):
    with contextlib.closing(Job(master)) as job:
        yield job
