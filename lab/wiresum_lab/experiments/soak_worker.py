"""One rank of `wiresum soak`: random collectives, each checked, and then one that must fail."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

import wiresum
from wiresum._bootstrap.membership import named_reducers

from ..model.workloads import dtype_of
from .trial_worker import wait_for_start

_DTYPES = ["float32", "float32", "float64", "float16", "bfloat16", "int8", "int32", "int64"]
_ALGORITHMS = ["network"] * 6 + ["auto", "ring", "recursive"]
_ALGORITHMS += ["reducers"] * 6 * bool(named_reducers())
_MOST_ELEMENTS = 150_000

STALL, _SETTLING = 60.0, 5.0  # seconds

# Files beside the one that starts the workers. The first appears when no more will be replaced.
# The second gets a line for each wrong sum at once, since its finder may be the next to be killed.
MAY_END, WRONG_SUMS = "may-end", "wrong-sums"


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _is_right(comm: wiresum.Communicator, seed: int, call: int) -> bool:
    """Every rank draws the same call, and every rank's input for it."""
    generator = np.random.default_rng([seed, call])
    dtype, algorithm = dtype_of(generator.choice(_DTYPES)), str(generator.choice(_ALGORITHMS))
    if comm.size == int(os.environ["LOCAL_WORLD_SIZE"]):
        algorithm = "auto"  # the one host that is left has no switch between its ranks
    length = int(_MOST_ELEMENTS ** (generator.random() ** 0.5))
    # Floats are whole numbers, whose sum is exact until it is rounded to the dtype.
    exact = dtype if dtype.kind == "i" else np.dtype(np.int16)
    least, most = (np.iinfo(exact).min, np.iinfo(exact).max) if dtype.kind == "i" else (-60, 59)
    total = np.zeros(length, exact)
    for rank in range(comm.size):  # all inputs at once would pass for growth in wiresum's memory
        total += (term := generator.integers(least, most, length, exact, endpoint=True))
        if rank == comm.rank:
            own = term.astype(dtype)
    result, expected = comm.allreduce(own, algorithm=algorithm), total.astype(dtype)
    if (wrong := np.flatnonzero(result != expected)).size:
        first, choice = wrong[0], comm.stats()["choices"]["allreduce"]
        print(
            f"call {call}, of {result.size:,} {dtype} by {choice}: {wrong.size:,} elements are "
            f"wrong; number {first} is {result[first]}, not {expected[first]}",
            file=sys.stderr,
        )
    return not wrong.size


def _in_use() -> dict[str, int]:
    folders = {"threads": "/proc/self/task", "descriptors": "/proc/self/fd"}
    return {what: len(list(Path(folder).iterdir())) for what, folder in folders.items()}


def _gained(before: dict[str, int]) -> dict[str, int]:
    """What a closed communicator held may take a moment to go."""
    deadline = time.monotonic() + _SETTLING
    while True:
        gained = {what: count - before[what] for what, count in _in_use().items()}
        if max(gained.values()) <= 0 or time.monotonic() > deadline:
            return gained
        time.sleep(0.1)


class _Member:
    """Only a death may fail a call. Any other error ends the worker, and so fails the soak."""

    def __init__(self, comm: wiresum.Communicator, folder: Path, seed: int) -> None:
        self.comm, self._folder, self._seed = comm, folder, seed
        self._told: wiresum.Communicator | None = None  # the last in which all knew the next call
        self.calls = 0
        self.counts = {"lost": 0, "baseless": 0, "repairs": 0}

    def sum_once(self) -> None:
        """Tries until the call has succeeded on every member."""
        while not self.comm.agree(self._attempt()):
            size = self.comm.size
            self._move_to(self.comm.shrink())
            self.counts["baseless"] += self.comm.size == size
        self.calls, self._told = self.calls + 1, self.comm

    def grow(self) -> None:
        if (grown := self.comm.grow()) is not self.comm:
            self._move_to(grown)

    def _attempt(self) -> bool:
        try:
            if self.comm is not self._told:
                self.calls = int(self.comm.allreduce(np.array([self.calls]), "max")[0])
            if not _is_right(self.comm, self._seed, self.calls):
                with (self._folder / WRONG_SUMS).open("a") as file:
                    print(self.calls, file=file)
        except wiresum.PeerLostError:
            return False
        return True

    def _move_to(self, comm: wiresum.Communicator) -> None:
        self.counts["lost"] += len(set(range(self.comm.size)) - set(comm.parent_ranks))
        self.counts["repairs"] += self.comm.stats()["repairs"]
        self.comm = comm


def main() -> None:
    start, collectives, seed = Path(sys.argv[1]), *map(int, sys.argv[2:])
    is_newcomer = os.environ["WIRESUM_RESTARTS"] != "0"
    comm = wiresum.join(timeout=STALL) if is_newcomer else wiresum.init(timeout=STALL).grow()
    member, before, resident = _Member(comm, start.parent, seed), _in_use(), []
    del comm  # or the first communicator would never be freed
    wait_for_start(start)
    while True:
        member.sum_once()
        resident.append(_resident_bytes())
        if member.calls >= collectives and member.comm.agree(start.with_name(MAY_END).exists()):
            break
        member.grow()

    with member.comm as comm:
        member.counts["repairs"] += comm.stats()["repairs"]
        result = {"rank": comm.rank, "calls": member.calls, **member.counts}
        if not is_newcomer:
            # The first half lets the allocator and the caches reach their size.
            result["memory"] = max(resident) - max(resident[: len(resident) // 2 + 1])
            result |= _gained(before)
        comm.barrier()
        print(json.dumps(result), flush=True)
        try:
            while True:
                comm.allreduce(np.ones(16, np.float32))
        except wiresum.PeerLostError as error:
            print(json.dumps({**result, "error": str(error)}), flush=True)


if __name__ == "__main__":
    main()
