"""A DLPack exporter's memory as an array, where it is on a GPU or must be no copy."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
import numpy.typing as npt

from .._engine import import_stream
from .._errors import BadValueError
from .gpu import Addresses, DeviceArray

_UNVERSIONED, _VERSIONED = b"dltensor", b"dltensor_versioned"  # a capsule's name
_READ_ONLY, _IS_COPIED = 1, 2
_ON_CUDA = 2, 13  # a device's type: its own memory, and managed memory
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}

_ARGUMENTS = ctypes.py_object, ctypes.c_char_p
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, *_ARGUMENTS)(("PyCapsule_IsValid", ctypes.pythonapi))
_content = ctypes.PYFUNCTYPE(ctypes.c_void_p, *_ARGUMENTS)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """DLTensor, which is what a capsule from before version 1.0 starts with."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class _Export:
    """Stands between NumPy and an exporter, to read the flags that NumPy does not pass on.

    With a `stream` the memory is on a GPU, and the exporter makes that wait for its own stream.
    """

    def __init__(self, exporter: Any, stream: int | None = None) -> None:
        self._exporter = exporter
        self.flags: int | None = None  # an exporter from before version 1.0 has none
        self.dtype = ""  # of memory on a GPU, which may be one that NumPy lacks
        self.array: npt.NDArray[Any] = (
            np.from_dlpack(self) if stream is None else self._on_gpu(stream)
        )

    def __dlpack_device__(self) -> Any:
        return self._exporter.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        if "max_version" in options:  # on a TypeError, NumPy asks again without any option
            options["copy"] = False
        capsule = self._exporter.__dlpack__(**options)
        if _is_named(capsule, _VERSIONED):
            self.flags = _Versioned.from_address(_content(capsule, _VERSIONED)).flags
        return capsule

    def _on_gpu(self, stream: int) -> Addresses:
        try:
            capsule = self.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            capsule = self.__dlpack__(stream=stream)
        if self.flags is None:
            tensor = _Tensor.from_address(_content(capsule, _UNVERSIONED))
        else:
            tensor = _Versioned.from_address(_content(capsule, _VERSIONED)).tensor
        if tensor.kind not in _KINDS or tensor.lanes != 1:
            raise TypeError("wiresum has no such dtype")
        self.dtype = f"{_KINDS[tensor.kind]}{tensor.bits}".replace("bool8", "bool")
        return Addresses.of(
            tensor.data + tensor.byte_offset,
            tensor.shape[: tensor.ndim],
            tensor.strides[: tensor.ndim] if tensor.strides else None,
            self.dtype,
            capsule,  # which frees the memory when it dies, since nobody has renamed it
            writable=not (self.flags or 0) & _READ_ONLY,
        )


def gpu_of(exporter: Any) -> int | None:
    kind, index = getattr(exporter, "__dlpack_device__", lambda: (0, 0))()
    return int(index) if kind in _ON_CUDA else None


def gpu_memory_of(exporter: Any, device: int, in_place: bool) -> tuple[DeviceArray, str]:
    """And its dtype. `in_place` refuses a copy."""
    stream = import_stream(device)
    export = _Export(exporter, stream)
    if in_place:
        _refuse_copy(exporter, export, stream)
    return DeviceArray.following(device, stream, [export.array]), export.dtype


def own_memory_of(exporter: Any) -> npt.NDArray[Any]:
    """Refuses a copy. It is writable unless the exporter says otherwise."""
    export = _Export(exporter)
    _refuse_copy(exporter, export)
    array, address, flags = export.array, export.array.ctypes.data, export.flags or 0
    if flags & _READ_ONLY or array.flags.writeable:
        return array
    if export.flags is None and _is_immutable(exporter):
        return array
    # NumPy takes memory for read-only wherever it has not been told the opposite.
    interface = {**array.__array_interface__, "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, keeps=array))


def _refuse_copy(exporter: Any, export: _Export, stream: int | None = None) -> None:
    """Not every exporter admits to copying, but two copies that live at once lie apart."""
    array = export.array
    moves = array.size and _Export(exporter, stream).array.ctypes.data != array.ctypes.data
    if (export.flags or 0) & _IS_COPIED or moves:
        raise BadValueError(
            f"this {type(exporter).__name__} exports only a copy of its memory through DLPack, "
            "but this call needs the memory itself; pass a NumPy array"
        )


def _is_immutable(exporter: Any) -> bool:
    """Without DLPack's flags, only the buffer protocol can tell."""
    try:
        with memoryview(exporter) as view:
            return view.readonly
    except (TypeError, ValueError, BufferError):
        return False
