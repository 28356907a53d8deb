"""What the ranks' fork server loads once, where each rank would take seconds."""

import gc

import pytest  # noqa: F401
import torch._dynamo
import torch.distributed.fsdp
import torch.distributed.tensor  # noqa: F401

import wiresum.torch._group  # noqa: F401

gc.freeze()  # A collection in a rank would touch, and so copy, every page that it shares.
