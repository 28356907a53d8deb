"""One rank of `wiresum bench`. Rank 0 prints a line of JSON for each size and library."""

import dataclasses
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

import wiresum

Array = npt.NDArray[Any]

_TIMEOUT = 600  # seconds: ranks wait for each other to import torch, and for gloo on slow links


@dataclasses.dataclass(frozen=True)
class Sweep:
    sizes: list[int]  # bytes
    dtype: str
    op: str
    algorithm: str
    iterations: int
    warmup: int
    against: list[str]
    seed: int


def dtype_of(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")  # teaches NumPy the name, but is slow to load
    return np.dtype(name)


def _values(sweep: Sweep, rank: int, ranks: int, count: int) -> Array:
    """Random whole numbers, so small that every dtype holds their sum exactly in any order."""
    digits = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}
    bits = digits.get(sweep.dtype, 8 * dtype_of(sweep.dtype).itemsize - 1)
    bound = max(2, min(1 << 31, (1 << bits) // ranks))
    return np.random.default_rng([sweep.seed, rank]).integers(bound, size=count, dtype=np.uint32)


def _expected(sweep: Sweep, ranks: int, count: int) -> Array:
    total = np.zeros(count, np.int64)
    for rank in range(ranks):
        total += _values(sweep, rank, ranks, count)
    return (total / ranks if sweep.op == "avg" else total).astype(dtype_of(sweep.dtype))


def _interface_bytes() -> Array:
    """Sent and received, as the kernel counts them on this host's one link."""
    for line in Path("/proc/self/net/dev").read_text().splitlines():
        name, _, counts = line.partition(":")
        if name.strip() == os.environ["GLOO_SOCKET_IFNAME"]:
            return np.array(counts.split(), np.int64)[[8, 0]]
    raise LookupError("this host has no interface")


def _gloo(sweep: Sweep) -> Callable[[Array], object]:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")

    def allreduce(x: Array) -> None:
        tensor = torch.frombuffer(x.view(np.uint8), dtype=getattr(torch, sweep.dtype))
        dist.all_reduce(tensor)
        if sweep.op == "avg":  # which gloo lacks
            tensor.copy_(tensor.double() / dist.get_world_size())

    return allreduce


def _measure(
    comm: wiresum.Communicator, sweep: Sweep, allreduce: Callable[[Array], object], count: int
) -> dict[str, Any]:
    values = _values(sweep, comm.rank, comm.size, count).astype(dtype_of(sweep.dtype))
    expected = _expected(sweep, comm.size, count)
    x = np.empty_like(values)
    # For each rank and iteration: seconds, bytes sent, bytes received, wrong elements.
    samples = np.zeros((comm.size, sweep.warmup + sweep.iterations, 4))
    for sample in samples[comm.rank]:
        x[:] = values
        before = _interface_bytes()
        comm.barrier()
        started = time.perf_counter()
        allreduce(x)
        sample[0] = time.perf_counter() - started
        comm.barrier()
        sample[1:3] = _interface_bytes() - before
        sample[3] = np.count_nonzero(x != expected)
    timed = comm.allreduce(samples, algorithm="recursive")[:, sweep.warmup :]
    sent, received = timed[..., 1:3].mean(axis=1).max(axis=0) / x.nbytes
    return {
        "bytes": x.nbytes,
        "count": count,
        "seconds": np.median(timed[..., 0].max(axis=0)),
        "sent_ratio": sent,
        "received_ratio": received,
        "wrong": int(samples[..., 3].sum()),
    }


def main() -> None:
    sweep = Sweep(**json.loads(sys.argv[1]))
    with wiresum.init(timeout=_TIMEOUT) as comm:
        libraries: dict[str, Callable[[Array], object]] = {
            "wiresum": lambda x: comm.allreduce(x, sweep.op, sweep.algorithm)
        }
        if "gloo" in sweep.against:
            libraries["gloo"] = _gloo(sweep)
        for size in sweep.sizes:
            for library, allreduce in libraries.items():
                row = _measure(comm, sweep, allreduce, size // dtype_of(sweep.dtype).itemsize)
                if comm.rank == 0:
                    print(json.dumps({"library": library, **row}), flush=True)
        if "gloo" in sweep.against:
            sys.modules["torch.distributed"].destroy_process_group()


if __name__ == "__main__":
    main()
