import os
import signal
import threading

import pytest

pytest.importorskip("torch", reason="torch is not installed")

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import wiresum
from tests.torch_backend.ranks import on_ranks


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(13, 301), nn.Tanh(), nn.Linear(301, 257), nn.Tanh(), nn.Linear(257, 1)
    )


def ddp(group=None):
    return DistributedDataParallel(network(), process_group=group, bucket_cap_mb=0.1)


def ddp_in_halves(group=None):
    model = ddp(group)
    model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS)
    return model


def fsdp2(group=None, **options):
    model = network()
    mesh = DeviceMesh.from_group(group or dist.group.WORLD, torch.get_default_device().type)
    for layer in model[::2]:
        fully_shard(layer, mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


with_ddp_and_fsdp2 = pytest.mark.parametrize("parallel", [ddp, fsdp2])


def loss_of(model, rank):
    generator = torch.Generator(torch.get_default_device()).manual_seed(rank)
    x = torch.randn(16, 13, generator=generator)
    return nn.functional.mse_loss(model(x).float(), x.sin().sum(1, keepdim=True))


def train(model, rank, steps):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.5)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of(model, rank)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def losses_beside_gloos(rank, parallel):
    return [train(parallel(group), rank, 20) for group in (None, dist.new_group(backend="gloo"))]


@with_ddp_and_fsdp2
def test_losses_follow_gloos(parallel):
    for ours, gloos in on_ranks(3, losses_beside_gloos, parallel):
        assert ours[-1] < ours[0] / 2
        torch.testing.assert_close(ours, gloos, rtol=1e-5, atol=0)


def scale_and_change(rank, parallel):
    model = parallel()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    history = []
    for step in range(3):
        before = model.state_dict()[next(iter(model.state_dict()))].clone()
        optimizer.zero_grad()
        overflow = torch.inf if (rank, step) == (1, 1) else 1
        scaler.scale(loss_of(model, rank) * overflow).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((scaler.get_scale(), not torch.equal(before, next(model.parameters()))))
    return history


@with_ddp_and_fsdp2
def test_every_scaler_sees_one_ranks_infinity(parallel):
    skips_the_second_step = [(1024, True), (512, False), (512, True)]
    assert on_ranks(3, scale_and_change, parallel) == [skips_the_second_step] * 3


def train_until_rank_1_dies(rank, parallel):
    model = parallel()
    train(model, rank, 2)
    if rank == 1:  # in mid-backward, with the last layer's gradients on their way
        middle = getattr(model, "module", model)[1]
        middle.register_full_backward_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises((wiresum.PeerLostError, RuntimeError)) as caught:
        train(model, rank, 2)
    return caught.exconly()


@pytest.mark.parametrize("parallel", [ddp, ddp_in_halves, fsdp2])
def test_a_dead_rank_raises_in_the_others(parallel):
    for error in on_ranks(3, train_until_rank_1_dies, parallel, killed=[1]):
        assert "PeerLostError: lost rank 1" in error


def weights_after_uneven_inputs(rank):
    model = ddp()
    with model.join():
        train(model, rank, 2 + rank)
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def test_ranks_with_uneven_inputs_join():
    first, second = on_ranks(2, weights_after_uneven_inputs)
    assert torch.equal(first, second)
    assert not torch.equal(first, nn.utils.parameters_to_vector(network().parameters()))


def losses_eager_and_compiled(rank):
    def with_buffers():  # which DDP broadcasts in its forward pass
        return DistributedDataParallel(nn.Sequential(nn.BatchNorm1d(13), network()))

    models = with_buffers(), torch.compile(with_buffers(), backend="eager")
    return [train(model, rank, 3) for model in models]


def test_a_compiled_model_trains_alike():
    for eager, compiled in on_ranks(2, losses_eager_and_compiled):
        torch.testing.assert_close(compiled, eager)


def losses_with_power_sgd(rank):
    losses = []
    for group in (None, dist.new_group(backend="gloo")):
        model = DistributedDataParallel(network(), process_group=group)
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        losses.append(train(model, rank, 5))
    return losses


def test_a_hook_may_wait_for_a_future_inside_a_callback():
    for ours, gloos in on_ranks(2, losses_with_power_sgd):
        torch.testing.assert_close(ours, gloos, rtol=1e-4, atol=0)


def losses_in_halves(rank):
    hooked = ddp()
    hooked.register_comm_hook(None, default_hooks.fp16_compress_hook)
    models = ddp_in_halves(), hooked, ddp_in_halves(dist.new_group(backend="gloo"))
    losses = [train(model, rank, 5) for model in models]

    # A caller in Python must not get the future that is made for the built-in hook.
    threads, halves = [], torch.ones(4, dtype=torch.float16)
    if rank == 1:
        dist.recv(torch.empty(1), 0)
    future = dist.all_reduce(halves, async_op=True).get_future()
    noted = future.then(lambda _: threads.append(threading.current_thread().name))
    if rank == 0:
        dist.send(torch.empty(1), 1)
    noted.wait()
    assert rank == 1 or threads == ["wiresum futures"]
    return losses


def test_both_hooks_that_send_halves_follow_gloos():
    for built_in, in_python, gloos in on_ranks(2, losses_in_halves):
        torch.testing.assert_close(built_in, gloos, rtol=1e-5, atol=0)
        torch.testing.assert_close(in_python, gloos, rtol=1e-5, atol=0)


def embeddings_beside_gloos(rank):
    def trained(group):
        torch.manual_seed(0)
        layers = nn.Sequential(nn.Embedding(50, 8, sparse=True), nn.Linear(8, 1))
        model = DistributedDataParallel(layers, process_group=group)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        torch.manual_seed(rank)
        for _ in range(4):
            optimizer.zero_grad()
            model(torch.randint(50, [5 + 7 * rank])).square().mean().backward()
            optimizer.step()
        assert layers[0].weight.grad.is_sparse
        return layers[0].weight.detach()

    return [trained(group) for group in (None, dist.new_group(backend="gloo"))]


def test_sparse_gradients_follow_gloos():
    weights = on_ranks(3, embeddings_beside_gloos)
    for ours, gloos in weights:
        assert torch.equal(ours, weights[0][0])
        torch.testing.assert_close(ours, gloos)
