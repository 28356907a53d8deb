"""A DLPack exporter's memory as an array, where it matters that this is no copy."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
import numpy.typing as npt

from .._errors import BadValueError

# From version 1.0 a capsule has this name, and its flags follow a version and two pointers.
_VERSIONED = b"dltensor_versioned"
_FLAGS_AT = 8 + 2 * ctypes.sizeof(ctypes.c_void_p)
_READ_ONLY, _IS_COPIED = 1, 2

_ARGUMENTS = ctypes.py_object, ctypes.c_char_p
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, *_ARGUMENTS)(("PyCapsule_IsValid", ctypes.pythonapi))
_content = ctypes.PYFUNCTYPE(ctypes.c_void_p, *_ARGUMENTS)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Export:
    """Stands between NumPy and an exporter, to read the flags that NumPy does not pass on."""

    def __init__(self, exporter: Any) -> None:
        self._exporter = exporter
        self.flags: int | None = None  # an exporter from before version 1.0 has none
        self.array: npt.NDArray[Any] = np.from_dlpack(self)

    def __dlpack_device__(self) -> Any:
        return self._exporter.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        if "max_version" in options:  # on a TypeError, NumPy asks again without any option
            options["copy"] = False
        capsule = self._exporter.__dlpack__(**options)
        if _is_named(capsule, _VERSIONED):
            at = _content(capsule, _VERSIONED) + _FLAGS_AT
            self.flags = ctypes.c_uint64.from_address(at).value
        return capsule


def own_memory_of(exporter: Any) -> npt.NDArray[Any]:
    """Refuses a copy. It is writable unless the exporter says otherwise."""
    export = _Export(exporter)
    array, address, flags = export.array, export.array.ctypes.data, export.flags or 0
    # Not every exporter admits to copying, but two copies that live at once lie apart.
    if flags & _IS_COPIED or (array.size and _Export(exporter).array.ctypes.data != address):
        raise BadValueError(
            f"this {type(exporter).__name__} exports only a copy of its memory through DLPack, "
            "but this call needs the memory itself; pass a NumPy array"
        )
    if flags & _READ_ONLY or array.flags.writeable:
        return array
    if export.flags is None and _is_immutable(exporter):
        return array
    # NumPy takes memory for read-only wherever it has not been told the opposite.
    interface = {**array.__array_interface__, "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, keeps=array))


def _is_immutable(exporter: Any) -> bool:
    """Without DLPack's flags, only the buffer protocol can tell."""
    try:
        with memoryview(exporter) as view:
            return view.readonly
    except (TypeError, ValueError, BufferError):
        return False
