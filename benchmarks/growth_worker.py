"""Sums a tensor and one ten times as long. Rank 0 prints the seconds and extra MiB of each."""

import ctypes
import json
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import wiresum

CALLS = 3


def forget_peak() -> None:
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def peak_mib() -> float:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) / 1024


def main() -> None:
    count = int(sys.argv[1]) // 4
    whole = np.full(10 * count, 0, np.float32)
    figures = []
    with wiresum.init() as comm:
        for x in whole[:count], whole:
            forget_peak()
            before, seconds = peak_mib(), []
            for _ in range(CALLS):
                x[:] = comm.rank
                comm.barrier()
                started = time.monotonic()
                comm.allreduce(x, algorithm="network")
                seconds.append(time.monotonic() - started)
                assert x.min() == x.max() == sum(range(comm.size))
            own = np.array([statistics.median(seconds), peak_mib() - before])
            figures.append(comm.allreduce(own, op="max").tolist())
        if comm.rank == 0:
            print(json.dumps(figures))


if __name__ == "__main__":
    main()
