"""Every row of the switch table in docs/protocol.md, as packets to send and answers to expect.

A scenario runs on either target. On BMv2 it leaves a trace, which the embedded switch replays. Its
times are coarse, so that a real clock and a simulated one lead to the same decisions.
"""

import random

from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.l2 import ARP, Ether

from wiresum.wire import (
    ETHERTYPE_BEACON,
    ETHERTYPE_PROBE,
    WORD_BYTES,
    Beacon,
    Block,
    Kind,
    Placement,
    Probe,
)
from wiresum_controller.program import CLOCK_PORT, CPU_PORT
from wiresum_controller.reconciler import BEACON
from wiresum_controller.routes import Policy, plan
from wiresum_softswitch.clock import FRAME as TICK
from wiresum_topologies.graph import ROUTER_MAC
from wiresum_topologies.shapes import leaf_spine

TOPOLOGY = leaf_spine(leaves=2, spines=2, hosts=3).with_rate(100_000_000)
ADDRESS = TOPOLOGY.address
SPINE0, SPINE1, H0, H1, H2 = range(5)  # leaf0's ports
PORTS = 5
SLOTS, TIMEOUT, LIFETIME = 4, 1.5, 4.0
JOB = 0xF00D_0000_0000_0000

SCENARIOS = {}


def scenario(trees=0, slow=False, threshold=0.008, baseline=None, **route):
    """`slow` makes each KiB sent count as four seconds of backlog. `route` changes every route."""
    changes = {
        "configure": {
            "timeout": int(TIMEOUT * 1e6),
            "lifetime": int(LIFETIME * 1e6),
            "threshold": int(threshold * 1e9),
        },
        "forward": route,
        "link": {"nanos_per_mib": 4096 * 10**9 if slow else 0, "queue_nanos": 10**12},
    }
    entries = [
        entry._replace(parameters={**entry.parameters, **changes.get(entry.action, {})})
        for entry in plan(TOPOLOGY, Policy(SLOTS, trees, **baseline or {}))["leaf0"]
    ]

    def register(function):
        SCENARIOS[function.__name__] = function, entries
        return function

    return register


def ip(source, destination, **fields):
    ethernet = Ether(src="02:00:00:00:00:01", dst=ROUTER_MAC)
    return ethernet / IP(src=ADDRESS[source], dst=ADDRESS.get(destination, destination), **fields)


def frame(block, to="h4", source="h0"):
    return bytes(ip(source, to) / UDP(sport=7000, dport=7000) / block)


def contribution(*ranks, sequence=0, words=1, masks=1, **fields):
    """The sum of these ranks' contributions. Each has random words, whose carries run far."""
    parts = []
    for rank in ranks:
        generator = random.Random(rank + 2000 * sequence)
        data = b"".join(generator.getrandbits(2044).to_bytes(WORD_BYTES) for _ in range(words))
        shape = {"job": JOB, "sequence": sequence, "words": words, "masks": masks}
        parts.append(Block(**shape, count=1, contributors=1 << rank, data=data))
    block = parts[0].copy()
    block.count, block.contributors = len(ranks), sum(part.contributors for part in parts)
    block.check = sum(part.residue() for part in parts)
    block.data = sum(int.from_bytes(part.data) for part in parts).to_bytes(words * WORD_BYTES)
    block.fields.update({"expected": [3, 6, 0, 3, 5], **fields})
    return block


def result(sequence=0, to="leaf1", **fields):
    return frame(contribution(*range(6), sequence=sequence, **{"kind": Kind.RESULT, **fields}), to)


def blocks(outputs):
    """By port, as bytes. Each frame's IPv4 header must be right."""
    for sent in (sent for frames in outputs.values() for sent in frames):
        header = Ether(sent)[IP]
        checksum, header.chksum = header.chksum, None
        assert (IP(bytes(header)).chksum, header.len) == (checksum, len(sent) - 14)
    return {port: [sent[42:] for sent in frames] for port, frames in outputs.items()}


def beacon(number):
    return bytes(12) + ETHERTYPE_BEACON.to_bytes(2) + bytes(Beacon(number=number))


