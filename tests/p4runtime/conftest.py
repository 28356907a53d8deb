import pytest

from tests.p4runtime.peers import TARGETS, Peer, running_switch


@pytest.fixture(scope="module", params=TARGETS)
def target(request):
    return request.param


@pytest.fixture(scope="module")
def endpoint(target):
    """That of one switch, which the tests of a file share."""
    with running_switch(target, "s") as (home, _):
        yield home.endpoint("s")


@pytest.fixture
def connect(endpoint):
    peers = []

    def one_more():
        peers.append(Peer(endpoint))
        return peers[-1]

    yield one_more
    for peer in peers:
        peer.close()
