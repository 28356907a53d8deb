"""Sums a tensor in the switches again and again, checks every sum, and prints how long it took.

    wiresum run -- python examples/repeat.py --calls 10

docs/tutorial.md uses it to keep a fabric busy.
"""

import argparse
import time

import numpy as np
import numpy.typing as npt

import wiresum

ELEMENTS = 250_000  # 1 MB of float32


def tensor(rank: int, call: int) -> npt.NDArray[np.float32]:
    """Small whole numbers, whose sums are exact. Any rank can work out any other's."""
    return np.random.default_rng([rank, call]).integers(-1000, 1000, ELEMENTS).astype(np.float32)


parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("--calls", type=int, default=300, help="how many sums")
calls = parser.parse_args().calls

with wiresum.init() as comm:
    for call in range(calls):
        x = tensor(comm.rank, call)
        expected = sum(tensor(rank, call) for rank in range(comm.size))
        comm.barrier()
        start = time.monotonic()
        comm.allreduce(x, algorithm="network")
        seconds = time.monotonic() - start
        if not (x == expected).all():
            raise SystemExit(f"sum {call} is wrong")
        if comm.rank == 0:
            rate = 8 * x.nbytes / seconds / 1e6
            print(f"sum {call} is right: {seconds:.2f} s, {rate:.1f} Mbit/s", flush=True)
