"""What torch's own suite leaves out for a third-party backend. The ranks do the asserting."""

from datetime import timedelta

import pytest

pytest.importorskip("torch", reason="torch is not installed")

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.testing import assert_close

import wiresum
from tests.torch_backend.ranks import from_torch_2_14, on_ranks

SIZE = 3
RANKS = range(SIZE)

# torch 2.13 renamed these two.
all_gather_single = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
reduce_scatter_single = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


def data(seed, *shape):
    """Whole numbers, whose sums are exact."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(-99, 99, shape, generator=generator, device="cpu")
    return values.float().to(torch.get_default_device())


def total(*shape):
    return sum(data(rank, *shape) for rank in RANKS)


def every_op(rank):
    everyone = torch.stack([data(r, 50) for r in RANKS]).int()
    a, b, c = everyone
    expected = {"SUM": a + b + c, "PRODUCT": a * b * c, "BAND": a & b & c, "BOR": a | b | c}
    expected |= {"BXOR": a ^ b ^ c, "MIN": everyone.amin(0), "MAX": everyone.amax(0)}
    for name, result in expected.items():
        dist.all_reduce(x := everyone[rank].clone(), getattr(dist.ReduceOp, name))
        assert_close(x, result)
    dist.all_reduce(x := data(rank, 50), dist.ReduceOp.AVG)
    assert_close(x, total(50) / SIZE)
    dist.all_reduce(flags := everyone[rank] > 0)
    assert_close(flags, (everyone > 0).any(0))
    dist.all_reduce(flags := everyone[rank] > 0, dist.ReduceOp.PRODUCT)
    assert_close(flags, (everyone > 0).all(0))


def long_lists(rank):
    """The engine works in these tensors themselves. At the first length, messages span several."""
    for length in 20_000, 300_001:
        rows = [data(r, length) for r in RANKS]

        def empty(length=length):
            return [torch.empty(length) for _ in RANKS]

        dist.all_gather(outs := empty(), rows[rank])
        assert_close(outs, rows)
        outs = [row * (r == rank) for r, row in enumerate(rows)]
        dist.all_gather(outs, outs[rank])
        assert_close(outs, rows)
        dist.gather(rows[rank], outs := empty() if rank == 1 else None, dst=1)
        assert_close(outs, rows if rank == 1 else None)
        dist.scatter(out := torch.empty(length), rows if rank == 1 else None, src=1)
        assert_close(out, rows[rank])
        dist.reduce_scatter(out, [row + rank for row in rows])
        assert_close(out, SIZE * rows[rank] + sum(RANKS))
        uneven = [torch.empty(length - r) for r in RANKS]
        dist.all_to_all(uneven, [row[rank:] + rank for row in rows])
        assert_close(uneven, [rows[rank][r:] + r for r in RANKS])

        # A rank that gives one tensor for all rows spoils only its own result.
        dist.all_gather(outs := empty() if rank else [out] * SIZE, rows[rank])
        assert rank == 0 or all(map(torch.equal, outs, rows))


def unusual_tensors(rank):
    dist.all_reduce(transposed := data(rank, 5, 7).t())
    assert_close(transposed, total(5, 7).t())
    dist.all_gather(parameters := [torch.nn.Parameter(torch.zeros(())) for _ in RANKS], data(rank))
    assert_close(parameters, [data(r) for r in RANKS])
    with torch.inference_mode():
        outs = [torch.empty(4) for _ in RANKS]
        dist.all_gather(outs, data(rank, 1).expand(4), async_op=True).get_future().wait()
    assert_close(outs, [data(r, 1).expand(4) for r in RANKS])
    dist.broadcast(narrow := data(rank, 9).to(torch.float8_e4m3fn), src=2)
    assert_close(narrow.float(), data(2, 9).to(torch.float8_e4m3fn).float())
    dist.all_gather(nothing := [torch.empty(0) for _ in RANKS], torch.empty(0))
    assert_close(nothing, [torch.empty(0)] * SIZE)


def tensors_stay_resizable(rank):
    dist.all_reduce(x := data(rank, 4))
    all_gather_single(out := torch.empty(4 * SIZE), x)
    reduce_scatter_single(x, out)
    assert_close(x, total(4) * SIZE)
    for storage in (x.untyped_storage(), out.untyped_storage()):
        assert storage.resize_(0).nbytes() == 0


def even_and_uneven_lists(rank):
    for lengths in ([4, 4, 4], [5, 0, 2]):
        dist.all_gather(outs := [torch.empty(n, 2) for n in lengths], data(rank, lengths[rank], 2))
        assert_close(outs, [data(r, lengths[r], 2) for r in RANKS])
        xs = data(rank, sum(lengths)).split(lengths)
        dist.reduce_scatter(out := torch.empty(lengths[rank]), list(xs))
        assert_close(out, total(sum(lengths)).split(lengths)[rank])
        assert_close(torch.cat(xs), data(rank, sum(lengths)))


def all_to_all(rank):
    dist.all_to_all_single(out := torch.empty(6, 2), data(rank, 6, 2))
    assert_close(out, torch.cat([data(r, 6, 2).chunk(SIZE)[rank] for r in RANKS]))

    rows = [[2, 2, 2], [2, 0, 5], [2, 1, 3]]  # only rank 0's are equal
    sent = [[data(SIZE * src + dst, rows[src][dst], 2) for dst in RANKS] for src in RANKS]
    expected = [sent[src][rank] for src in RANKS]
    dist.all_to_all(outs := [torch.empty_like(x) for x in expected], sent[rank])
    assert_close(outs, expected)
    out = torch.empty_like(torch.cat(expected))
    splits = ([len(x) for x in expected], rows[rank]) if rank else ()
    dist.all_to_all_single(out, torch.cat(sent[rank]), *splits)
    assert_close(out, torch.cat(expected))


def sparse_sums(rank):
    def entries(rank):
        """Rank 1 has none, and the others repeat some rows."""
        count = (7, 0, 3)[rank]
        rows = data(rank, 1, count).long() % 4
        return torch.sparse_coo_tensor(rows, data(rank, count, 2), (9, 2), check_invariants=True)

    expected = sum(entries(r).to_dense() for r in RANKS)
    dist.all_reduce(x := entries(rank))
    assert x.is_sparse and x.is_coalesced() and len(x.values()) <= 4
    assert_close(x.to_dense(), expected)
    with torch.inference_mode():
        future = dist.all_reduce(entries(rank), dist.ReduceOp.AVG, async_op=True).get_future()
    assert_close(future.wait()[0].to_dense(), expected / SIZE)
    dist.all_reduce(x := entries(1))
    assert not x.to_dense().any()
    with pytest.raises(wiresum.MismatchError, match=r"rank 2 called .* sparse .* shape \[5\]"):
        dist.all_reduce(data(rank, 5 if rank == 2 else 4).to_sparse())


def coalesced(rank):
    for lengths in ([3, 8], [3, 300_000]):
        with dist._coalescing_manager():
            for x in (xs := [data(rank, n) for n in lengths]):
                dist.all_reduce(x)
        assert_close(xs, [total(n) for n in lengths])
    with dist._coalescing_manager():
        for out in (outs := [torch.empty(n * SIZE) for n in (2, 5)]):
            all_gather_single(out, data(rank, len(out) // SIZE))
    assert_close(outs, [torch.cat([data(r, n) for r in RANKS]) for n in (2, 5)])
    with dist._coalescing_manager():
        for out in (outs := [torch.empty(n) for n in (2, 5)]):
            reduce_scatter_single(out, data(rank, len(out) * SIZE))
    assert_close(outs, [total(n * SIZE).chunk(SIZE)[rank] for n in (2, 5)])


def batched_sends(rank):
    left, right = (rank - 1) % SIZE, (rank + 1) % SIZE
    received = torch.empty(500_000)
    operations = [
        dist.P2POp(dist.isend, data(rank, 500_000), right),
        dist.P2POp(dist.irecv, received, left),
    ]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    assert_close(received, data(left, 500_000))


def objects(rank):
    dist.broadcast_object_list(shared := [{"from": rank}], src=1)
    dist.scatter_object_list(own := [None], ["x" * r for r in RANKS], src=2)
    assert (shared, own) == ([{"from": 1}], ["x" * rank])
    if rank == 0:
        dist.send_object_list([range(7)], dst=1)
    if rank == 1:
        dist.recv_object_list(received := [None], src=0)
        assert received == [range(7)]


def futures(rank):
    # No send answers this until the collective's future is complete, so it must not queue behind.
    message = dist.irecv(torch.empty(3), (rank - 1) % SIZE).get_future()
    work = dist.all_reduce(data(rank, 9), async_op=True)
    doubled = work.get_future().then(lambda future: future.value()[0] * 2)
    assert_close(doubled.wait(), total(9) * 2)
    assert work.is_completed()
    assert_close(work.result(), [total(9)])
    dist.send(data(rank, 3), (rank + 1) % SIZE)
    assert_close(message.wait(), [data((rank - 1) % SIZE, 3)])


def a_barrier_ends_earlier_calls(rank):
    dist.all_gather(outs := [torch.empty(4) for _ in RANKS], data(rank, 4), async_op=True)
    dist.barrier()
    assert_close(outs, [data(r, 4) for r in RANKS])


def a_wait_that_times_out_leaves_the_call_running(rank):
    if rank == 0:
        work = dist.all_reduce(x := data(rank, 9), async_op=True)
        with pytest.raises(wiresum.TimeoutError, match="still under way"):
            work.wait(timedelta(milliseconds=10))
        assert not work.is_completed()
        dist.send(torch.ones(1), 1)
        work.wait()
    else:
        if rank == 1:
            dist.recv(torch.empty(1), 0)
        dist.all_reduce(x := data(rank, 9))
    assert_close(x, total(9))


def meshes_and_functional_collectives(rank):
    device = torch.get_default_device().type
    mesh = init_device_mesh(device, (SIZE, 1), mesh_dim_names=("rows", "columns"))["rows"]
    assert dist.get_backend(mesh.get_group()) == "wiresum"
    partial = DTensor.from_local(data(rank, 6, 3), mesh, [Partial()])
    sharded = partial.redistribute(placements=[Shard(0)])
    assert_close(sharded.to_local(), total(6, 3).chunk(SIZE)[rank])
    assert_close(sharded.redistribute(placements=[Shard(1)]).full_tensor(), total(6, 3))
    assert_close(partial.redistribute(placements=[Replicate()]).to_local(), total(6, 3))
    swapped = functional.all_to_all_single(data(rank, SIZE), None, None, mesh)
    assert_close(swapped.wait(), torch.stack([data(r, SIZE)[rank] for r in RANKS]))
    assert_close(functional.broadcast(data(rank, 4), 1, mesh).wait(), data(1, 4))


def mismatches(rank):
    x = data(rank, 5 if rank == 1 else 4)
    with pytest.raises(wiresum.MismatchError, match="rank 1 called allreduce with 5"):
        dist.all_reduce(x)
    work = dist.broadcast(torch.zeros(4), src=rank % 2, async_op=True)
    with pytest.raises(RuntimeError, match="MismatchError"):
        work.get_future().wait()
    assert isinstance(work.exception(), wiresum.MismatchError)
    with pytest.raises(wiresum.MismatchError, match="barrier"):
        dist.barrier() if rank == 2 else dist.all_gather([torch.empty(1) for _ in RANKS], x[:1])
    dist.all_reduce(x := data(rank, 4))
    assert_close(x, total(4))


def refusals(rank):
    x, meta = torch.ones(4), torch.ones(4, device="meta")
    refused = {
        "on the CPU or a CUDA GPU, and this one is on meta": lambda: dist.all_reduce(meta),
        "this one is on meta": lambda: dist.all_gather([meta] * SIZE, x),
        "is on meta": lambda: dist.isend(meta, (rank + 1) % SIZE),
        "dense tensors, and this one is torch.sparse_coo": lambda: dist.reduce(x.to_sparse(), 0),
        "SUM or AVG of numbers, not op=max": lambda: dist.all_reduce(
            x.to_sparse(), dist.ReduceOp.MAX
        ),
        "no ReduceOp.PREMUL_SUM": lambda: dist.all_reduce(x, dist._make_nccl_premul_sum(2.0)),
        "2 tensors, but the group has 3 ranks": lambda: dist.all_gather([x, x], x),
        "has 2 elements, but this rank's own tensor has 4": lambda: dist.gather(
            x, [x, x[:2], x], dst=rank
        ),
        "cannot split 4 rows equally among 3": lambda: dist.all_to_all_single(x, x),
        "negative bit": lambda: dist.all_reduce(torch.complex(x, x).conj().imag),
        "exactly one tensor": lambda: dist.group.WORLD.allreduce([x, x]),
    }
    for words, call in refused.items():
        with pytest.raises(wiresum.Error, match=words):
            call()
    with pytest.raises(wiresum.MismatchError, match="rank 1 sends -1 elements to rank 2"):
        dist.all_to_all_single(x[:3].clone(), x[:3], [1] * 3, [2, 2, -1] if rank == 1 else [1] * 3)
    dist.all_reduce(x)
    assert_close(x, torch.full([4], float(SIZE)))


def an_abort_fails_the_calls_under_way(rank):
    if rank == 0:
        dist.recv(torch.empty(1), 1)
        future = dist.irecv(torch.empty(1), 1).get_future()
        dist.distributed_c10d._abort_process_group()
        with pytest.raises(RuntimeError, match="PeerLostError"):
            future.wait()
    else:
        if rank == 1:
            dist.send(torch.ones(1), 0)
        with pytest.raises(wiresum.PeerLostError, match="rank 0"):
            dist.barrier()


@pytest.mark.parametrize(
    "check",
    [
        every_op,
        long_lists,
        unusual_tensors,
        tensors_stay_resizable,
        even_and_uneven_lists,
        all_to_all,
        sparse_sums,
        coalesced,
        batched_sends,
        objects,
        futures,
        a_barrier_ends_earlier_calls,
        a_wait_that_times_out_leaves_the_call_running,
        meshes_and_functional_collectives,
        mismatches,
        refusals,
        an_abort_fails_the_calls_under_way,
    ],
)
def test(check):
    on_ranks(SIZE, check)


def beside_another_backend(rank):
    group = dist.group.WORLD
    assert group._get_backend(torch.device("cuda")).name() == "gloo"
    for check in (
        every_op,
        unusual_tensors,
        even_and_uneven_lists,
        all_to_all,
        sparse_sums,
        coalesced,
        batched_sends,
        objects,
        a_barrier_ends_earlier_calls,
    ):
        check(rank)
    assert_close(functional.all_reduce(data(rank, 4), "sum", dist.new_group()).wait(), total(4))
    backend = group.get_backend(torch.device("cpu"))
    assert backend.name() == backend.options.backend == "wiresum"
    assert backend.stats()["bytes_shared"] > 500_000 * 4


@from_torch_2_14
@pytest.mark.parametrize("backend", ["cpu:wiresum,cuda:gloo", "cuda:gloo,cpu:wiresum"])
def test_a_group_with_a_backend_for_each_device(backend):
    """gloo stands in for NCCL, which does not start without a GPU."""
    on_ranks(SIZE, beside_another_backend, backend=backend)


def gather_into_one_tensor(rank):
    dist.gather_single(data(rank, 4), out := torch.zeros(4 * SIZE), dst=1)
    assert_close(out, torch.cat([data(r, 4) for r in RANKS]) * (rank == 1))


@from_torch_2_14
def test_gather_single():
    on_ranks(SIZE, gather_into_one_tensor)
