"""The backend with tensors on a GPU. Most of it runs the checks of tests/torch_backend there."""

import contextlib
import os
import subprocess
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("torch", reason="torch is not installed")

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.fsdp import MixedPrecisionPolicy
from torch.testing import assert_close

import wiresum.torch
from tests.gpu.ranks import ON_REAL_GPU, TIMEOUT, only_real, only_simulated
from tests.pages import CLONE, blocks
from tests.torch_backend import test_collectives as checks
from tests.torch_backend import test_training as training
from tests.torch_backend.ranks import LOOPBACK, TORCHRUN

PROGRAMS = blocks("python", [CLONE / "docs/gpu.md"])


def as_rank(gpu, rank, size, folder, work, arguments):
    os.environ.update(LOOPBACK)
    device = torch.device("cuda", 0) if ON_REAL_GPU else None  # as scripts for NCCL give it
    dist.init_process_group(
        "wiresum",
        f"file://{folder}/store",
        timedelta(seconds=TIMEOUT),
        size,
        rank,
        device_id=device,
    )
    result = work(gpu, rank, *arguments)
    dist.barrier()
    dist.destroy_process_group()
    return result


@pytest.fixture
def in_group(ranks, tmp_path):
    return lambda size, work, *arguments: ranks.each(
        [(as_rank, rank, size, tmp_path, work, arguments) for rank in range(size)]
    )


def on_a_slow_stream(gpu, rank, check, *arguments):
    """Tensors are made on the GPU, by a stream that is behind the host and is not the default."""
    with torch.device("cuda", 0), gpu.stream():
        gpu.sleep(0.02)
        return check(rank, *arguments)


@only_real
@pytest.mark.parametrize(
    "check",
    [
        checks.every_op,
        checks.unusual_tensors,
        checks.tensors_stay_resizable,
        checks.even_and_uneven_lists,
        checks.all_to_all,
        checks.sparse_sums,
        checks.coalesced,
        checks.batched_sends,
        checks.objects,
        checks.futures,
        checks.a_barrier_ends_earlier_calls,
        checks.a_wait_that_times_out_leaves_the_call_running,
        checks.meshes_and_functional_collectives,
        checks.mismatches,
    ],
)
def test_collectives(in_group, check):
    in_group(checks.SIZE, on_a_slow_stream, check)


def with_a_slow_callback(gpu, rank):
    def double(future):
        gpu.sleep(0.1)
        return future.value()[0].mul_(2)

    with gpu.stream():
        x = torch.full([500_000], rank + 1.0, device="cuda").mul_(1)
        future = dist.all_reduce(x, async_op=True).get_future().then(double)
    with gpu.stream():
        assert (future.wait() == 6).all()
    dist.all_reduce(on_cpu := torch.ones(3))
    assert (on_cpu == 2).all()


@only_real
def test_whoever_waits_for_a_future_sees_what_its_callbacks_did(in_group):
    in_group(2, with_a_slow_callback)


def ddp_hooked(group=None):
    model = training.ddp(group)
    model.register_comm_hook(group, default_hooks.fp16_compress_hook)
    return model


def fsdp2_in_bfloat16(group=None):
    return training.fsdp2(group, mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))


def losses(gpu, rank, ours, gloos):
    def beside_gloos(rank):
        models = ours(), gloos(dist.new_group(backend="gloo"))
        return [training.train(model, rank, 20).tolist() for model in models]

    return on_a_slow_stream(gpu, rank, beside_gloos)


@only_real
@pytest.mark.parametrize(
    ("ours", "gloos", "tolerance"),
    [
        (training.ddp, training.ddp, 1e-5),
        (ddp_hooked, ddp_hooked, 1e-5),
        (training.ddp_in_halves, training.ddp_in_halves, 1e-5),
        (training.fsdp2, training.ddp, 1e-5),
        (fsdp2_in_bfloat16, training.ddp, 0.05),
    ],
)
def test_losses_follow_gloos(in_group, ours, gloos, tolerance):
    for got, expected in in_group(2, losses, ours, gloos):
        assert got[-1] < got[0] / 2
        assert_close(got, expected, rtol=tolerance, atol=0)


def while_capturing(gpu, rank):
    x = torch.ones(3, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x += 1
        with pytest.raises(wiresum.Error, match="cannot be captured in a CUDA graph"):
            dist.all_reduce(x)


@only_real
def test_a_call_cannot_be_captured(in_group):
    in_group(1, while_capturing)


@contextlib.contextmanager
def simulated_tensors(gpu):
    """Gives a class of tensors that say they are on the simulated GPU."""

    class OnGpu(torch.Tensor):
        is_cpu, is_cuda, device = False, True, torch.device("cuda", 0)

        def data_ptr(self):
            return gpu.tagged(super().data_ptr(), 0)

    def current_stream(device):
        return SimpleNamespace(cuda_stream=gpu.current(device).__cuda_stream__()[1])

    with mock.patch("torch.cuda.current_stream", current_stream):
        yield OnGpu


def with_lists(gpu, rank):
    def fill(x):
        x += rank + 1

    with simulated_tensors(gpu) as kind:
        array = gpu.array(np.zeros((300, 1000), np.float32))
        x = torch.from_numpy(array.values).as_subclass(kind).t()
        outs = [torch.zeros(1000, 300).as_subclass(kind) for _ in range(2)]
        gpu.sleep(0.05)
        gpu.launch(fill, array)
        dist.all_gather(outs, x)
        assert [out.unique().tolist() for out in outs] == [[1], [2]]
        dist.reduce_scatter(x, outs, async_op=True).wait()
        assert (gpu.read(array) == 2 * rank + 2).all()
        outs[rank].fill_(rank)
        dist.all_to_all(outs, outs[::-1])
        assert [out.unique().tolist() for out in outs] == [[[2], [1]], [[0], [1]]][rank]
        with pytest.raises(wiresum.Error, match=r"on cuda:0 and torch\.float32 on cpu"):
            dist.all_gather([outs[0], torch.zeros(1000, 300)], x)


@pytest.mark.wide
@only_simulated
def test_torchs_tensors_and_lists_of_them(in_group):
    in_group(2, with_lists)


@only_real
@pytest.mark.parametrize("place", PROGRAMS)
def test_the_manuals_programs(place, tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAMS[place])
    subprocess.run([*TORCHRUN, program], check=True, timeout=TIMEOUT)
