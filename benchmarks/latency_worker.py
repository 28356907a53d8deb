"""Rank 0 prints the seconds of an 8-byte allreduce, ours and gloo's, with no barrier after."""

import json
import time
from functools import partial

import numpy as np
import torch
import torch.distributed as dist

import wiresum

BATCHES, CALLS = 9, 100


def main() -> None:
    dist.init_process_group("gloo")
    x = np.zeros(2, np.float32)
    with wiresum.init() as comm:
        calls = partial(comm.allreduce, x), partial(dist.all_reduce, torch.from_numpy(x))
        seconds = np.zeros((BATCHES, len(calls)))
        for batch, library in np.ndindex(seconds.shape):
            comm.barrier()
            started = time.monotonic()
            for _ in range(CALLS):
                x[:] = comm.rank
                calls[library]()
            seconds[batch, library] = (time.monotonic() - started) / CALLS
            assert x[0] == x[1] == sum(range(comm.size))
        comm.allreduce(seconds, op="max")
        if comm.rank == 0:
            print(json.dumps(np.median(seconds, axis=0).tolist()))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
