import pytest
from hypothesis import HealthCheck, settings

# `make test` tries the same few inputs each time. `make fuzz` tries many, and new ones.
_PATIENT = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.register_profile("fuzz", _PATIENT, max_examples=2000, derandomize=False)
settings.register_profile("repeatable", _PATIENT, max_examples=150, derandomize=True)
settings.load_profile("repeatable")


def pytest_configure(config):
    config.addinivalue_line("markers", "wide: part of a wide matrix, which `make test` leaves out")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs two tests at a time, but never two that start fabrics."""
    for item in items:
        if item.path.parent.name == "fabric":
            item.add_marker(pytest.mark.xdist_group("fabric"))