def probe(switch):
    outputs = switch.send(CPU_PORT, bytes(12) + ETHERTYPE_PROBE.to_bytes(2) + bytes(Probe()))
    reports = [Probe(report[14:]) for report in outputs[CPU_PORT]]
    assert [report.last for report in reports] == [0] * (len(reports) - 1) + [1]
    return [report for report in reports if report.state]


@scenario()
def early_flush_and_result(switch):
    assert switch.send(H0, frame(contribution(0))) == {}
    assert switch.send(H1, frame(contribution(1))) == {}
    assert blocks(switch.send(H2, frame(contribution(2)))) == {
        SPINE0: [bytes(contribution(0, 1, 2))]
    }

    copies = switch.send(SPINE0, result())
    assert blocks(copies) == {port: [result()[42:]] for port in (H0, H1, H2)}
    for port, host in ((H0, "h0"), (H1, "h1"), (H2, "h2")):
        copy = Ether(copies[port][0])
        assert (copy.dst, copy[IP].dst, copy[UDP].chksum) == (TOPOLOGY.mac(host), ADDRESS[host], 0)
    assert switch.send(SPINE0, result()) == {}  # the slot is free


@scenario()
def results_of_another_length(switch):
    """A broadcast's contributions have no words, and neither has a reduce's result."""
    assert switch.send(H0, frame(contribution(0, words=0))) == {}
    joined = switch.send(H1, frame(contribution(1, 2, words=0)))
    assert blocks(joined) == {SPINE0: [bytes(contribution(0, 1, 2, words=0))]}
    copies = switch.send(SPINE0, result(words=2))
    assert blocks(copies) == {port: [result(words=2)[42:]] for port in (H0, H1)}

    assert switch.send(H2, frame(contribution(2, words=0))) == {}
    (stray,) = blocks(switch.send(H0, frame(contribution(0))))[SPINE0]
    assert Block(stray).kind == Kind.BYPASS  # only contributions of one length are added
    switch.wait(TIMEOUT)
    assert blocks(switch.send(CLOCK_PORT, TICK)) == {SPINE0: [bytes(contribution(2, words=0))]}

    assert switch.send(H1, frame(contribution(1, sequence=1))) == {}
    receipt = result(sequence=1, words=0)
    assert blocks(switch.send(SPINE0, receipt)) == {H1: [receipt[42:]]}


@scenario()
def the_leaders_leaf(switch):
    assert switch.send(H1, frame(contribution(1), to="h0")) == {}
    assert switch.send(SPINE1, frame(contribution(3, 4, 5), to="h0")) == {}
    flushed = switch.send(H2, frame(contribution(2), to="h0"))
    assert blocks(flushed) == {H0: [bytes(contribution(1, 2, 3, 4, 5))]}
    assert switch.send(H0, result(sequence=SLOTS)) == {}  # another block, whose slot is this one
    assert set(switch.send(H0, result(to="leaf0"))) == {SPINE1, H1, H2}


@scenario()
def the_largest_block(switch):
    shape = {"words": 32, "masks": 16}
    assert switch.send(H0, frame(contribution(0, **shape))) == {}
    assert switch.send(H1, frame(contribution(1023, **shape))) == {}
    switch.wait(TIMEOUT)
    assert blocks(switch.send(CLOCK_PORT, TICK)) == {
        SPINE0: [bytes(contribution(0, 1023, **shape))]
    }


@scenario()
def duplicates(switch):
    for _ in range(2):
        assert switch.send(H0, frame(contribution(0))) == {}
    assert switch.send(H1, frame(contribution(0, 1))) == {}
    assert blocks(switch.send(H1, frame(contribution(1, 2)))) == {
        SPINE0: [bytes(contribution(0, 1, 2))]
    }
    assert switch.send(H2, frame(contribution(2))) == {}


