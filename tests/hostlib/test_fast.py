"""The "fast" all-to-all: its plan, the steps that follow from it, and the bytes that arrive."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wiresum
from tests.collectives import Trial
from tests.hostlib.test_collectives import succeed
from tests.lossy_network import LossyNetwork
from wiresum._engine import Action, DeferredSteps, Dtype
from wiresum._planning.algorithms import alltoall
from wiresum._planning.algorithms.shape import Shape
from wiresum._planning.layout import Layout, group_by_host

repeatable = settings(derandomize=True, deadline=None, database=None)


@st.composite
def matrices(draw, ranks, most):
    generator = np.random.default_rng(draw(st.integers(0, 1 << 32)))
    matrix = generator.integers(most, size=(ranks, ranks), endpoint=True)
    form = draw(st.sampled_from(["dense", "sparse", "zero rows", "sender", "receiver", "even"]))
    hot = np.arange(ranks) == generator.integers(ranks)
    return {
        "dense": matrix,
        "sparse": matrix * (generator.random((ranks, ranks)) < 0.2),
        "zero rows": matrix * (generator.random((ranks, 1)) < 0.5),
        "sender": matrix * hot[:, None],
        "receiver": matrix * hot,
        "even": np.full((ranks, ranks), matrix[0, 0]),
    }[form]


def between_hosts(matrix, host_of):
    members = np.equal.outer(np.unique(host_of), host_of).astype(np.int64)
    traffic = members @ matrix @ members.T
    np.fill_diagonal(traffic, 0)
    return traffic


@settings(repeatable, max_examples=400)
@given(st.data(), st.lists(st.integers(1, 4), min_size=1, max_size=12))
def test_stages_are_one_to_one_and_as_short_as_can_be(data, hosts):
    matrix = data.draw(matrices(sum(hosts), data.draw(st.sampled_from([1, 9, 10**6, 1 << 50]))))
    check_stages(matrix, hosts)


def check_stages(matrix, hosts):
    n, traffic = len(hosts), between_hosts(matrix, np.repeat(range(len(hosts)), hosts))
    stages = wiresum.plan_alltoallv(matrix, hosts).stages

    moved = np.zeros_like(traffic)
    for stage in stages:
        sources, destinations, sizes = zip(*stage, strict=True)
        assert len(set(sources)) == len(set(destinations)) == len(stage)
        assert min(sizes) > 0
        moved[sources, destinations] += sizes
    assert np.array_equal(moved, traffic)
    assert len(stages) <= n * n - 2 * n + 2
    lengths = sum(max(size for _, _, size in stage) for stage in stages)
    assert lengths == max(*traffic.sum(axis=0), *traffic.sum(axis=1))


def test_more_hosts_than_a_word_has_bits():
    matrix = np.random.default_rng(0).integers(1000, size=(130, 130))
    check_stages(matrix, [1] * 130)


def test_any_form_of_matrix_gives_the_same_plain_lists():
    matrix = np.array([[9, 9, 1, 2], [9, 9, 3, 4], [0, 5, 9, 9], [0, 0, 9, 9]])
    forms = matrix.tolist(), matrix.astype("u1"), matrix.astype(float), np.asfortranarray(matrix)
    for form, ranks_per_host in zip(forms, [2, np.int8(2), (2, 2), np.array([2, 2])], strict=True):
        assert wiresum.plan_alltoallv(form, ranks_per_host).stages == [[(0, 1, 10), (1, 0, 5)]]


@pytest.mark.parametrize(
    ("matrix", "ranks_per_host", "kind", "words"),
    [
        ([[0, 1], [-1, 0]], 1, ValueError, "rank 1 sends -1 bytes to rank 0"),
        ([[0, 0.5], [1, 0]], 1, ValueError, "rank 0 sends 0.5 bytes to rank 1"),
        ([[0, 1], [1, np.nan]], 1, ValueError, "rank 1 sends nan"),
        (np.full((2, 2), 1 << 63, "u8"), 1, ValueError, "rank 0 sends 9223372036854775808"),
        (np.full((2, 2), 1 << 62), 1, ValueError, "adds up to 2\\^63"),
        ([[0, 1], [1]], 1, ValueError, "rows differ"),
        ([[0, 1]], 1, ValueError, r"shape \(1, 2\)"),
        ([["1"]], 1, TypeError, "must hold integers"),
        (np.ones((3, 3)), 2, ValueError, "list the number on each"),
        (np.ones((3, 3)), [3, 0], ValueError, "ranks_per_host=0"),
        (np.ones((3, 3)), None, TypeError, "ranks_per_host=None"),
    ],
)
def test_the_planner_says_what_is_wrong(matrix, ranks_per_host, kind, words):
    with pytest.raises(kind, match=words) as refusal:
        wiresum.plan_alltoallv(matrix, ranks_per_host)
    assert isinstance(refusal.value, wiresum.Error)


placements = st.lists(st.integers(0, 3), min_size=1, max_size=9)


@settings(repeatable, max_examples=60)
@given(st.data(), placements, st.sampled_from(["uint8", "float32", "complex128"]))
def test_every_byte_arrives_once_and_in_place(data, placement, dtype):
    size, width = len(placement), np.dtype(dtype).itemsize
    counts = data.draw(matrices(size, data.draw(st.sampled_from([40_000, 400_000])) // width))
    trial = Trial("alltoallv", size, 0, dtype, counts=counts)
    network = LossyNetwork("star:hosts=4", placement=placement)
    network.run(trial, "fast")
    trial.check()

    carried = np.array([[network.frame_bytes[a, b] for b in range(size)] for a in range(size)])
    digest = 16 + len(f"alltoallv with {dtype}, algorithm=fast") + 16 * size
    assert np.array_equal(
        between_hosts(carried - digest, placement), between_hosts(counts * width, placement)
    )


@settings(repeatable, max_examples=60)
@given(st.data(), placements)
def test_rails_share_the_load_and_no_chunk_floods_a_host(data, placement):
    size, layout = len(placement), Layout(group_by_host(placement))
    counts = data.draw(matrices(size, 1 << 21))
    deferred_plan = alltoall.fast(Shape("alltoallv", 0, layout, 0, Dtype.uint8)).deferred_plan
    counts *= counts > deferred_plan.longest_short

    by_pair, by_chunk, by_receiver = defaultdict(Counter), Counter(), Counter()
    for rank in range(size):
        for action, peer, source, _, chunk in DeferredSteps(deferred_plan, rank, counts).tolist():
            near, far = layout.host_of(rank), layout.host_of(peer)
            if action is Action.SEND and near != far:
                by_receiver[chunk, peer] += source[2]
                by_pair[near, far][near.index(rank)] += source[2]
                by_chunk[chunk, "from", near] += source[2]
                by_chunk[chunk, "to", far] += source[2]
    for (near, far), loads in by_pair.items():
        assert len(loads) == min(len(near), len(far))
        assert max(loads.values()) - min(loads.values()) <= 1

    traffic, load = between_hosts(counts, placement), deferred_plan.sections * deferred_plan.stride
    bound = max(*traffic.sum(axis=0), *traffic.sum(axis=1))
    assert max(by_chunk.values(), default=0) <= layout.rails * load
    assert max(by_receiver.values(), default=0) <= load + deferred_plan.sections * len(layout.hosts)
    assert len({chunk for chunk, _, _ in by_chunk}) == -(-bound // (layout.rails * load))


def test_even_traffic_needs_no_detour_inside_a_host():
    trial, placement = Trial("alltoall", 6, 100_001), [0, 0, 1, 1, 2, 2]
    network = LossyNetwork("star:hosts=3", placement=placement)
    network.run(trial, "fast")
    trial.check()
    assert len(network.frame_bytes) == 30 and len(set(network.frame_bytes.values())) == 1


@pytest.mark.wide
def test_a_count_above_two_to_the_31(on_ranks):
    count = (1 << 31) + 12_345
    marks = np.random.default_rng(0).integers(count, size=200)
    x, out = np.zeros(count + 1, np.uint8), np.zeros(count, np.uint8)
    x[1:][marks] = x[-1] = 7

    def work(comm):
        sent = [0, 0, 1, count] if comm.rank == 0 else [0] * 4
        received = [[0, 0, 1, count][comm.rank], 0, 0, 0]
        room = out if comm.rank == 3 else np.empty(1, np.uint8)
        comm.alltoallv(room, x, sent, received, "fast")
        return comm.stats()["bytes_sent"]

    sent = succeed(on_ranks(4, work, hosts="aabb", timeout=60))
    assert np.count_nonzero(out) == len({*marks, count - 1})
    assert (out[marks] == 7).all() and out[-1] == 7
    assert sent[:2] == pytest.approx([count / 2] * 2, rel=0.01)


@pytest.mark.parametrize("algorithm", ["auto", "direct", "pairwise", "fast"])
@pytest.mark.parametrize("count", [2, 50_000])
def test_wrong_counts_name_the_pair_on_every_rank(on_ranks, algorithm, count):
    n, more = f"{count:,}", f"{count + 1:,}"
    flaws = [
        (0, 1, -1, "rank 0 sends -1 elements to rank 1, but a count cannot be negative"),
        (2, 3, -5, "rank 2 expects -5 elements from rank 0, but a count cannot be negative"),
        (1, 2, count + 1, f"rank 1 sends {more} elements to rank 2, which would end at"),
        (1, 5, 1 << 70, f"rank 1 expects {1 << 70:,} elements from rank 2, which would end at"),
        (2, 4, count - 1, f"rank 1 sends {n} elements to rank 2, which expects {count - 1:,}"),
        (2, 2, 0, f"rank 2 sends 0 elements to rank 2, which expects {n}"),
    ]
    afterwards = Trial("alltoallv", 3, count)

    def work(comm):
        out, messages = np.zeros(3 * count), []
        for (rank, index, value, words), async_op in itertools.product(flaws, [False, True]):
            counts = [count] * 6
            if comm.rank == rank:
                counts[index] = value
            with pytest.raises(wiresum.MismatchError, match=words) as error:
                comm.alltoallv(
                    out, np.ones(3 * count), counts[:3], counts[3:], algorithm, async_op=async_op
                ).wait()
            messages.append(str(error.value))
        afterwards.call(comm, algorithm=algorithm)
        return tuple(messages), out.any()

    results = set(succeed(on_ranks(3, work, hosts="aab")))
    assert len(results) == 1 and not results.pop()[1]
    afterwards.check()


def test_a_lone_rank_is_told_too(on_ranks):
    (error,) = on_ranks(1, lambda comm: comm.alltoallv(np.ones(1), np.ones(1), [2], [1]))
    assert isinstance(error, wiresum.MismatchError) and isinstance(error, ValueError)
