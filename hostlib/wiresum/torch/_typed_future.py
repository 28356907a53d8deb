"""A future that holds a list of tensors as C++ knows it, where Python's hold a Python object.

DDP's built-in FP16_COMPRESS hook takes no other. Of all that Python can call, only TorchScript's
`fork` makes such a future before its value is ready.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.futures import Future

_SCRIPT = """
def after(done: Future[Any], outputs: List[Tensor]) -> List[Tensor]:
    torch.jit.wait(done)
    return outputs

def typed(done: Future[Any], outputs: List[Tensor]) -> Future[List[Tensor]]:
    return torch.jit.fork(after, done, outputs)
"""


@functools.cache
def _compiled() -> Any:
    return torch._C.CompilationUnit(_SCRIPT)


def typed_future(done: Future, outputs: Sequence[Tensor]) -> Future:
    """Ends as `done` does, but on one of torch's threads, and so in no certain order."""
    return _compiled().typed(done, list(outputs))