@scenario()
def timeouts_and_stragglers(switch):
    for sequence in range(3):
        assert switch.send(H0, frame(contribution(0, sequence=sequence))) == {}
    assert switch.send(H1, frame(contribution(1, 2, sequence=1)))  # leaves the middle of the ring
    assert switch.send(CLOCK_PORT, TICK) == {}
    switch.wait(TIMEOUT)
    assert switch.send(H0, frame(contribution(0, sequence=3))) == {}
    assert blocks(switch.send(CLOCK_PORT, TICK)) == {
        SPINE0: [bytes(contribution(0, sequence=sequence)) for sequence in (0, 2)]
    }
    assert switch.send(CLOCK_PORT, TICK) == {}
    assert blocks(switch.send(H2, frame(contribution(2)))) == {SPINE0: [bytes(contribution(2))]}
    assert set(switch.send(SPINE0, result())) == {H0, H2}
    assert set(switch.send(SPINE0, result(sequence=3))) == {H0}  # while it was still summing
    switch.wait(TIMEOUT)
    assert switch.send(CLOCK_PORT, TICK) == {}


@scenario()
def collision_and_restoration(switch):
    assert switch.send(H0, frame(contribution(0))) == {}
    stamped = contribution(1, sequence=SLOTS, kind=Kind.BYPASS, switch_id=1, ports=1 << H1)
    collided = switch.send(H1, frame(contribution(1, sequence=SLOTS)))
    assert blocks(collided) == {SPINE0: [bytes(stamped)]}
    assert blocks(switch.send(SPINE1, frame(stamped, to="h0"))) == {H0: [bytes(stamped)]}

    listed = {"sequence": SLOTS, "ports": 1 << H1 | 1 << SPINE1}
    restored = switch.send(SPINE0, result(to="leaf0", kind=Kind.RESTORATION, **listed))
    assert blocks(restored) == {port: [result(SLOTS)[42:]] for port in (SPINE1, H1)}
    passing = result(to="spine1", kind=Kind.RESTORATION, **listed)
    assert blocks(switch.send(H0, passing)) == {SPINE1: [passing[42:]]}


@scenario()
def expiry(switch):
    assert switch.send(H0, frame(contribution(0))) == {}
    switch.wait(LIFETIME)
    assert probe(switch) == []
    assert switch.send(H1, frame(contribution(1, sequence=SLOTS))) == {}
    assert switch.send(CLOCK_PORT, TICK) == {}  # the orphan's timer went with it
    assert switch.send(SPINE0, result()) == {}
    assert set(switch.send(SPINE0, result(sequence=SLOTS))) == {H1}


@scenario()
def probes(switch):
    assert probe(switch) == []
    switch.send(H0, frame(contribution(0, sequence=1)))
    switch.send(H2, frame(contribution(2, sequence=1)))
    switch.send(H1, frame(contribution(0, 1, 2, sequence=3)))
    switch.wait(1)
    reports = probe(switch)
    assert [
        (r.slot, r.state, r.job, r.sequence, r.leader, r.count, r.children) for r in reports
    ] == [
        (1, 1, JOB, 1, ADDRESS["h4"], 2, 1 << H0 | 1 << H2),
        (3, 2, JOB, 3, ADDRESS["h4"], 3, 1 << H1),
    ]
    assert all(1e6 < report.age < LIFETIME * 1e6 for report in reports)


@scenario()
def beacons(switch):
    assert switch.send(CLOCK_PORT, TICK) == {}
    assert switch.send(SPINE1, beacon(0)) == {}
    switch.wait(1)
    for number, heard in (1, 1 << SPINE1), (2, 0):
        outputs = switch.send(CPU_PORT, BEACON)
        (report,) = (Beacon(sent[14:]) for sent in outputs.pop(CPU_PORT))
        assert report.heard == heard
        assert 1e6 < report.silence < 3e6
        assert outputs == {port: [beacon(number)] for port in (SPINE0, SPINE1)}


