"""The protocol's state machine against the real switch code: the sum may be late, never wrong."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.collectives import Trial
from tests.lossy_network import HEADER_BYTES, MILLISECOND, Faults, LossyNetwork, blocks_of
from tests.tensors import FLOATS, INTEGERS, assert_sum, random_tensor
from tests.wide import batches
from wiresum._engine import Status
from wiresum.wire import BlockV2, Kind, Operation

SHAPES = [
    "star:hosts=2",
    "star:hosts=5",
    "leaf-spine",
    "leaf-spine:leaves=3,spines=3,hosts=1",
    "fat-tree:k=2",
    "fat-tree:k=4",
    "topologies/uneven.toml",
    "topologies/dumbbell.toml",
]
UNTIERED = ["ring", "mesh:hosts=2", "torus", "dragonfly", "random-regular"]
LARGE = "leaf-spine:leaves=5,spines=2,hosts=14"
IN_SWITCHES = ["allreduce", "reduce", "broadcast", "reduce_scatter", "allgather"]
KIND = HEADER_BYTES + 4
chances = st.sampled_from([0, 0, 0.01, 0.05, 0.15])


def assert_the_bits_of_a_quiet_star(network, calls, seed):
    size = len(network.cores)
    quiet = LossyNetwork(f"star:hosts={size}")
    for dtype, count in calls:
        inputs = [random_tensor(dtype, count, [seed, rank]) for rank in range(size)]
        result = network.allreduce(inputs)
        assert_sum(result, inputs)
        assert result.tobytes() == quiet.allreduce(inputs).tobytes()


@batches(4)
@settings(max_examples=32, derandomize=True, phases=[Phase.generate])
@given(
    shape=st.sampled_from(SHAPES + UNTIERED[:1] + UNTIERED[-1:]),
    faults=st.builds(Faults, chances, chances, chances, chances),
    slots=st.sampled_from([1, 1, 3, 1024]),
    trees=st.sampled_from([0, 0, 1, 2]),
    mtu=st.sampled_from([1280, 1500, 9000]),
    calls=st.lists(
        st.tuples(st.sampled_from(FLOATS + INTEGERS), st.integers(1, 20_000)),
        min_size=1,
        max_size=3,
    ),
    seed=st.integers(0, 2**32),
)
def test_any_faults_give_the_bits_of_a_quiet_star(
    batch, shape, faults, slots, trees, mtu, calls, seed
):
    network = LossyNetwork(shape, faults=faults, seed=seed, mtu=mtu, slots=slots, trees=trees)
    assert_the_bits_of_a_quiet_star(network, calls, seed)


def test_round_trips_do_not_feed_on_themselves_when_whole_windows_wait_for_repairs():
    faults = Faults(0.05, 0, 0, 0.15)
    network = LossyNetwork("star:hosts=2", faults=faults, seed=0, mtu=1280, slots=1, trees=0)
    assert_the_bits_of_a_quiet_star(network, [("int64", 19649)], 0)


@batches(2)
@settings(max_examples=51, derandomize=True, phases=[Phase.generate])
@given(
    shape=st.sampled_from(["star:hosts=3", "leaf-spine:leaves=3,spines=2,hosts=1"]),
    placement=st.sampled_from([[0, 1], [0, 1, 2], [2, 0, 1, 1, 0, 2, 2]]),
    faults=st.builds(Faults, chances, chances, chances, chances),
    slots=st.sampled_from([1, 3, 1024]),
    calls=st.lists(
        st.tuples(st.sampled_from(IN_SWITCHES), st.integers(1, 6000), st.integers(0, 1)),
        min_size=2,
        max_size=4,
    ),
    seed=st.integers(0, 2**32),
)
def test_the_other_collectives_bear_any_faults(batch, shape, placement, faults, slots, calls, seed):
    network = LossyNetwork(
        shape, faults=faults, seed=seed, mtu=1500, slots=slots, placement=placement
    )
    for collective, count, root in calls:
        trial = Trial(collective, len(placement), count, root=root, seed=seed)
        network.run(trial)
        trial.check()


@pytest.mark.parametrize(
    ("collective", "up", "down"),
    [("reduce", 1, 0), ("broadcast", 0, 1), ("reduce_scatter", 7, 1), ("allgather", 1, 7)],
)
def test_only_what_a_host_gives_or_gets_crosses_its_link(collective, up, down):
    network = LossyNetwork()
    trial = Trial(collective, 8, 100_000, "float32", root=3)
    network.run(trial)
    trial.check("network-anywhere")
    crossed = network.bytes_over["h0", "leaf0"], network.bytes_over["leaf0", "h0"]
    assert [size / 400_000 for size in crossed] == pytest.approx([up, down], abs=0.13)
    assert network.total("repairs") == network.counted("timeout_flushes") == 0
    assert network.counted("results") == network.counted("allocations")


def test_a_rank_with_nothing_to_do_outwaits_a_long_call():
    network = LossyNetwork("star:hosts=3", timeout=0.2)
    trial = Trial("alltoallv", 3, 0)
    trial.counts[1, 2] = 8_000_000
    trial.originals[1] = trial.inputs[1] = random_tensor("int32", 8_000_000, 0)
    trial.outputs[2] = 0 * trial.inputs[1]
    network.frame_delay = 20 * MILLISECOND
    network.run(trial, "pairwise", Trial("allreduce", 3, 1))
    trial.check()
    assert network.now > 600 * MILLISECOND


@pytest.mark.parametrize("shape", SHAPES)
def test_a_quiet_network_carries_each_tensor_once(shape):
    network = LossyNetwork(shape)
    inputs = blocks_of(network, 240)
    assert_sum(network.allreduce(inputs), inputs)
    for name in ("requests", "queries", "repairs", "collisions", "discarded"):
        assert network.total(name) == 0
    assert network.counted("timeout_flushes") == 0
    assert network.counted("results") == network.counted("allocations")
    assert max(network.bytes_over.values()) < 1.02 * inputs[0].nbytes


def test_one_slot_gets_by_on_restoration_alone():
    network = LossyNetwork(slots=1)
    inputs = blocks_of(network, 12)
    assert_sum(network.allreduce(inputs), inputs)
    assert network.total("restorations") > 0
    assert network.counted("restorations") == network.total("restorations")
    assert network.total("repairs") == 0


@pytest.mark.parametrize("shape", UNTIERED)
def test_switches_learn_whom_to_expect_on_any_graph(shape):
    network = LossyNetwork(shape)
    network.allreduce(blocks_of(network, 1))
    network.bytes_over.clear()
    before = [network.counted(name) for name in ("timeout_flushes", "stragglers")]
    inputs = blocks_of(network, 120)
    assert_sum(network.allreduce(inputs), inputs)
    assert [network.counted(name) for name in ("timeout_flushes", "stragglers")] == before
    assert max(network.bytes_over.values()) < 1.02 * inputs[0].nbytes


@pytest.mark.parametrize("faults", [Faults(loss=0.01), Faults(0.01, 0.05, 0.05, 0.01)])
def test_more_than_64_hosts_bear_any_faults(faults):
    network = LossyNetwork(LARGE, faults=faults, mtu=1500, slots=3)
    inputs = blocks_of(network, 8)
    assert_sum(network.allreduce(inputs), inputs)


def drop_once(network, senders, sequence):
    """The first contribution that each sends to that block."""
    left = set(senders)

    def tamper(sender, _, frame):
        if frame[KIND] != Kind.CONTRIBUTION or BlockV2(frame[HEADER_BYTES:]).sequence != sequence:
            return frame
        is_first = sender in left
        left.discard(sender)
        return None if is_first else frame

    network.tamper = tamper


@pytest.mark.parametrize(
    ("senders", "repairs"),
    [(["h14"], 1), (["h15", "h69"], 2), (["leaf3", "h20"], 15), (["h15", "h16", "h17"], 69)],
)
def test_a_large_job_asks_only_those_that_its_marks_show_missing(senders, repairs):
    """Block 5 is the fourth of the tensor's, and a host of leaf0 leads it."""
    network = LossyNetwork(LARGE)
    drop_once(network, senders, sequence=5)
    inputs = blocks_of(network, 6)
    assert_sum(network.allreduce(inputs), inputs)
    assert network.total("repairs") == repairs


