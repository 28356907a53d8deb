"""What version 2 of the format adds to the switch table. `scenarios` has all that is shared."""

import random

import numpy as np
from scapy.layers.inet import TCP, UDP

from tests.p4src.scenarios import (
    ADDRESS,
    H0,
    H1,
    H2,
    SLOTS,
    SPINE0,
    SPINE1,
    TIMEOUT,
    blocks,
    contribution,
    frame,
    ip,
    probe,
    scenario,
)
from wiresum._bootstrap.hello import hello_of, host_info
from wiresum._planning.placement import pack_counts
from wiresum._sizes import NO_UPLINK, WORD_BYTES
from wiresum.wire import PRIME, BlockV2, Flag, Kind, Operation
from wiresum_controller.program import CLOCK_PORT
from wiresum_softswitch.clock import FRAME as TICK

JOB = 0x0000_F000  # its four tries are all at one slot
EXPECTED = pack_counts([3, 6, 0, 3, 5])


def part(*ranks, sequence=0, words=1, job=JOB, **fields):
    """The sum of these ranks' contributions. To a switch, a check is any number below PRIME."""
    generators = [random.Random(rank + 2000 * sequence) for rank in ranks]
    total = sum(each.getrandbits(8 * WORD_BYTES * words) & _spare(words) for each in generators)
    return BlockV2(
        **{"expected": EXPECTED, **fields},
        words=words,
        count=len(ranks),
        job=job,
        sequence=sequence,
        check=sum(PRIME - 1 - each.randrange(1000) for each in generators) % PRIME,
        contributors=sum(1 << rank for rank in ranks),
        data=total.to_bytes(words * WORD_BYTES),
    )


def _spare(words):
    return int.from_bytes((b"\x0f" + b"\xff" * (WORD_BYTES - 1)) * words)


def result(sequence=0, to="leaf1", **fields):
    return frame(part(*range(6), sequence=sequence, **{"kind": Kind.RESULT, **fields}), to)


@scenario()
def v2_sums_beside_version_1(switch):
    for port, rank in (H0, 0), (H0, 0), (H1, 1):  # the second is a duplicate
        assert switch.send(port, frame(part(rank, words=32))) == {}
    assert switch.send(H0, frame(contribution(0, sequence=1))) == {}
    flushed = switch.send(H2, frame(part(2, words=32)))
    assert blocks(flushed) == {SPINE0: [bytes(part(0, 1, 2, words=32))]}
    assert blocks(switch.send(SPINE0, result())) == {port: [result()[42:]] for port in (H0, H1, H2)}

    advised = {"sequence": 2, "uplink": SPINE1, "way": 1 << SPINE1}
    assert switch.send(H1, frame(part(1, **advised))) == {}
    switch.wait(TIMEOUT)
    assert blocks(switch.send(CLOCK_PORT, TICK)) == {
        SPINE0: [bytes(contribution(0, sequence=1))],
        SPINE1: [bytes(part(1, **advised))],
    }


@scenario()
def v2_stragglers_from_one_port(switch):
    for ranks in [3], [4, 5], [4, 5], [1]:
        assert switch.send(SPINE0, frame(part(*ranks), to="h0")) == {}
    assert blocks(switch.send(H2, frame(part(2), to="h0"))) == {H0: [bytes(part(1, 2, 3, 4, 5))]}


@scenario()
def v2_maxima(switch):
    for sequence, (operation, lane, words) in enumerate(
        [(Operation.MAX_8, ">u1", 4), (Operation.MAX_16, ">u2", 1)]
    ):
        # Values near each other and near the top bit, where a comparison would borrow.
        chance = np.random.default_rng(sequence)
        lanes = chance.choice([0, 1, 127, 128, 129, 255], (3, words * WORD_BYTES))
        lanes = lanes.astype(np.uint8).view(lane)

        def maximum(*ranks, sequence=sequence, operation=operation, lanes=lanes, words=words):
            block = part(*ranks, sequence=sequence, words=words, operation=operation)
            block.data = lanes[list(ranks)].max(axis=0).astype(lanes.dtype).tobytes()
            block.check = block.residue(JOB, ranks)
            return block

        assert switch.send(H0, frame(maximum(0))) == switch.send(H1, frame(maximum(1))) == {}
        assert blocks(switch.send(H2, frame(maximum(2)))) == {SPINE0: [bytes(maximum(0, 1, 2))]}
    assert switch.send(H0, frame(part(0, 1, 2, sequence=2, words=5, operation=1))) == {}


@scenario()
def v2_collisions(switch):
    """A job whose tries are one slot apart finds three more slots, and then collides."""
    assert switch.send(H0, frame(part(0))) == {}
    spread = {"job": 0x0001_0000}
    for number in 1, 2, 3:
        assert switch.send(H0, frame(part(0, sequence=number * SLOTS, **spread))) == {}
    assert [report.sequence for report in probe(switch)] == [0, 4, 8, 12]
    stamped = part(1, sequence=16, kind=Kind.BYPASS, way=1 << 16 | H1, **spread)
    collided = switch.send(H1, frame(part(1, sequence=16, **spread)))
    assert blocks(collided) == {SPINE0: [bytes(stamped)]}

    # A block is still found in a later slot when its first has come free.
    assert set(switch.send(SPINE0, result())) == {H0}
    flushed = switch.send(H1, frame(part(1, 2, sequence=8, **spread)))
    assert blocks(flushed) == {SPINE0: [bytes(part(0, 1, 2, sequence=8, **spread))]}

    listed = {"kind": Kind.RESTORATION, "ports": 1 << H1, "uplink": SPINE1}
    (restored,) = blocks(switch.send(SPINE1, result(16, "leaf0", **listed, **spread)))[H1]
    assert restored == result(16, **spread)[42:]


