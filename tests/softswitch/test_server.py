"""The embedded switch as a P4Runtime server, beside BMv2 as the same."""

import pytest

from tests.commands import on_both_targets
from tests.p4src.scenarios import SCENARIOS, TOPOLOGY
from wiresum_controller.client import SwitchClient, SwitchError
from wiresum_controller.program import installation
from wiresum_lab.registry import new_home
from wiresum_lab.switches import start_switch
from wiresum_p4runtime.messages import p4rt


@pytest.fixture
def client(target):
    with new_home() as home, start_switch(target, "s", {}, home) as process:
        try:
            client = SwitchClient("s", home.endpoint("s"), 60)
            yield client
            client.close()
        finally:
            process.kill()


@on_both_targets
def test_writes_are_checked_as_p4runtime_says(client):
    updates = installation(TOPOLOGY, "leaf0", SCENARIOS["hello"][1])
    with pytest.raises(SwitchError, match="FAILED_PRECONDITION"):
        client.write(updates)
    client.push_program()
    client.write(updates)
    assert client.live_slots() == []
    assert set(client.counters()["received"].values()) == {0}

    entry = updates[3].entity
    with pytest.raises(SwitchError, match="ALREADY_EXISTS"):
        client.write([updates[3]])
    client.write([p4rt.Update(type=p4rt.Update.DELETE, entity=entry)])
    with pytest.raises(SwitchError, match="NOT_FOUND"):
        client.write([p4rt.Update(type=p4rt.Update.MODIFY, entity=entry)])
    entry.table_entry.match[0].exact.value = b"\xff\xff"
    with pytest.raises(SwitchError, match=r"OUT_OF_RANGE|INVALID_ARGUMENT"):
        client.write([updates[3]])


def test_a_switch_that_is_not_there_is_named(tmp_path):
    with pytest.raises(SwitchError, match="leaf9 does not answer"):
        SwitchClient("leaf9", f"unix:{tmp_path}/none", 0.2)