@scenario()
def traffic_for_a_late_beacon(switch):
    def is_heard_by_its_traffic():
        switch.send(CLOCK_PORT, TICK)
        switch.send(CPU_PORT, BEACON)
        switch.send(SPINE1, bytes(ip("h4", "h0") / ICMP()))
        (report,) = switch.send(CPU_PORT, BEACON)[CPU_PORT]
        return Beacon(report[14:]).heard == 1 << SPINE1

    for number, follows_the_last in (7, False), (8, True), (10, False), (11, True):
        switch.send(SPINE1, beacon(number))
        assert is_heard_by_its_traffic() == follows_the_last


@scenario()
def surveys(switch):
    def survey(**fields):
        return bytes(12) + ETHERTYPE_BEACON.to_bytes(2) + bytes(Beacon(**fields))

    own, other = {"surveyor": ADDRESS["leaf0"]}, {"surveyor": ADDRESS["spine1"], "left_by": 9}
    everywhere = {port: [survey(**own, left_by=port)] for port in range(PORTS)}
    assert switch.send(CPU_PORT, survey(**own)) == everywhere
    assert switch.send(H2, survey(**other)) == {CPU_PORT: [survey(**other, came_by=H2)]}


@scenario()
def the_controllers_clock(switch):
    assert switch.send(CLOCK_PORT, TICK) == switch.send(H0, frame(contribution(0))) == {}
    switch.wait(TIMEOUT)
    assert blocks(switch.send(CPU_PORT, TICK)) == {SPINE0: [bytes(contribution(0))]}
    (report,) = switch.send(CPU_PORT, BEACON)[CPU_PORT]
    assert Beacon(report[14:]).silence > TIMEOUT * 1e6


@scenario()
def arp(switch):
    mac, own = TOPOLOGY.mac("h1"), ADDRESS["h1"]

    def ask(port, **fields):
        """What the asker gets. The controller gets a copy, with the port in it."""
        request = bytes(Ether(src=mac, dst="ff:ff:ff:ff:ff:ff") / ARP(hwsrc=mac, **fields))
        outputs = switch.send(port, request)
        assert outputs.pop(CPU_PORT) == [port.to_bytes(6) + request[6:]]
        return outputs

    reply = ARP(op="is-at", hwsrc=ROUTER_MAC, psrc="10.9.9.9", hwdst=mac, pdst=own)
    answer = bytes(Ether(src=ROUTER_MAC, dst=mac) / reply)
    assert ask(H1, psrc=own, pdst="10.9.9.9") == {H1: [answer]}
    assert ask(H1, psrc=own, pdst=own) == ask(H1, psrc="0.0.0.0", pdst=own) == {}
    assert ask(SPINE1, psrc=own, pdst="10.9.9.9") == switch.send(H1, answer) == {}


@scenario()
def hello(switch):
    greeting = Block(kind=Kind.HELLO, masks=0, job=JOB) / Placement()
    answers = switch.send(H1, bytes(ip("h1", "h4") / UDP(sport=7001, dport=7002) / greeting))
    (answer,) = (Ether(sent) for sent in answers[H1])
    assert (answer[IP].dst, answer[UDP].sport, answer[UDP].dport) == (ADDRESS["h1"], 7002, 7001)
    placement = Placement(address=ADDRESS["leaf0"], pod=1, slots=SLOTS, rate=100_000_000)
    placement.timeout, placement.lifetime = int(TIMEOUT * 1e6), int(LIFETIME * 1e6)
    welcome = Block(kind=Kind.WELCOME, masks=0, job=JOB, switch_id=1) / placement
    assert blocks(answers) == {H1: [bytes(welcome)]}


@scenario()
def ordinary_traffic(switch):
    payloads = ICMP() / b"ping", UDP(dport=9) / b"short", UDP(dport=9) / bytes(range(200))
    for packet in (
        *(ip("h0", "h1") / p for p in payloads),
        ip("h0", "h1", frag=3, proto=17) / b"x",
    ):
        (routed,) = switch.send(H0, bytes(packet))[H1]
        assert (Ether(routed).dst, Ether(routed).ttl) == (TOPOLOGY.mac("h1"), 63)
        assert routed[34:] == bytes(packet)[34:]
    ways = set()
    for port in range(1000, 1012):
        segment = bytes(ip("h0", "h5") / TCP(sport=port))
        outputs = switch.send(H0, segment)
        assert switch.send(H0, segment) == outputs
        ways |= set(blocks(outputs))
    assert ways == {SPINE0, SPINE1}


