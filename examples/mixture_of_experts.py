"""Trains a mixture of experts on handwritten digits, with one expert on each rank.

    wiresum run --topology star:hosts=2 --ranks-per-host 2 --nics-per-host 2 -- \
        python examples/mixture_of_experts.py

A learned router picks two experts for each image, so the all-to-all is skewed, and changes at every
step. It needs torch and scikit-learn.
"""

import argparse
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

# The optimizer would import this later, when it would keep the process group for good. Then gloo's
# threads outlive the interpreter, and now and then abort the process as it exits.
import torch.distributed.nn
from sklearn.datasets import load_digits
from torch import Tensor, nn

WIDTH = 256
CHOICES = 2  # experts for each image


class Exchange(torch.autograd.Function):  # type: ignore[misc]
    """Rows go to other ranks, and their gradients come back the same way."""

    @staticmethod
    def forward(context: Any, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        context.way_back = received, sent
        out = rows.new_empty(sum(received), WIDTH)
        dist.all_to_all_single(out, rows.contiguous(), received, sent)
        return out

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, None, None]:
        return Exchange.apply(gradients, *context.way_back), None, None


class Mixture(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)  # every rank has the same copy of these three
        self.encoder = nn.Sequential(nn.Linear(64, WIDTH), nn.ReLU())
        self.router = nn.Linear(WIDTH, dist.get_world_size())
        self.head = nn.Linear(WIDTH, 10)
        torch.manual_seed(1 + dist.get_rank())
        self.expert = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The digits' scores, a loss that favours an even load, and the rows for each expert."""
        features = self.encoder(images)
        preferences = self.router(features).softmax(dim=1)
        weights, experts = preferences.topk(min(CHOICES, dist.get_world_size()))
        order = experts.flatten().argsort(stable=True)
        image_of = order // experts.shape[1]

        sent = experts.flatten().bincount(minlength=dist.get_world_size())
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        questions = Exchange.apply(features[image_of], sent.tolist(), received.tolist())
        answers = Exchange.apply(self.expert(questions), received.tolist(), sent.tolist())

        mixed = features.index_add(0, image_of, answers * weights.flatten()[order, None])
        imbalance = len(sent) * preferences.mean(dim=0) @ (sent / sent.sum())
        return self.head(mixed), imbalance, sent

    def share_gradients(self) -> None:
        """An expert's gradients have come from every rank already."""
        for part in self.encoder, self.router, self.head:
            for parameter in part.parameters():
                dist.all_reduce(parameter.grad)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a mixture of experts.")
    parser.add_argument("--backend", default="wiresum")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch", type=int, default=256, help="images for each rank")
    parser.add_argument("--traffic", metavar="FILE.npy", help="save the last step's counts")
    arguments = parser.parse_args()

    dist.init_process_group(arguments.backend)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    images, digits = map(torch.tensor, load_digits(return_X_y=True))
    model = Mixture()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    traffic = torch.zeros(ranks, ranks, dtype=torch.int64)

    for step in range(1, arguments.steps + 1):
        batch = torch.randint(len(images), (arguments.batch,))
        scores, imbalance, sent = model(images[batch].float() / 16)
        loss = nn.functional.cross_entropy(scores, digits[batch]) / ranks
        optimizer.zero_grad()
        (loss + 0.01 * imbalance / ranks).backward()
        model.share_gradients()
        optimizer.step()

        dist.all_reduce(mean := loss.detach())
        dist.all_gather(list(traffic), sent * WIDTH)
        if rank == 0:
            busiest = traffic.sum(dim=0).max() / traffic.sum()
            print(f"step {step:3}  loss {mean:.6f}  the busiest expert gets {busiest:.0%}")

    if rank == 0 and arguments.backend == "wiresum":
        print("alltoallv ran as", dist.group.WORLD.stats()["choices"].get("alltoallv"))
    if rank == 0 and arguments.traffic:
        np.save(arguments.traffic, traffic.numpy())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
