"""Memory and streams on a GPU. The engine copies to and from it; Python only describes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import numpy.typing as npt

from .._engine import Ready, device_of_stream, record
from .._errors import BadTypeError, BadValueError
from .parts import Parts

_PER_THREAD_STREAM = 2  # CUDA's handle for the default stream of whichever thread uses it


class Addresses(np.ndarray[Any, Any]):
    """Where an array's elements lie on a GPU. NumPy can slice it, but to read it would crash."""

    @classmethod
    def of(
        cls,
        first: int,
        shape: Sequence[int],
        strides: Sequence[int] | None,
        dtype: str,
        owner: object,
        writable: bool = True,
    ) -> "Addresses":
        """`strides` are in elements, or None if there are no gaps. It keeps `owner` alive."""
        kind = np.dtype("int16" if dtype == "bfloat16" else dtype)
        interface = {
            "version": 3,
            "data": (first or 1, not writable),  # an empty array has no address, but needs one here
            "shape": tuple(shape),
            "strides": (strides and tuple(stride * kind.itemsize for stride in strides)) or None,
            "typestr": kind.str,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, keeps=owner)).view(cls)

    def __repr__(self) -> str:
        return f"<{self.shape} {self.dtype} on a GPU>"

    __str__ = __repr__


@dataclass(frozen=True, slots=True)
class DeviceArray(Parts):
    """On one GPU. They may be used once their stream has passed `ready`."""

    device: int
    ready: Ready

    @classmethod
    def following(
        cls, device: int, stream: int, parts: Sequence[npt.NDArray[Any]]
    ) -> "DeviceArray":
        """After the work that the stream has now."""
        return cls(tuple(parts), device, record(device, stream))


def stream_of(stream: Any) -> tuple[int, int]:
    """The device and the handle of a stream of torch, of CuPy, or of any library that shows one."""
    if hasattr(stream, "cuda_stream"):  # torch's default streams all have the same handle
        return stream.device_index, stream.cuda_stream
    handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else None
    handle = getattr(stream, "ptr", None) if handle is None else handle
    if not isinstance(handle, int):
        raise BadTypeError(
            f"expected a CUDA stream, such as torch's or CuPy's, but got {type(stream).__name__}"
        )
    if handle == _PER_THREAD_STREAM:
        raise BadValueError("a thread's own default stream cannot have a queue; make a new stream")
    return device_of_stream(handle), handle