@scenario()
def bad_packets(switch):
    whole = frame(contribution(0, 1, 2))
    for bad in (
        whole[:-1],
        whole[:60],
        whole[:24] + bytes([whole[24] ^ 1]) + whole[25:],  # the IPv4 checksum
        whole[:48] + b"\x00" + whole[49:],  # no words, but the length of one
        whole[:48] + b"\x21" + whole[49:],  # 33 words
        whole[:12] + b"\x86\xdd" + whole[14:],  # not IPv4
        TICK,
        bytes(12) + ETHERTYPE_PROBE.to_bytes(2) + bytes(Probe()),
        bytes(ip("h0", "h1", ttl=1) / ICMP()),
        bytes(ip("h0", "10.9.9.9") / ICMP()),
        frame(contribution(0), to="10.9.9.9"),
    ):
        assert switch.send(H0, bad) == {}
    assert probe(switch) == []


@scenario(slow=True)
def congestion(switch):
    def way_up(sequence, **fields):
        (port,) = switch.send(H0, frame(contribution(0, 1, 2, sequence=sequence, **fields)))
        return port

    assert way_up(0, uplink=SPINE1) == SPINE1  # as advised, though h4's default is spine0
    assert way_up(1, uplink=SPINE1, words=8) == SPINE0  # spine1 is busy
    assert way_up(2) == SPINE1  # both are, but spine1 less
    switch.send(SPINE0, frame(contribution(1, 2, 3, 4, 5, sequence=3), to="h0"))
    copies = switch.send(H0, result(sequence=3, to="leaf0"))
    assert Block(copies[SPINE0][0][42:]).uplink == SPINE1


@scenario(slow=True, threshold=0.4)
def calm_ports(switch):
    advised = {"uplink": SPINE1, "ports": 1 << SPINE1, "words": 2}
    assert set(switch.send(H0, frame(contribution(0, 1, 2, **advised)))) == {SPINE1}
    # spine1 is busy now, but the leader's link to spine0 is too.
    assert switch.send(H0, frame(contribution(0, sequence=1, **advised))) == {}
    switch.wait(TIMEOUT)
    flushed = blocks(switch.send(CLOCK_PORT, TICK))
    assert flushed == {SPINE1: [bytes(contribution(0, sequence=1, **advised))]}

    switch.send(H1, frame(contribution(1, 2, 3, 4, 5, sequence=2), to="h0"))  # h0 leads it
    (copy,) = blocks(switch.send(H0, result(sequence=2, to="leaf0")))[H1]
    assert Block(copy).ports == 1 << SPINE0

    # Once spine1 is much busier here, the leader's busy link is the lesser evil.
    told = ip("h4", "h0") / ICMP()
    told.src = f"02:00:00:{(16_000_000).to_bytes(3).hex(':')}"
    switch.send(SPINE1, bytes(told))
    assert set(switch.send(H0, frame(contribution(0, 1, 2, sequence=3, **advised)))) == {SPINE0}


@scenario()
def congestion_on_the_way_down(switch):
    def tell_backlog(units):
        packet = ip("h4", "h0") / ICMP()
        packet.src = f"02:00:00:{units.to_bytes(3).hex(':')}"
        assert set(switch.send(SPINE0, bytes(packet))) == {H0}

    tell_backlog(5_000_000)  # five seconds
    assert set(switch.send(H0, frame(contribution(0, 1, 2)))) == {SPINE1}
    tell_backlog(0)
    assert set(switch.send(H0, frame(contribution(0, 1, 2, sequence=1)))) == {SPINE0}


@scenario(trees=2, slow=True)
def static_trees(switch):
    for sequence, words in enumerate([8, 1, 1, 1]):
        block = contribution(0, 1, 2, sequence=sequence, words=words, uplink=SPINE1)
        assert set(switch.send(H0, frame(block))) == {sequence % 2}