def test_in_a_large_job_one_host_twice_does_not_pass_for_two_once():
    """The count and the marks are made to look right, so only the tags can tell."""
    network, held = LossyNetwork(LARGE), {}

    def swap(sender, _, frame):
        block = BlockV2(frame[HEADER_BYTES:])
        if sender not in ("h20", "h21") or (block.kind, block.sequence) != (Kind.CONTRIBUTION, 5):
            return frame
        other = BlockV2(held.setdefault("first", frame)[HEADER_BYTES:])
        block.data, block.check = other.data, other.check
        return frame[:HEADER_BYTES] + bytes(block)

    network.tamper = swap
    inputs = blocks_of(network, 6)
    assert_sum(network.allreduce(inputs), inputs)
    assert network.total("repairs") == 69


def test_a_damaged_exponent_changes_no_bit():
    network, damaged = LossyNetwork("star:hosts=3"), []

    def raise_an_exponent(sender, _, frame):
        block = BlockV2(frame[HEADER_BYTES:])
        if (sender, block.kind, block.sequence) != ("h1", Kind.CONTRIBUTION, 1):
            return frame
        damaged.append(block.operation)
        return frame[: HEADER_BYTES + 41] + b"\xf0" + frame[HEADER_BYTES + 42 :]

    network.tamper = raise_an_exponent
    assert_the_bits_of_a_quiet_star(network, [("float32", 5000)], 0)
    assert damaged == [Operation.MAX_8]


