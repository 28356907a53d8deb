"""Whatever a caller passes, as a NumPy view of the same memory, or as its place on a GPU."""

import functools
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .._engine import Dtype
from .._errors import BadTypeError, BadValueError
from .dlpack import gpu_memory_of, gpu_of, own_memory_of
from .gpu import Addresses, DeviceArray
from .parts import Parts, may_meet

DTYPES = {dtype.name: dtype for dtype in Dtype if dtype is not Dtype.int128}

_ARITHMETIC = "sum", "avg", "min", "max", "product"
_BITWISE = "band", "bor", "bxor"
OPS = _ARITHMETIC + _BITWISE


class Element(NamedTuple):
    """A caller's dtype, and how the engine sees it."""

    name: str
    dtype: Dtype
    ops: tuple[str, ...]
    parts: int = 1

    def describe(self, count: int) -> str:
        return f"{count:,} {self.name}"

    def __hash__(self) -> int:
        return hash(self.name)


ELEMENTS = {
    element.name: element
    for element in [
        *(Element(name, t, _ARITHMETIC if "float" in name else OPS) for name, t in DTYPES.items()),
        Element("bool", Dtype.uint8, ("min", "max", *_BITWISE)),
        Element("complex64", Dtype.float32, ("sum", "avg"), parts=2),
        Element("complex128", Dtype.float64, ("sum", "avg"), parts=2),
    ]
}


Memory = npt.NDArray[Any] | Parts


class View(NamedTuple):
    array: Memory
    element: Element
    length: int  # in the caller's elements

    @property
    def gpu(self) -> int | None:
        return self.array.device if isinstance(self.array, DeviceArray) else None


class Joined(NamedTuple):
    """As one buffer, torch tensors of one dtype on one device, end to end."""

    tensors: Sequence[Any]

    @property
    def dtype(self) -> Any:
        return self.tensors[0].dtype


def view_of(buffer: object, writable: bool, persistent: bool = False) -> View:
    """A copy will do only for what is read, and read once. A `persistent` request reads again."""
    memory, name = _view(buffer, writable or persistent)
    if isinstance(memory, Parts):
        parts = tuple(_checked(part, name, writable) for part in memory.parts)
        return View(replace(memory, parts=parts), ELEMENTS[name], memory.size)
    return View(_checked(memory, name, writable), ELEMENTS[name], memory.size)


def _checked(array: npt.NDArray[Any], name: str, writable: bool) -> npt.NDArray[Any]:
    """The array in the engine's dtype."""
    element = ELEMENTS.get(name)
    if element is None or not array.dtype.isnative:
        raise BadTypeError(
            f"cannot use elements of dtype {array.dtype}; use one of {', '.join(ELEMENTS)}, "
            "in this machine's byte order"
        )
    if writable and not array.flags.writeable:
        raise BadValueError("the buffer is read-only, but this call writes to it; pass a copy")
    if writable and _may_overlap(array):
        raise BadValueError("the buffer's elements share memory with each other; pass a copy")
    return array if element.parts == 1 else array[..., np.newaxis].view(element.dtype.name)


def as_plain(buffer: Any) -> tuple[object, int, object] | None:
    """For a writable array or tensor without gaps: its dtype, its length, and its memory.

    It is far quicker than `view_of`, which must have accepted that dtype before.
    """
    if type(buffer) is np.ndarray:
        return (buffer.dtype, buffer.size, buffer) if buffer.flags.carray else None
    torch = sys.modules.get("torch")
    if (
        torch is not None
        and type(buffer) is torch.Tensor
        and buffer.is_cpu
        and buffer.layout is torch.strided
        and buffer.is_contiguous()
        and not (buffer.is_nested or buffer.is_conj() or buffer.is_neg())
        and (address := buffer.data_ptr())
    ):
        return buffer.dtype, buffer.numel(), address
    return None


