import functools

import pytest

from tests.gpu.ranks import ON_REAL_GPU, Ranks
from tests.gpu.simulated import build_driver


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return None if ON_REAL_GPU else build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="session")
def ranks(driver):
    yield (started := Ranks(driver))
    started.close()


@pytest.fixture
def on_ranks(ranks, master):
    return functools.partial(ranks.run, master)