def test_a_call_opens_without_tcp():
    network = LossyNetwork()
    network.frame_delay = 500 * MILLISECOND
    inputs = blocks_of(network, 300)
    assert_sum(network.allreduce(inputs), inputs)
    assert network.now < 1300 * MILLISECOND  # the closing round's two frames, and the blocks


@pytest.mark.parametrize("placement", [None, [0, 0, 1, 1, 2, 2]])
@pytest.mark.parametrize("odd_one", [0, 2])
@pytest.mark.parametrize(("count", "algorithm"), [(30_000, "network"), (20_000, "ring")])
def test_ranks_that_disagree_change_no_buffer_and_go_on(placement, odd_one, count, algorithm):
    network = LossyNetwork("star:hosts=3", placement=placement, faults=Faults(0, 0.2, 0.2))
    inputs = [random_tensor("int32", 20_000, rank) for rank in range(len(network.cores))]
    given = [x.copy() for x in inputs]
    given[odd_one] = random_tensor("int32", count, 9)
    kept = [x.copy() for x in given]
    for rank, x in enumerate(given):
        network.start_allreduce(rank, x, algorithm if rank == odd_one else "network")
    network.run_until(lambda: all(network.outcomes))
    assert {own.pop()[1].status for own in network.outcomes} == {Status.MISMATCH}
    assert [x.tobytes() for x in given] == [x.tobytes() for x in kept]
    assert_sum(network.allreduce(inputs), inputs)


