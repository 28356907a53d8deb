"""The backend "wrong": one rank gets a wrong element in a broadcast, and dies after a scatter."""

import os
import signal

import torch.distributed as dist

from wiresum.torch import Options
from wiresum.torch._group import Group, requested


class WrongGroup(Group):
    def broadcast(self, tensors, opts):
        work = super().broadcast(tensors, opts)
        work.wait()
        if self.rank() == 1:
            tensors[0].view(-1)[-1] += 1
        return work

    def scatter(self, tensors, lists, opts):
        self.has_scattered = True
        return super().scatter(tensors, lists, opts)

    def shutdown(self):
        super().shutdown()
        if self.rank() == 1 and hasattr(self, "has_scattered"):
            os.kill(os.getpid(), signal.SIGKILL)


def create(request, _):
    return WrongGroup(requested(request, Options()))


dist.Backend.register_backend("wrong", create, extended_api=True, devices=["cpu"])
