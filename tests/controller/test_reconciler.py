from wiresum.wire import Beacon
from wiresum_controller.reconciler import BEACON, RETRY, Reconciler
from wiresum_controller.routes import Policy, plan
from wiresum_topologies.shapes import parse_topology

TOPOLOGY = parse_topology("leaf-spine:leaves=2").with_rate(10**8)
CUT = ("leaf0", "spine0")
USUAL, AROUND_THE_CUT = plan(TOPOLOGY, Policy()), plan(TOPOLOGY, Policy(), [CUT])


class Fabric:
    """Switches that are only their entries, under a controller that has programmed them."""

    def __init__(self):
        self.held = {switch: [] for switch in TOPOLOGY.switches}
        self.events = []
        self.start(restarted=False)
        self.reconciler.watch()

    def start(self, restarted):
        self.reconciler = Reconciler(TOPOLOGY, Policy(), self._notice, restarted)
        self.reconcile()

    def _notice(self, event, subject, _):
        self.events.append((event, subject))

    def reconcile(self, now=0):
        for switch, held in self.held.items():
            if self.reconciler.must_read(switch, now):
                self._write(switch, self.reconciler.adopt(switch, [e for e in held if e.match]))
            if entries := self.reconciler.due(switch):
                self._write(switch, entries)

    def _write(self, switch, entries):
        self.held[switch] = entries
        self.reconciler.wrote(switch, entries)

    def play(self, rounds, cut=()):
        """Returns the entries that the switches hold afterwards."""
        for _ in range(rounds):
            for switch in self.held:
                trunks = TOPOLOGY.trunks(switch).items()
                heard = sum(1 << port for port, peer in trunks if {switch, peer} != set(cut))
                self.reconciler.answered(switch, BEACON[:14] + bytes(Beacon(heard=heard)))
            self.reconcile()
        return self.held


def test_switches_that_are_late_at_the_start_are_no_event():
    fabric = Fabric()
    fabric.start(restarted=False)
    fabric.reconciler.lost("leaf0")
    for _ in range(10):
        fabric.reconciler.answered("leaf1", None)
    fabric.reconcile()
    assert (fabric.held, fabric.events) == (USUAL, [])


def test_a_first_controller_routes_around_a_link_as_soon_as_it_is_found_dead():
    fabric = Fabric()
    assert fabric.play(3, CUT) == USUAL
    assert fabric.play(1, CUT) == AROUND_THE_CUT
    assert fabric.play(4) == USUAL
    assert fabric.events == [("link-down", "leaf0-spine0"), ("link-up", "leaf0-spine0")]


def test_a_restarted_controller_never_routes_over_a_link_that_is_still_dead():
    fabric = Fabric()
    fabric.play(5, CUT)
    fabric.events.clear()
    fabric.start(restarted=True)
    for _ in range(12):
        assert fabric.play(1, CUT) == AROUND_THE_CUT
    assert fabric.events == [("controller-restarted", "controller"), ("link-down", "leaf0-spine0")]


def test_a_restarted_controller_takes_back_a_mended_link_once_it_has_listened():
    fabric = Fabric()
    fabric.play(5, CUT)
    fabric.start(restarted=True)
    assert fabric.play(9) == AROUND_THE_CUT
    assert fabric.play(1) == USUAL


def test_a_switch_that_comes_back_empty_is_programmed_again():
    fabric = Fabric()
    del fabric.held["spine0"]
    fabric.reconciler.lost("spine0")
    fabric.reconcile()
    assert fabric.held["leaf0"] == plan(TOPOLOGY, Policy(), [CUT, ("leaf1", "spine0")])["leaf0"]
    fabric.held["spine0"] = []
    fabric.reconcile()
    assert fabric.play(1) == USUAL
    assert [event for event, _ in fabric.events] == ["switch-down", "switch-restarted", "switch-up"]


def test_a_refusal_is_told_once_and_tried_again_later():
    fabric = Fabric()
    for now in (0, RETRY):
        fabric.reconciler.refused("leaf0", "full", now)
        assert not fabric.reconciler.must_read("leaf0", now + RETRY / 2)
        assert fabric.reconciler.must_read("leaf0", now + RETRY)
    assert fabric.events == [("request-refused", "leaf0")]
    fabric.reconcile(2 * RETRY)
    fabric.reconciler.refused("leaf0", "full", 3 * RETRY)
    assert fabric.events == [("request-refused", "leaf0")] * 2


def test_a_deposed_controller_writes_nothing_and_later_undoes_what_its_rival_wrote():
    fabric = Fabric()
    fabric.reconciler.arbitrated("leaf0", is_primary=False)
    rivals = fabric.held["leaf0"] = USUAL["leaf0"][1:]
    assert fabric.play(5, CUT) == AROUND_THE_CUT | {"leaf0": rivals}
    fabric.reconciler.arbitrated("leaf0", is_primary=True)
    assert fabric.play(1, CUT) == AROUND_THE_CUT
    told = [event for event, _ in fabric.events]
    assert told == ["controller-deposed", "link-down", "controller-reinstated"]
