"""The controller beside other clients of its switch, on both targets."""

import contextlib
import copy
import itertools
import subprocess
import sys
import time

import pytest

from tests.p4runtime.peers import Peer, entry, group, host, prefix, route, running_switch
from tests.waiting import until
from wiresum_controller.events import EventLog
from wiresum_controller.health import ROUND
from wiresum_controller.inventory import to_toml
from wiresum_controller.program import SHIPPED
from wiresum_controller.questions import ControllerError, ask
from wiresum_controller.routes import Policy
from wiresum_topologies.shapes import parse_topology

TOPOLOGY = parse_topology("star:hosts=2").with_rate(10**8)
(SWITCH,) = TOPOLOGY.switches
ABOVE_THE_CONTROLLER = 1 << 120
DEPOSED, REINSTATED, REFUSED = "controller-deposed", "controller-reinstated", "request-refused"


class Fabric:
    """One switch without ports, its controller, and a backup client that looks on."""

    def __init__(self, home, switch, stack):
        self.home, self.switch, self._stack = home, switch, stack
        self.log = EventLog(home.path / "events")
        self._elections = itertools.count(ABOVE_THE_CONTROLLER, 1000)
        self._seen = 0
        self.start_controller()
        self.onlooker = self.connect()
        self.programmed = self.state()

    def start_controller(self):
        inventory = to_toml(TOPOLOGY, Policy(), {SWITCH: self.home.endpoint(SWITCH)})
        (path := self.home.path / "inventory.toml").write_text(inventory)
        command = [sys.executable, "-m", "wiresum_controller", path, "--events", self.log.path]
        self.controller = self._stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE)
        )
        self._stack.callback(self.controller.kill)
        assert self.controller.stdout.readline() == b"ready\n"

    def connect(self):
        return self._stack.enter_context(contextlib.closing(Peer(self.home.endpoint(SWITCH))))

    def depose(self):
        self._seen = len(self.log.read())
        rival = self.connect()
        assert rival.bid(next(self._elections)).startswith("OK")
        until(lambda: DEPOSED in self.events())
        return rival

    def events(self):
        """Those since the controller was last deposed. BMv2 has no clock here."""
        events = (row["event"] for row in self.log.read()[self._seen :])
        return [event for event in events if event != "clock-stopped"]

    def ask(self, topic):
        return ask(self.home.control_socket, topic)

    def standing(self):
        (row,) = self.ask("switches")
        return row["state"], row["controller"]

    def state(self):
        wanted = {"table_entry": {}}, entry("settings", is_default_action=True), group(0)
        return sorted(map(str, self.onlooker.read(*wanted)))


@contextlib.contextmanager
def running_fabric(target):
    with running_switch(target, SWITCH) as (home, switch), contextlib.ExitStack() as stack:
        yield Fabric(home, switch, stack)


@pytest.fixture(scope="module")
def fabric(target):
    with running_fabric(target) as running:
        yield running


def assert_mended(fabric, *events):
    until(lambda: REINSTATED in fabric.events() and fabric.state() == fabric.programmed)
    until(lambda: len(fabric.events()) >= len(events))
    assert fabric.events() == list(events)
    assert fabric.standing() == ("up", "primary")
    assert fabric.ask("slots") == []


def test_a_client_with_the_default_id_of_p4runtime_shell_is_a_backup(fabric):
    before, shell = fabric.events(), fabric.connect()
    assert shell.bid(1 << 64).startswith("ALREADY_EXISTS")
    assert shell.read(entry("hosts"))
    shell.close()
    assert fabric.ask("slots") == []
    assert fabric.events() == before


def test_a_deposed_controller_says_so_and_undoes_what_its_rival_wrote(fabric):
    rival = fabric.depose()
    time.sleep(10 * ROUND)  # a switch that is silent for half as long is down
    assert fabric.standing() == ("up", "backup")
    assert fabric.ask("counters")
    with pytest.raises(ControllerError, match="another client is its primary"):
        fabric.ask("slots")
    strangers = route(), route(prefix(b"\x0a\0\0\0", 8)), route(prefix(b"\1", 32))
    assert rival.write("INSERT", *strangers) == "OK"
    assert rival.write("DELETE", host(b"\0"), group(1)) == "OK"
    assert (
        rival.write("MODIFY", host(b"\1"), group(2), entry("settings", is_default_action=True))
        == "OK"
    )
    rival.close()
    assert_mended(fabric, DEPOSED, REINSTATED)


def test_another_program_is_replaced(fabric):
    rival = fabric.depose()
    config = {"p4info": SHIPPED.p4info, "p4_device_config": SHIPPED.config.p4_device_config}
    assert rival.push(config) == rival.write("INSERT", host(b"\7")) == "OK"
    rival.close()
    assert_mended(fabric, DEPOSED, REINSTATED, "switch-restarted")


def test_a_batch_that_partly_fails_is_told_and_tried_again(fabric):
    """The table is full when the controller inserts, and has room once it has deleted."""
    rival = fabric.depose()
    assert rival.write("DELETE", host(b"\0")) == "OK"
    assert rival.write("INSERT", *(host(bytes([port])) for port in range(2, 65))) == "OK"
    rival.close()
    assert_mended(fabric, DEPOSED, REINSTATED, REFUSED)
    (detail,) = (row["detail"] for row in fabric.ask("events") if row["event"] == REFUSED)
    assert "refused 1 of a batch of 64, the first with" in detail


def test_a_new_controller_waits_behind_a_rival(fabric):
    rival = fabric.depose()
    fabric.controller.kill()
    fabric.start_controller()
    until(lambda: fabric.standing() == ("up", "backup") and fabric.events().count(DEPOSED) == 2)
    rival.close()
    until(lambda: REINSTATED in fabric.events())
    assert set(fabric.events()) == {DEPOSED, "controller-restarted", REINSTATED}


def test_a_switch_is_down_when_it_dies_and_not_when_it_goes_on_refusing(target):
    # This program has our cookie, and room for only one of the two hosts.
    config = copy.deepcopy(SHIPPED.config)
    next(table for table in config.p4info.tables if table.preamble.alias == "hosts").size = 1
    config.p4_device_config = config.p4_device_config.replace(b'"max_size":64', b'"max_size":1')
    with running_fabric(target) as fabric:
        rival = fabric.depose()
        assert rival.push(config) == "OK"
        rival.close()
        told = [DEPOSED, REINSTATED, REFUSED, REFUSED]  # the whole batch, and then what is left
        until(lambda: len(fabric.events()) >= len(told))
        time.sleep(1.5)  # it tries again each second
        assert fabric.events() == told
        assert fabric.standing() == ("up", "primary")

        fabric.depose()
        fabric.switch.kill()
        until(lambda: fabric.events() == [DEPOSED, "switch-down"])
