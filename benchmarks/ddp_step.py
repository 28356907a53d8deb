"""Times a communication-bound DDP step with wiresum and with gloo, turn by turn in one run.

wiresum run --switch embedded --link-rate 100Mbit -- python benchmarks/ddp_step.py
"""

import argparse
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WIDTH = 1024  # a layer's gradients are 4 MiB
BATCH = 4  # so small that computing is a sliver of the step
WARMUP = 2  # DDP lays its buckets out again in the second step


class Trainer:
    def __init__(self, group: dist.ProcessGroup, layers: int) -> None:
        torch.manual_seed(0)
        blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(layers)]
        self.model = DistributedDataParallel(
            nn.Sequential(*blocks), process_group=group, gradient_as_bucket_view=True
        )
        self._optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)

    def step(self, batch: torch.Tensor) -> torch.Tensor:
        """Returns the loss."""
        self._optimizer.zero_grad()
        loss = nn.functional.mse_loss(self.model(batch), batch)
        loss.backward()
        self._optimizer.step()
        return loss.detach()

    def timed_step(self, batch: torch.Tensor) -> float:
        dist.barrier()
        started = time.perf_counter()
        self.step(batch)
        return time.perf_counter() - started

    def gradients(self) -> torch.Tensor:
        return torch.cat([parameter.grad.flatten() for parameter in self.model.parameters()])


def main() -> None:
    parser = argparse.ArgumentParser(description="Times a DDP step with wiresum and with gloo.")
    parser.add_argument("--layers", type=int, default=4, help="of 4 MiB each")
    parser.add_argument("--steps", type=int, default=5)
    arguments = parser.parse_args()
    if min(arguments.layers, arguments.steps) < 1:
        parser.error("--layers and --steps must be at least 1")

    dist.init_process_group("wiresum")
    groups = dist.group.WORLD, dist.new_group(backend="gloo")
    trainers = [Trainer(group, arguments.layers) for group in groups]
    torch.manual_seed(1 + dist.get_rank())
    batches = torch.randn(WARMUP + arguments.steps, BATCH, WIDTH)
    seconds = torch.tensor([[trainer.timed_step(x) for trainer in trainers] for x in batches])

    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    ours, gloos = seconds[WARMUP:].median(dim=0).values.tolist()
    gradients, expected = (trainer.gradients() for trainer in trainers)
    error = float((gradients - expected).abs().max() / expected.abs().max())
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks, {gradients.nbytes / 2**20:.1f} MiB of gradients")
        print(f"wiresum {ours:.3f} s a step, gloo {gloos:.3f} s: {gloos / ours:.2f} times as fast")
        print(f"the last gradients differ by {error:.1e} of the largest")
        print(f"wiresum's calls: {dist.group.WORLD.stats()['algorithms']}")
    dist.destroy_process_group()
    if not error < 1e-4:
        sys.exit("the two backends' gradients differ by more than rounding")


if __name__ == "__main__":
    main()