@scenario()
def v2_no_wait_for_a_bypass(switch):
    def bypass(sequence):
        return frame(part(3, 4, 5, sequence=sequence, kind=Kind.BYPASS, way=7 << 16), to="h0")

    assert set(switch.send(SPINE0, bypass(0))) == {H0}
    assert blocks(switch.send(H1, frame(part(1, 2), to="h0"))) == {H0: [bytes(part(1, 2))]}

    for sequence in 1, 2:
        assert switch.send(H1, frame(part(1, 2, sequence=sequence), to="h0")) == {}
    assert blocks(switch.send(SPINE0, bypass(2))) == {H0: [bypass(2)[42:]]}
    assert blocks(switch.send(CLOCK_PORT, TICK)) == {H0: [bytes(part(1, 2, sequence=2))]}


@scenario()
def v2_repairs(switch):
    assert switch.send(H0, frame(part(0))) == {}
    for sequence, flags in (0, 0), (1, Flag.UNTRACED):
        routed = switch.send(H1, frame(part(1, sequence=sequence, kind=Kind.REPAIR)))
        assert blocks(routed) == {
            SPINE0: [bytes(part(1, sequence=sequence, kind=Kind.REPAIR, flags=flags))]
        }
    assert set(switch.send(SPINE0, result())) == {H0, H1}


@scenario(learner=5)
def v2_learnt_counts(switch):
    def counts_sent_on(sequence, ranks, flags=0):
        outputs = [switch.send(H0 + r, frame(part(r, sequence=sequence))) for r in ranks]
        switch.send(SPINE0, result(sequence, flags=flags))
        return [BlockV2(each[SPINE0][0][42:]).count for each in outputs if each]

    assert counts_sent_on(0, [0, 1]) == [1, 1]
    assert counts_sent_on(1, [0, 1]) == [2]
    assert counts_sent_on(2, [0], Flag.REPAIRED) == []  # a loss teaches nothing
    assert counts_sent_on(3, [0, 1, 2]) == [2, 1]
    assert counts_sent_on(4, [0, 1, 2]) == [3]
    assert counts_sent_on(5, [0]) == []
    assert counts_sent_on(6, [0]) == [1]


@scenario(trees=2)
def v2_a_jobs_own_trees(switch):
    for sequence in range(2):
        block = part(0, 1, 2, sequence=sequence, uplink=3)
        assert set(switch.send(H0, frame(block))) == {(sequence + 3) % 2}


@scenario(delay=3000)
def v2_hello(switch):
    answers = switch.send(H1, bytes(ip("h1", "h4") / UDP(sport=7001, dport=7002) / hello_of(9)))
    (welcome,) = blocks(answers)[H1]
    assert (BlockV2(welcome).kind, BlockV2(welcome).contributors) == (Kind.WELCOME, 9)
    info = host_info("", [welcome], 0, 0, False)
    assert (info.leaf, info.rate, info.flush_timeout) == (ADDRESS["leaf0"], 10**8, TIMEOUT)
    assert (info.delay, info.hops, info.queue, info.tree) == (3e-6, 4, 580_992, NO_UPLINK)


def uplinks_of(switch, frames):
    return [next(iter(switch.send(H0, each))) for each in frames]


def whole(sequence, job=JOB, source="h0"):
    """A block that needs no slot for long, since all of this leaf are in it."""
    return frame(part(0, 1, 2, sequence=sequence, job=job), source=source)


def segment(port=7000):
    return bytes(ip("h0", "h4") / TCP(sport=port, dport=7000))


@scenario(baseline={"spread": "ecmp"})
def v2_ecmp(switch):
    ways = []
    for job in range(JOB, JOB + 4):
        (way,) = set(uplinks_of(switch, [whole(0, job), whole(1, job, source="h2")]))
        ways.append(way)
        for sequence in 0, 1:
            switch.send(way, result(sequence, job=job))
    assert set(ways) == {SPINE0, SPINE1}
    assert len(set(uplinks_of(switch, [segment()] * 4))) == 1


@scenario(baseline={"spread": "spray"})
def v2_spray(switch):
    ways = uplinks_of(switch, map(whole, range(4)))
    assert set(ways) == set(uplinks_of(switch, [segment()] * 4)) == {SPINE0, SPINE1}
    # A straggler follows its block.
    late = (frame(part(3, sequence=sequence)) for sequence in range(4))
    assert uplinks_of(switch, late) == ways


@scenario(threshold=0.7, baseline={"spread": "flowlet"})
def v2_flowlets(switch):
    ways = set()
    for _ in range(3):
        (way,) = set(uplinks_of(switch, [segment()] * 3))
        ways.add(way)
        switch.wait(1)
    assert ways == {SPINE0, SPINE1}


@scenario(baseline={"allocation": "switchml", "shares": 2})
def v2_shares(switch):
    """Each job has two of the four slots, and no more even while the others are free."""
    second = {"job": 0x0101_0000}
    for sequence in 0, 1:
        assert switch.send(H0, frame(part(0, sequence=sequence, **second))) == {}
    assert [report.slot for report in probe(switch)] == [2, 3]
    (collided,) = blocks(switch.send(H0, frame(part(0, sequence=2, **second))))[SPINE0]
    assert BlockV2(collided).kind == Kind.BYPASS
    assert switch.send(H0, frame(part(0, sequence=2))) == {}
    assert [report.slot for report in probe(switch)] == [0, 2, 3]
