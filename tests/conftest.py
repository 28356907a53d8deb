import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs two tests at a time, but never two that start fabrics."""
    for item in items:
        if item.path.parent.name == "fabric":
            item.add_marker(pytest.mark.xdist_group("fabric"))
