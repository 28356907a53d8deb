"""The controller's client, on both targets."""

import contextlib

import pytest

from tests.p4runtime.peers import prefix, route
from tests.p4src.scenarios import SCENARIOS, TOPOLOGY
from tests.waiting import PATIENCE
from wiresum_controller.client import RefusedError, SwitchClient, SwitchError
from wiresum_controller.program import installation
from wiresum_p4runtime.messages import p4rt


def test_a_switch_is_programmed_and_its_refusals_are_told(endpoint):
    updates = installation(TOPOLOGY, "leaf0", SCENARIOS["hello"][1])
    with contextlib.closing(SwitchClient("s", endpoint, PATIENCE)) as client:
        assert not client.has_program()
        with pytest.raises(RefusedError, match="FAILED_PRECONDITION"):
            client.write(updates)
        client.push_program()
        client.write(updates)
        assert client.has_program()
        assert client.live_slots() == []
        assert set(client.counters()["received"].values()) == {0}

        # Successes come before the failure, and are too many for gRPC's usual trailer.
        held = len(client.entities())
        routes = [route(prefix(number.to_bytes(2), 32)) for number in range(2000)]
        batch = [p4rt.Update(type="INSERT", entity=entity) for entity in routes]
        with pytest.raises(RefusedError, match=r"1 of a batch of 2001, .* ALREADY_EXISTS"):
            client.write([*batch, updates[3]])
        assert len(client.entities()) == held + 2000


def test_a_switch_that_is_not_there_is_named(tmp_path):
    with pytest.raises(SwitchError, match="leaf9 does not answer"):
        SwitchClient("leaf9", f"unix:{tmp_path}/none", 0.2)
