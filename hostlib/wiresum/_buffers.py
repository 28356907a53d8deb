"""Whatever a caller passes, as a NumPy view of the same memory."""

import sys
from typing import Any

import numpy as np
import numpy.typing as npt

from ._engine import Dtype
from ._errors import BadTypeError, BadValueError

DTYPES = {dtype.name: dtype for dtype in Dtype if dtype is not Dtype.int128}


def writable_view(buffer: object) -> tuple[npt.NDArray[Any], Dtype]:
    array, name = _view(buffer)
    if name not in DTYPES or not array.dtype.isnative:
        raise BadTypeError(
            f"cannot sum elements of dtype {array.dtype}; use one of {', '.join(DTYPES)}, "
            "in this machine's byte order"
        )
    if not array.flags.writeable:
        raise BadValueError("the buffer is read-only, but allreduce works in place; pass a copy")
    if _may_overlap(array):
        raise BadValueError("the buffer's elements share memory with each other; pass a copy")
    return array, DTYPES[name]


def _view(buffer: Any) -> tuple[npt.NDArray[Any], str]:
    if isinstance(buffer, np.ndarray):
        return buffer, buffer.dtype.name
    torch = sys.modules.get("torch")
    try:
        if torch is not None and isinstance(buffer, torch.Tensor):
            if buffer.dtype == torch.bfloat16:  # which NumPy refuses
                return buffer.detach().view(torch.int16).numpy(), "bfloat16"
            array = buffer.detach().numpy()
        elif hasattr(buffer, "__dlpack__"):
            array = np.from_dlpack(buffer)
        else:
            array = np.asarray(memoryview(buffer))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise BadTypeError(
            f"cannot use this {type(buffer).__name__} as a buffer; pass a NumPy array, or "
            f"something with the buffer protocol or DLPack on the CPU ({error})"
        ) from error
    return array, array.dtype.name


def _may_overlap(array: npt.NDArray[Any]) -> bool:
    """False for every view that slicing and transposing can make."""
    if array.flags.c_contiguous:
        return False
    extent = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < extent:
            return True
        extent += stride * (length - 1)
    return False