@pytest.mark.parametrize("odd_one", [0, 5, 32, 40, 64])
@pytest.mark.parametrize(("usual", "odd"), [("fast", "direct"), ("direct", "fast")])
def test_delegates_bring_every_rank_the_same_disagreement(odd_one, usual, odd):
    """In a "fast" all-to-all the ranks check each other, and else they leave it to rank 0."""
    network = LossyNetwork("star:hosts=5", placement=[rank // 13 for rank in range(65)])
    for rank in range(65):
        x, out = np.zeros((2, 65), np.int32)
        network.start(rank, "alltoall", 1, x, out, odd if rank == odd_one else usual)
    network.run_until(lambda: all(network.outcomes))
    (told,) = {(outcome.status, *outcome.notes) for ((_, outcome),) in network.outcomes}
    assert told[0] is Status.MISMATCH
    assert [note.endswith(odd) for note in told[1:]] == [rank == odd_one for rank in range(65)]


def test_rank_0_hears_only_from_its_group_and_the_delegates():
    network = LossyNetwork("star:hosts=5", placement=[rank // 20 for rank in range(100)])
    network.run(Trial("allreduce", 100, 0), "ring")
    assert {a for a, b in network.frame_bytes if b == 0} == {*range(1, 32), 32, 64, 96}
    trial = Trial("alltoallv", 100, 3)
    network.run(trial, "pairwise")
    trial.check()


@pytest.mark.parametrize("late", [0, 1, 7])
def test_a_rank_that_calls_late_costs_no_more_than_that(late):
    network = LossyNetwork()
    inputs = blocks_of(network, 10)
    sums = [x.copy() for x in inputs]
    for rank, x in enumerate(sums):
        network.after(
            3000 * MILLISECOND * (rank == late), network.start_allreduce, rank, x, "network"
        )
    network.run_until(lambda: all(network.outcomes))
    assert_sum(sums[late], inputs)
    assert network.now < 3030 * MILLISECOND


def test_a_loss_is_repaired_on_evidence_while_later_blocks_go_on():
    quiet, lossy = LossyNetwork(), LossyNetwork()
    struck = set(range(40, 260, 20))

    def lose_results(_, receiver, frame):
        sequence = BlockV2(frame[HEADER_BYTES:]).sequence if receiver == "h7" else None
        if sequence not in struck or frame[KIND] != Kind.RESULT:
            return frame
        return None

    lossy.tamper = lose_results
    for network in quiet, lossy:
        network.allreduce(blocks_of(network, 300))
    assert lossy.total("repairs") == len(struck)
    assert lossy.now < 1.05 * quiet.now


def test_a_partial_sum_that_claims_to_be_a_result_is_refused():
    network = LossyNetwork()
    senders = []

    def flip(sender, receiver, frame):
        if sender in ("h0", "h1") and frame[KIND] == Kind.CONTRIBUTION:
            senders.append(int(sender[1]))
            if len(senders) == 2:
                return frame[:KIND] + bytes([Kind.RESULT]) + frame[KIND + 1 :]
        return frame

    # The first contribution to block 2 holds the slot, so the second is copied to it as a result.
    network.tamper = lambda *hop: (
        flip(*hop) if BlockV2(hop[2][HEADER_BYTES:]).sequence == 2 else hop[2]
    )
    inputs = blocks_of(network, 8)
    assert_sum(network.allreduce(inputs), inputs)
    assert network.cores[senders[0]].stats()["discarded"] > 0


def test_swapped_words_are_noticed():
    network = LossyNetwork("star:hosts=3")
    swaps = iter(range(5))

    def swap(sender, receiver, frame):
        if len(frame) > 8000 and next(swaps, None) is not None:
            return frame[:-512] + frame[-256:] + frame[-512:-256]
        return frame

    network.tamper = swap
    inputs = blocks_of(network, 8)
    assert_sum(network.allreduce(inputs), inputs)
    assert network.total("discarded") > 0


def test_one_lost_packet_costs_few_repairs():
    network = LossyNetwork()
    drop_once(network, ["h5"], sequence=30)
    inputs = blocks_of(network, 200)
    assert_sum(network.allreduce(inputs), inputs)
    assert network.total("repairs") == 1


def test_nobody_runs_more_than_a_horizon_ahead_of_a_stalled_block():
    network = LossyNetwork("star:hosts=3")
    furthest, horizon = 0, network.jobs[0].flow.horizon
    stalled = 30  # after the call's first maxima

    def stall_one_block(sender, receiver, frame):
        nonlocal furthest
        sequence = int.from_bytes(frame[HEADER_BYTES + 12 : HEADER_BYTES + 16])
        if network.now > 1000 * MILLISECOND:
            return frame
        furthest = max(furthest, sequence)
        return None if sequence == stalled and receiver == "h2" else frame

    network.tamper = stall_one_block
    inputs = blocks_of(network, 3 * horizon)
    assert_sum(network.allreduce(inputs), inputs)
    # The others may send a horizon beyond the last block that h2 has sent, but no result comes.
    assert horizon <= furthest - stalled < 2 * horizon


def test_no_call_ends_while_a_rank_lacks_a_result():
    network = LossyNetwork("star:hosts=3")
    network.tamper = lambda _, receiver, frame: (
        None if receiver == "h2" and network.now < 500 * MILLISECOND else frame
    )
    ended_early = []
    network.after(490 * MILLISECOND, lambda: ended_early.append(any(network.outcomes)))
    inputs = blocks_of(network, 1)
    assert_sum(network.allreduce(inputs), inputs)
    assert ended_early == [False]


def test_switches_may_forget_everything():
    network = LossyNetwork()
    for turn, switch in enumerate(network.topology.switches, 1):
        network.after(turn * 20 * MILLISECOND, network.restart, switch)
    inputs = blocks_of(network, 300)
    assert_sum(network.allreduce(inputs), inputs)
    assert network.total("repairs") > 0


def test_the_sum_is_right_without_a_clock():
    network = LossyNetwork(faults=Faults(loss=0.02), slots=16)
    network.ticking = False
    inputs = blocks_of(network, 300)
    assert_sum(network.allreduce(inputs), inputs)
    assert network.counted("expirations") > 0


def test_a_small_socket_buffer_bounds_the_window():
    network = LossyNetwork(buffer=2 * 32_768)
    inputs = blocks_of(network, 100)
    assert_sum(network.allreduce(inputs), inputs)
    assert {core.stats()["window"] for core in network.cores} == {3}


def test_the_engine_speaks_the_format_that_scapy_defines():
    network = LossyNetwork(slots=2, faults=Faults(loss=0.05))
    seen = []
    network.tamper = lambda sender, _, frame: seen.append((sender, frame)) or frame
    network.allreduce(blocks_of(network, 24))
    blocks = [BlockV2(frame[HEADER_BYTES:]) for sender, frame in seen if sender[0] == "h"]
    assert not any(block.payload for block in blocks)
    for block in blocks:
        ranks = [rank for rank in range(8) if block.contributors >> rank & 1]
        assert block.check == block.residue(network.jobs[0].id, ranks)
    assert {block.operation for block in blocks} == {Operation.SUM, Operation.MAX_8}
    assert {block.kind for block in blocks} == set(Kind) - {Kind.BYPASS, Kind.HELLO, Kind.WELCOME}
    assert {block.number for block in blocks if block.kind == Kind.RESULT} <= set(range(4, 41))
    assert all(0 < block.ports < 16 for block in blocks if block.kind == Kind.RESTORATION)


def test_hosts_on_many_leaves_agree_on_exponents_and_fall_into_step():
    placement = [0, 1, 2, 3, 5, 6, 8, 12, 13, 14, 15, 16, 20, 21]
    network = LossyNetwork("leaf-spine:leaves=6,spines=4,hosts=4", placement=placement)
    inputs = blocks_of(network, 150)
    for rank, x in enumerate(inputs):
        x.reshape(-1, 64)[rank :: len(inputs)] *= 1e6  # each host alone sets some words' scale
    assert_sum(network.allreduce(inputs), inputs)
    assert network.total("queries") == network.counted("stragglers") == 0
    integers = [random_tensor("int64", 999, 0) >> 4 * rank for rank in range(len(inputs))]
    assert_sum(network.allreduce(integers), integers)


@pytest.mark.parametrize("slots", [3, 1024])
def test_batches_share_a_leader_and_change_no_bit(slots):
    faults = Faults(0.01, 0.01, 0.01, 0.01)
    network = LossyNetwork("leaf-spine", mtu=1500, offloads=True, faults=faults, slots=slots)
    leaders = {}

    def note_leader(sender, _, frame):
        if sender == "h7" and frame[KIND] == Kind.CONTRIBUTION:
            leaders[BlockV2(frame[HEADER_BYTES:]).sequence] = frame[30:34]
        return frame

    network.tamper = note_leader
    assert_the_bits_of_a_quiet_star(network, [("float32", 30_000), ("int8", 5000)], 0)
    assert [len(set(map(leaders.get, range(first, first + 9)))) for first in (0, 9, 10)] == [
        1,
        1,
        2,
    ]
