"""torch's tensors, lists of tensors and reduce ops, in the forms that a communicator takes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .._device.buffers import Joined, as_plain
from .._errors import BadTypeError, BadValueError

_OPS = {
    ReduceOp.SUM: "sum",
    ReduceOp.AVG: "avg",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.PRODUCT: "product",
    ReduceOp.BAND: "band",
    ReduceOp.BOR: "bor",
    ReduceOp.BXOR: "bxor",
}
_ON_BOOL = {"sum": "max", "product": "min"}  # as True + True is True in torch

# From so many bytes a tensor, describing a list to the engine costs less than copying it.
_WORTH_JOINING = 64 << 10


Buffer: TypeAlias = Tensor | Joined


def op_name(op: ReduceOp, tensor: Buffer) -> str:
    kind = op.op if type(op) is ReduceOp else op
    if (name := _OPS.get(kind)) is None:
        known = ", ".join(known.name for known in _OPS)
        raise BadValueError(f"the wiresum backend has no ReduceOp.{kind.name}; use one of {known}")
    return _ON_BOOL.get(name, name) if tensor.dtype is torch.bool else name


def dense(tensor: Buffer) -> Any:
    """The tensor itself, unless the engine cannot reach its elements."""
    if isinstance(tensor, Joined):
        return tensor
    if not (tensor.is_cpu or tensor.is_cuda):
        raise BadTypeError(
            "the wiresum backend takes tensors on the CPU or a CUDA GPU, and this one is on "
            f"{tensor.device}; move it with .cpu(), or use a group of another backend"
        )
    if tensor.layout is not torch.strided:
        raise BadTypeError(
            f"the wiresum backend takes dense tensors, and this one is {tensor.layout}; "
            "use .to_dense(). Only all_reduce takes a torch.sparse_coo"
        )
    return tensor


def movable(tensor: Buffer) -> Buffer:
    """For a call that only moves elements: 8-bit floats, which the engine lacks, go as bytes."""
    if isinstance(tensor, Joined):
        return Joined([movable(each) for each in tensor.tensors])
    narrow = tensor.dtype.itemsize == 1 and tensor.dtype.is_floating_point
    return dense(tensor).view(torch.uint8) if narrow else dense(tensor)


def only(items: Sequence[Tensor]) -> Tensor:
    """torch wraps arguments in a list, from when a process could drive several devices."""
    if isinstance(items, Tensor) or len(items) != 1:
        raise BadValueError("the wiresum backend takes a list of exactly one tensor, or one list")
    return items[0]


def counts_by_rank(tensors: Sequence[Tensor], size: int, dtype: torch.dtype) -> list[int]:
    """The elements in each tensor of a list that must have one for every rank."""
    if len(tensors) != size:
        raise BadValueError(f"the list has {len(tensors)} tensors, but the group has {size} ranks")
    for tensor in tensors:
        if dense(tensor).dtype != dtype:
            raise BadTypeError(f"the list has a tensor of {tensor.dtype} in a call with {dtype}")
    return [tensor.numel() for tensor in tensors]


def counts_of_rows(tensor: Tensor, rows: Sequence[int], size: int) -> list[int]:
    """The elements in each rank's rows of `tensor`. No `rows` means equal shares."""
    length = len(tensor) if tensor.dim() else 1
    shares = rows or [length // size] * size
    width = tensor.shape[1:].numel()
    # Of negative shares, and of too many rows, the communicator tells every rank.
    told = width > 0 and (min(shares) < 0 or sum(shares) > length)
    if len(shares) != size or (not told and (min(shares) < 0 or sum(shares) != length)):
        how = f"as {list(rows)}" if rows else "equally"
        raise BadValueError(f"cannot split {length:,} rows {how} among {size} ranks")
    return [share * width for share in shares]


def require_count(count: int, tensor: Tensor, rank: int) -> None:
    if count != tensor.numel():
        raise BadValueError(
            f"the list's tensor for rank {rank} has {count:,} elements, "
            f"but this rank's own tensor has {tensor.numel():,}"
        )


def are_alike(tensors: Sequence[Tensor]) -> bool:
    return len({(tensor.dtype, tensor.device) for tensor in tensors}) == 1


def _are_worth_joining(tensors: Sequence[Tensor]) -> bool:
    """They must lie apart, since a rank may pass on what it has received into one of them."""
    if sum(tensor.nbytes for tensor in tensors) < _WORTH_JOINING * len(tensors):
        return False
    if not (are_alike(tensors) and all(map(as_plain, tensors))):
        return False
    spans = sorted((tensor.data_ptr(), tensor.nbytes) for tensor in tensors)
    return all(start + size <= following for (start, size), (following, _) in pairwise(spans))


def room_for(tensors: Sequence[Tensor]) -> Buffer:
    """One buffer for them all. If they are long or on a GPU, that is the tensors themselves."""
    if any(tensor.is_cuda for tensor in tensors):
        if not are_alike(tensors):
            kinds = dict.fromkeys(f"{tensor.dtype} on {tensor.device}" for tensor in tensors)
            raise BadTypeError(
                f"a list with a tensor on a GPU must be all of one dtype and on one device, "
                f"but this has {' and '.join(kinds)}"
            )
        return Joined(list(tensors))
    if _are_worth_joining(tensors):
        return Joined(list(tensors))
    count = sum(tensor.numel() for tensor in tensors)
    return torch.empty(count, dtype=tensors[0].dtype, device="cpu")


def pack(tensors: Sequence[Tensor]) -> Buffer:
    """The tensors, end to end."""
    packed = room_for(tensors)
    if not isinstance(packed, Joined):
        copy(_pieces(packed, tensors), tensors)
    return packed


def unpack(packed: Tensor, tensors: Sequence[Tensor]) -> None:
    copy(tensors, _pieces(packed, tensors))


def copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    # The one mode that may write to any tensor: parameters, and those made for inference.
    with torch.inference_mode():
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)


def _pieces(packed: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    pieces = packed.split_with_sizes([tensor.numel() for tensor in tensors])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]
