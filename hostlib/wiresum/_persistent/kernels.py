"""Whatever a caller gives as a compute step, as the two addresses that the engine calls."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _arguments
from .._errors import BadTypeError, BadValueError

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
_FUNCTION = _SIGNATURE.__mro__[1]  # the base of them all has no public name
_ADDRESSES = range(1 << 64)
_POINTERS = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p, ctypes._Pointer


class Kernel(NamedTuple):
    function: int
    argument: int
    keeps: object  # what those point to


def key_of(step: Any, argument: Any) -> tuple[int, ...]:
    """Equal for two steps that can share a `Kernel`. A pointer can change between them."""
    # A function that does not own its memory is an entry of a structure or an array.
    is_entry = not getattr(step, "_b_needsfree_", True) and isinstance(step, _FUNCTION)
    function = _held_by(step) if is_entry else 0
    address = _held_by(argument) if isinstance(argument, _POINTERS) else 0
    return id(step), id(argument), function, address


def kernel_of(step: Any, argument: Any, raised: list[BaseException]) -> Kernel:
    """What a Python callable raises goes into `raised`."""
    native = step if isinstance(step, _FUNCTION) else getattr(step, "ctypes", None)
    if isinstance(native, _FUNCTION):
        keeps = step, native, argument, _targets_of(native), _targets_of(argument)
        return Kernel(_function_address(native), _address(argument), keeps)
    if not callable(step):
        raise BadTypeError(
            "a compute step must be a ctypes function, a Numba cfunc or a Python callable, "
            f"but got {type(step).__name__}"
        )
    call = step if argument is None else functools.partial(step, argument)
    callback = _SIGNATURE(functools.partial(_guarded, call, raised))
    return Kernel(_function_address(callback), 0, (callback, step, argument))


def _guarded(call: Callable[[], object], raised: list[BaseException], _: object) -> int:
    try:
        call()
    except BaseException as error:
        raised.append(error)
        return 1
    return 0


def _function_address(function: Any) -> int:
    """A library's function need not have declared its arguments."""
    arguments = function.argtypes or ()
    takes_pointer = len(arguments) <= 1 and all(issubclass(kind, _POINTERS) for kind in arguments)
    address = _held_by(function)
    if not (address and takes_pointer and function.restype in (ctypes.c_int, ctypes.c_uint)):
        raise BadTypeError("a native compute step must have the type `int (*)(void *)`")
    return address


def _held_by(pointer: Any) -> int:
    return ctypes.c_void_p.from_buffer(pointer).value or 0


def _targets_of(pointer: Any) -> object:
    """What ctypes keeps alive for a pointer now, and lets go once that is given another value."""
    if not isinstance(pointer, (_FUNCTION, *_POINTERS)):
        return None
    owner: Any = pointer
    while owner._b_base_ is not None:  # a structure keeps what its fields point to
        owner = owner._b_base_
    return dict(owner._objects) if isinstance(owner._objects, dict) else owner._objects


def _address(argument: Any) -> int:
    if argument is None:
        return 0
    if isinstance(argument, np.ndarray):
        if not argument.flags.forc:
            raise BadValueError(
                "a native step gets only an address, so its array must be contiguous"
            )
        return int(argument.ctypes.data)
    if isinstance(argument, _POINTERS):
        return _held_by(argument)
    if type(argument).__name__ == "CArgObject":  # from byref
        return ctypes.cast(argument, ctypes.c_void_p).value or 0
    if isinstance(argument, ctypes.Structure | ctypes.Union | ctypes.Array | ctypes._SimpleCData):
        return ctypes.addressof(argument)
    if isinstance(argument, int | np.integer):
        return _arguments.integer(argument, "argument", _ADDRESSES)
    raise BadTypeError(
        "a native step's argument must be None, an address, a NumPy array or a ctypes object, "
        f"but got {type(argument).__name__}"
    )
