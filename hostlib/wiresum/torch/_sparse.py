"""The sum of sparse tensors: every rank gathers all entries, and adds them in rank order."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._errors import BadTypeError, BadValueError, MismatchError, _disagreement
from ._membership import Membership
from ._resolver import Call, Task
from ._tensors import dense

_NOTE_BYTES = 512  # room for a tensor's description and its number of entries


def start_sparse_sum(membership: Membership, x: Tensor, op: str) -> tuple[list[Call], Task]:
    """The calls, and what then puts their sum in `x`. It first waits for every rank's count."""
    if op not in ("sum", "avg"):
        raise BadValueError(f"sparse tensors take ReduceOp.SUM or AVG of numbers, not op={op}")
    if op == "avg" and not (x.is_floating_point() or x.is_complex()):
        raise BadTypeError(f"op=avg does not apply to {x.dtype}")
    comm, own = membership.comm, x.detach().coalesce()
    parts = dense(own.indices().t()).cpu(), own.values().cpu()  # each has a row for every entry
    counts = _counts(membership, own, op)
    gathered = [part.new_zeros(comm.size, max(counts), *part.shape[1:]) for part in parts]
    calls = []
    for whole, part in zip(gathered, parts, strict=True):
        whole[comm.rank, : len(part)] = part
        calls.append(comm.allgather(whole, whole[comm.rank], async_op=True))

    def deliver() -> None:
        # A sparse tensor takes over the indices and values that it is given, so these must be
        # made in the mode that it was made in.
        with torch.inference_mode(x.is_inference()), torch.no_grad():
            indices, values = (
                torch.cat([rows[:count] for rows, count in zip(whole, counts, strict=True)])
                for whole in gathered
            )
            entries = torch.sparse_coo_tensor(indices.t(), values, x.shape, check_invariants=True)
            total = entries.coalesce()
            x.copy_((total / comm.size if op == "avg" else total).to(x.device))
        if x.is_cuda:  # another thread, with another stream, may be the one that waits
            torch.cuda.current_stream(x.device).synchronize()

    return calls, deliver


def _counts(membership: Membership, x: Tensor, op: str) -> list[int]:
    """Every rank's number of entries, provided that they agree on all else."""
    digest = (
        f"allreduce with sparse {x.dtype} of shape {list(x.shape)}, "
        f"sparse_dim={x.sparse_dim()}, op={op}"
    )
    note = json.dumps([digest, len(x.values())]).encode().ljust(_NOTE_BYTES)
    notes: Any = np.empty((membership.comm.size, len(note)), np.uint8)
    membership.comm.allgather(notes, note)
    digests, counts = zip(*(json.loads(row.tobytes()) for row in notes), strict=True)
    if len(set(digests)) > 1:
        raise MismatchError(
            f"the ranks disagree: {_disagreement(digests, membership.global_ranks)}"
        )
    return list(counts)
