"""Who may write to a switch, on both targets. Where BMv2 departs from P4Runtime 1.3, it says so."""

import itertools

import pytest

from tests.p4runtime.peers import embedded_only, host, outcome
from wiresum_p4runtime.messages import p4rt
from wiresum_softswitch.p4runtime.arbitration import MOST_STREAMS

_BASES = itertools.count(1000, 1000)


@pytest.fixture
def low():
    """An election id above all that earlier tests have used, which the switch remembers."""
    return next(_BASES)


def test_everyone_hears_of_a_new_primary_and_only_it_may_write(connect, low):
    first, backup, second = connect(), connect(), connect()
    assert first.bid(low + 1) == f"OK {low + 1}"
    assert backup.bid(low) == f"ALREADY_EXISTS {low + 1}"
    assert (backup.push(), first.push()) == ("PERMISSION_DENIED", "OK")
    assert second.bid(low + 2) == f"OK {low + 2}"
    assert first.hear() == backup.hear() == f"ALREADY_EXISTS {low + 2}"
    assert first.write("INSERT", host(b"\1")) == "PERMISSION_DENIED"
    assert second.write("INSERT", host(b"\1")) == "OK"
    assert backup.read({"table_entry": {}}) == [host(b"\1")]


@pytest.mark.parametrize("how", ["leaves", "steps down"])
def test_nobody_succeeds_the_primary_without_a_new_bid(connect, low, target, how):
    primary, backup = connect(), connect()
    primary.bid(low + 5)
    backup.bid(low + 1)
    primary.close() if how == "leaves" else primary.offer(low)
    if target == "bmv2":  # it promotes the highest id that is still there
        assert backup.hear() == f"OK {low + 1}"
        return
    assert backup.hear() == f"NOT_FOUND {low + 5}"
    assert backup.push() == "PERMISSION_DENIED"
    assert backup.bid(low + 4) == f"NOT_FOUND {low + 5}"
    assert backup.bid(low + 5) == f"OK {low + 5}"


def test_a_repeated_election_id_ends_the_newcomers_stream(connect, low):
    primary = connect()
    primary.bid(low)
    assert connect().bid(low) == "ended INVALID_ARGUMENT"
    assert primary.push() == "OK"


def test_a_stream_keeps_its_device(connect, low):
    peer = connect()
    peer.bid(low)
    assert peer.bid(low, device_id=1) == "ended FAILED_PRECONDITION"


def test_a_stream_that_never_arbitrated_has_no_rights(connect, low, target):
    silent = connect()
    silent.send(packet={"payload": bytes(60)})
    if target == "embedded":  # BMv2 sends no errors on a stream
        assert silent.hear() == "error PERMISSION_DENIED"
    silent.election = 0
    assert silent.push() == silent.write("INSERT", host(b"\1")) == "PERMISSION_DENIED"


def test_many_streams_hold_up_no_call(connect, low, target):
    primary = connect()
    primary.bid(low + 999)
    answers = [connect().bid(low + number) for number in range(MOST_STREAMS + 1)]
    room = (16 if target == "bmv2" else MOST_STREAMS) - 1
    assert set(answers[:room]) == {f"ALREADY_EXISTS {low + 999}"}
    assert set(answers[room:]) == {"ended RESOURCE_EXHAUSTED"}
    assert primary.push() == primary.write("INSERT", host(b"\1")) == "OK"


@embedded_only  # BMv2 makes up any device that is asked for, and ignores roles
def test_there_is_one_device_and_one_role(connect, low):
    assert connect().bid(low, device_id=1) == "ended NOT_FOUND"
    assert connect().bid(low, role={"name": "other"}) == "ended UNIMPLEMENTED"
    assert connect().bid(low, role={"config": {}}) == "ended INVALID_ARGUMENT"
    primary = connect()
    primary.bid(low)
    for other in ({"device_id": 1}, {"role": "other"}):
        assert primary.push(**other) == primary.write("INSERT", **other) == "NOT_FOUND"
    assert outcome(lambda: primary.read(device_id=1)) == "NOT_FOUND"
    request = p4rt.GetForwardingPipelineConfigRequest(device_id=1)
    assert outcome(primary.stub.GetForwardingPipelineConfig, request) == "NOT_FOUND"


@embedded_only  # BMv2 takes a missing election id for 0
def test_clients_without_an_election_id_are_backups(connect, low):
    first, second = connect(), connect()
    assert first.bid(None).startswith("NOT_FOUND")
    assert second.bid(None).startswith("NOT_FOUND")
    assert first.push() == "PERMISSION_DENIED"
    connect().bid(low)
    assert first.hear() == second.hear() == f"ALREADY_EXISTS {low}"


@embedded_only  # BMv2 sends no errors on a stream
def test_what_the_primary_must_not_send_is_answered(connect, low):
    primary = connect()
    primary.bid(low)
    primary.send(packet={"payload": bytes(60), "metadata": [{"metadata_id": 1}]})
    primary.send(digest_ack={})
    assert [primary.hear(), primary.hear()] == ["error INVALID_ARGUMENT"] * 2
    assert primary.bid(low) == f"OK {low}"
