"""Keeps `torch.compile` out of the backend, as it stays out of those in C++."""

import inspect
from typing import TypeVar

import torch

_Class = TypeVar("_Class", bound=type)


def never_compiled(cls: _Class) -> _Class:
    """Marks the methods, and all they call. A compiled DDP would otherwise trace into them.

    `torch.compiler.disable` would slow every call, and take seconds to load the compiler.
    """
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for method in filter(inspect.isfunction, vars(cls).values()):
        frames.set_code_exec_strategy(method.__code__, skip)
        vars(method)["_torchdynamo_disable"] = True  # or its callers would inline it
    return cls
