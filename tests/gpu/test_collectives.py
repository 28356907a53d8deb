"""Every call gives a tensor on a GPU the bits that it gives one on the CPU."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest

import wiresum
from tests.collectives import IN_PLACE, REDUCING, Trial
from tests.gpu.ranks import only_real, only_simulated
from tests.tensors import random_tensor
from tests.wide import matrix
from wiresum._device.buffers import ELEMENTS
from wiresum._planning.algorithms import ALGORITHMS
from wiresum._planning.planner import algorithms_of


def assert_same_bits(got, expected, what=""):
    assert got.shape == expected.shape, what
    assert got.tobytes() == expected.tobytes(), what


def beside_the_cpu(comm, gpu, trial, algorithm="auto", on_gpu=(True, True)):
    """`on_gpu` is for the input and for the output."""
    rank = comm.rank
    host = [trial.inputs[rank], trial.outputs[rank]]
    moved = [gpu.array(x) if moves else x.copy() for x, moves in zip(host, on_gpu, strict=True)]
    if trial.collective in IN_PLACE:
        moved[1] = moved[0]
    trial.call(comm, algorithm=algorithm)
    trial.inputs[rank], trial.outputs[rank] = moved
    trial.call(comm, algorithm=algorithm)
    for x, expected in zip(moved, host, strict=True):
        got = x if isinstance(x, np.ndarray) else gpu.read(x)
        assert_same_bits(got, expected, f"{trial.collective} by {algorithm} of {trial.dtype}")


def every_algorithm(comm, gpu, collective, hosts):
    unfit = {"network", "reducers"} | ({"shared"} if len(set(hosts)) > 1 else set())
    rows = 1 if collective in IN_PLACE else comm.size
    dtype = "float64" if collective in REDUCING else "int64"  # whose bits show the terms' order
    for count in 0, 5, 280_001 // rows:
        fresh = Trial(collective, comm.size, count, dtype)
        for turn, algorithm in enumerate(sorted(set(algorithms_of(collective)) - unfit)):
            trial = copy.deepcopy(fresh)
            trial.root = turn % 3
            beside_the_cpu(comm, gpu, trial, algorithm)


@matrix("collective, hosts", ALGORITHMS, ["aaa", "abc", "aabb"])
def test_every_algorithm_over_several_slabs(on_ranks, collective, hosts):
    on_ranks(len(hosts), every_algorithm, collective, hosts, hosts=hosts)


def every_dtype(comm, gpu):
    for name, element in ELEMENTS.items():
        trial = Trial("allreduce", comm.size, 3001, name, element.ops[0])
        on_cpu = trial.inputs[comm.rank].copy()
        x = comm.allreduce(gpu.array(on_cpu), trial.op)
        trial.inputs = trial.outputs = [gpu.read(x)] * comm.size
        trial.check()


def test_every_dtype(on_ranks):
    on_ranks(3, every_dtype)


def mixed(comm, gpu):
    for collective in "allreduce", "allgather", "alltoall":
        trial = Trial(collective, comm.size, 200_000, "float32")
        beside_the_cpu(
            comm, gpu, trial, on_gpu=[(True, False), (False, True), (False, False)][comm.rank]
        )


def test_each_buffer_of_each_rank_may_be_on_either(on_ranks):
    on_ranks(3, mixed)


VIEWS = {
    "every third": ((900_000,), lambda x, _: x[1::3]),
    "columns": ((700, 900), lambda x, _: x[3:-2, 100:801]),
    "one column": ((5000, 7), lambda x, _: x[:, 2]),
    "transposed": ((500, 701), lambda x, permute: permute(x, 1, 0)),
    "channels last": ((20, 3, 3, 40), lambda x, permute: permute(x, 0, 3, 1, 2)),
    "a box": ((40, 90, 130), lambda x, _: x[1:-1, 2::2, 5:-5]),
    "backwards": ((30, 20), lambda x, _: x[::-1, ::-2]),
}


def strided(comm, gpu, name):
    shape, view = VIEWS[name]
    whole = random_tensor("int64", np.prod(shape), comm.rank).reshape(shape)
    on_gpu = gpu.array(whole)
    comm.allreduce(view(whole, lambda x, *axes: x.transpose(axes)))
    comm.allreduce(view(on_gpu, lambda x, *axes: x.permute(*axes)))
    assert_same_bits(gpu.read(on_gpu), whole)


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in VIEWS if name != "backwards"),
        pytest.param("backwards", marks=only_simulated),
    ],
)
def test_a_strided_tensor_changes_only_where_it_lies(on_ranks, name):
    on_ranks(2, strided, name)


def overlapping(comm, gpu):
    row = 300_000
    own = slice(comm.rank * row, (comm.rank + 1) * row)
    calls = [
        lambda x: comm.allgather(x, x[own]),
        lambda x: comm.allgather(x, x[7 : row + 7]),
        lambda x: comm.reduce_scatter(x[own], x),
        lambda x: comm.reduce_scatter(x[:row], x),
        lambda x: comm.alltoall(x, x),
    ]
    for number, call in enumerate(calls):
        values = random_tensor("int64", comm.size * row, comm.rank)
        x = gpu.array(values)
        gpu.sleep(0.02)
        call(x)
        call(values)
        assert_same_bits(gpu.read(x), values, f"call {number}")


def test_the_input_may_overlap_the_output(on_ranks):
    on_ranks(2, overlapping)


def on_two_devices(comm, gpu):
    if gpu.devices < 2:
        return None
    x = gpu.array(np.full(300_000, comm.rank + 1), device=comm.rank % 2)
    out = gpu.array(np.zeros(600_000, int), device=1)
    comm.allgather(out, comm.allreduce(x))
    return set(gpu.read(out).tolist())


def test_several_devices(on_ranks):
    results = on_ranks(2, on_two_devices)
    if results[0] is None:
        pytest.skip("this machine has one GPU")
    assert results == [{3}] * 2


def around_a_ring(comm, gpu):
    """Far more is under way than the pinned memory holds, and it is received in another order."""
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    counts = [0, 1, 16_384, 16_385, 1_300_001] + [20_000] * 200
    sent = [gpu.array(random_tensor("int32", n, [comm.rank, tag])) for tag, n in enumerate(counts)]
    got = [gpu.array(np.zeros(n, np.int32)) for n in counts]
    works = [comm.send(x, after, tag, async_op=True) for tag, x in enumerate(sent)]
    works += [comm.recv(got[tag], before, tag, async_op=True) for tag in reversed(range(len(got)))]
    for work in works:
        work.wait()
    for tag, x in enumerate(got):
        assert_same_bits(gpu.read(x), random_tensor("int32", counts[tag], [before, tag]))


@pytest.mark.parametrize("hosts", ["a", "aaa", "ab"])
def test_sends_and_receives(on_ranks, hosts):
    on_ranks(len(hosts), around_a_ring, hosts=hosts)


def in_many_groups(comm, gpu):
    groups = [comm.split(0) for _ in range(4)]
    tensors = [gpu.array(np.full(5_000_000, comm.rank + 1)) for _ in groups]
    # The ranks start them in different orders, so each fills its pinned memory with another's.
    pairs = list(zip(groups, tensors, strict=True))[:: 1 if comm.rank else -1]
    for work in [group.allreduce(x, async_op=True) for group, x in pairs]:
        assert (gpu.read(work.wait()) == 3).all()
    for group in groups:
        group.close()
    return gpu.driver.pinned_bytes() if hasattr(gpu, "driver") else None


def test_pinned_memory_is_bounded_and_running_out_of_it_stops_nothing(on_ranks):
    for pinned in on_ranks(2, in_many_groups):
        assert pinned is None or 0 < pinned < 64 << 20


def with_cupy(comm, _):
    import cupy

    slow = cupy.RawKernel(
        'extern "C" __global__ void slow() { for (int i = 0; i < 200; ++i) __nanosleep(1000000); }',
        "slow",
    )
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros((600, 500), cupy.float32)
        slow((1,), (1,), ())
        x += comm.rank + 1
        comm.allreduce(x[::-1, 1:])
        assert (x[:, 1:] == 3).all()
        assert (x[:, 0] == comm.rank + 1).all()

        request = comm.allreduce_init(x[:, 1:])
        comm.match(request)
        queue = comm.queue(stream=stream)
        queue.enqueue_start(request)
        queue.enqueue_wait(request)
        x += 1
        queue.wait()
        assert (x[:, 1:] == 7).all()
    with pytest.raises(wiresum.Error, match="one of that device's streams"):
        comm.queue().enqueue_start(request)


@only_real
def test_cupy(on_ranks):
    pytest.importorskip("cupy", reason="CuPy is not installed")
    on_ranks(2, with_cupy)


def test_without_a_driver_the_error_says_so():
    program = """
import types, wiresum
wiresum._engine.use_driver("no-such-driver.so")
x = types.SimpleNamespace(__dlpack__=None, __dlpack_device__=lambda: (2, 0))
wiresum.init().allreduce(x)
"""
    alone = os.environ | {"RANK": "0", "WORLD_SIZE": "1"}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=alone, capture_output=True, text=True, check=False)
    assert "Error: wiresum cannot use the GPU: it needs a driver for CUDA 12" in done.stderr
