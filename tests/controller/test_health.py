from wiresum_controller.health import Health
from wiresum_topologies.shapes import parse_topology

TOPOLOGY = parse_topology("leaf-spine:leaves=2").with_rate(10**8)


class Rounds:
    def __init__(self, topology=TOPOLOGY):
        self.events = []
        self.health = Health(
            topology, 0.003, lambda event, subject, _: self.events.append((event, subject))
        )

    def play(self, count, silent=(), asleep=(), clockless=()):
        for _ in range(count):
            for switch in TOPOLOGY.switches:
                if switch in asleep:
                    continue
                heard = sum(
                    1 << port
                    for port, peer in TOPOLOGY.trunks(switch).items()
                    if peer not in asleep and (peer, switch) not in silent
                )
                self.health.reported(switch, heard, 1.0 if switch in clockless else 0.001)
        return self.health.dead_links()


def test_one_silent_direction_kills_a_link_until_it_is_heard_again():
    rounds = Rounds()
    assert not rounds.play(3, silent=[("leaf0", "spine0")])
    assert rounds.play(1, silent=[("leaf0", "spine0")]) == {("leaf0", "spine0")}
    assert rounds.play(2)
    assert not rounds.play(1)
    assert rounds.events == [("link-down", "leaf0-spine0"), ("link-up", "leaf0-spine0")]


def test_scattered_losses_kill_nothing():
    rounds = Rounds()
    for _ in range(20):
        rounds.play(3, silent=[("leaf0", "spine0")])
        rounds.play(1)
    assert rounds.events == []


def test_a_switch_that_is_only_slow_does_not_lose_its_links():
    rounds = Rounds()
    rounds.play(2)
    assert not rounds.play(50, asleep=["spine0"])


def test_a_switch_that_stops_answering_takes_its_links_with_it():
    rounds = Rounds()
    for _ in range(5):
        rounds.health.unanswered("spine1")
    assert rounds.health.dead_links() == {("leaf0", "spine1"), ("leaf1", "spine1")}
    assert not rounds.play(1)
    assert rounds.events == [("switch-down", "spine1"), ("switch-up", "spine1")]


def test_a_long_or_slow_link_is_given_the_time_to_cross_it():
    for link in {"delay": 0.9}, {"rate": 80_000}:
        rounds = Rounds(parse_topology("leaf-spine:leaves=2").with_defaults(**link))
        assert not rounds.play(23, silent=[("leaf0", "spine0")])
        assert rounds.play(1, silent=[("leaf0", "spine0")])


def test_verdicts_wait_while_the_machine_is_busy_and_are_quick_again_after_it():
    rounds = Rounds()
    rounds.health.note_lateness(0.25)
    for _ in range(20):
        rounds.health.unanswered("spine1")
    assert not rounds.play(15, silent=[("leaf0", "spine0")])
    rounds.play(2000)
    assert rounds.events == []
    assert rounds.play(4, silent=[("leaf0", "spine0")])


def hops_of(*spines):
    links = [(leaf, spine) for leaf in ("leaf0", "leaf1") for spine in spines]
    return links + [link[::-1] for link in links]


def test_links_that_are_all_silent_at_once_are_given_ten_seconds():
    rounds = Rounds()
    rounds.play(2)
    assert not rounds.play(200, silent=hops_of("spine0", "spine1"))
    assert len(rounds.play(30, silent=hops_of("spine0", "spine1"))) == 4


def test_half_of_the_links_are_found_dead_as_soon_as_one():
    rounds = Rounds()
    rounds.play(2)
    assert rounds.play(4, silent=hops_of("spine0")) == {("leaf0", "spine0"), ("leaf1", "spine0")}
    assert len(rounds.play(4, silent=[*hops_of("spine0"), *hops_of("spine1")[::2]])) == 3


def test_a_stopped_clock_is_told_and_changes_no_route():
    rounds = Rounds()
    assert not rounds.play(5, clockless=["leaf1"])
    rounds.play(1)
    assert rounds.events == [("clock-stopped", "leaf1"), ("clock-running", "leaf1")]