def address_of(buffer: Any) -> int | None:
    """Where a torch tensor's memory is now. No other buffer's moves while a view of it exists."""
    torch = sys.modules.get("torch")
    return buffer.data_ptr() if torch is not None and isinstance(buffer, torch.Tensor) else None


def may_share_memory(one: View, other: View) -> bool:
    first, second = one.array, other.array
    if not isinstance(first, Parts) and not isinstance(second, Parts):
        return np.may_share_memory(first, second)
    return one.gpu == other.gpu and may_meet(_parts_of(first), _parts_of(second))


def is_row(row: View, whole: View, index: int) -> bool:
    """Whether the one is exactly this row of the other, in the same memory."""
    arrays = [*_parts_of(row.array), *_parts_of(whole.array)]
    if len(arrays) > 2 or not all(array.flags.c_contiguous for array in arrays):
        return False
    return arrays[0].ctypes.data == arrays[1].ctypes.data + index * arrays[0].nbytes


def _parts_of(memory: Memory) -> Sequence[npt.NDArray[Any]]:
    return memory.parts if isinstance(memory, Parts) else (memory,)


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy takes microseconds to tell."""
    return dtype.name


def _view(buffer: Any, in_place: bool) -> tuple[Memory, str]:
    if isinstance(buffer, np.ndarray):
        return buffer, _name_of(buffer.dtype)
    torch = sys.modules.get("torch")
    try:
        if isinstance(buffer, Joined):
            if buffer.tensors[0].is_cuda:
                return _on_gpu(torch, buffer.tensors)
            arrays, names = zip(*(_on_host(torch, each) for each in buffer.tensors), strict=True)
            return Parts(arrays), names[0]
        if torch is not None and isinstance(buffer, torch.Tensor):
            return _on_gpu(torch, [buffer]) if buffer.is_cuda else _on_host(torch, buffer)
        if hasattr(buffer, "__dlpack__"):
            if (device := gpu_of(buffer)) is not None:
                return gpu_memory_of(buffer, device, in_place)
            array = own_memory_of(buffer) if in_place else np.from_dlpack(buffer)
        else:
            array = np.asarray(memoryview(buffer))
    except BadValueError:
        raise
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise BadTypeError(
            f"cannot use this {type(buffer).__name__} as a buffer; pass a NumPy array, or "
            f"something with the buffer protocol or DLPack, on the CPU or a CUDA GPU ({error})"
        ) from error
    return array, _name_of(array.dtype)


def _on_host(torch: Any, tensor: Any) -> tuple[npt.NDArray[Any], str]:
    alias = _alias(torch, tensor)
    if alias.dtype == torch.bfloat16:  # which NumPy refuses
        return alias.view(torch.int16).numpy(), "bfloat16"
    array = alias.numpy()
    return array, _name_of(array.dtype)


def _on_gpu(torch: Any, tensors: Sequence[Any]) -> tuple[DeviceArray, str]:
    """They follow the work of their device's current stream."""
    name, device = str(tensors[0].dtype).removeprefix("torch."), tensors[0].device.index
    parts = []
    for tensor in tensors:
        address = tensor.data_ptr()
        if tensor.is_conj() or tensor.is_neg() or (tensor.numel() and not address):
            raise TypeError("its memory does not hold its elements as they are")
        # The alias keeps the memory from torch's allocator even if the tensor is given another.
        parts.append(Addresses.of(address, tensor.shape, tensor.stride(), name, tensor.detach()))
    stream = torch.cuda.current_stream(device).cuda_stream
    return DeviceArray.following(device, stream, parts), name


def _alias(torch: Any, tensor: Any) -> Any:
    """The same memory in a storage of its own. One that NumPy has seen can never be resized."""
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu
    if plain and not (tensor.is_conj() or tensor.is_neg()):  # DLPack would drop those marks
        return torch.utils.dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(tensor.detach()))
    return tensor.detach()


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
