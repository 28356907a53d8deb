"""What the fabric tests run on each rank. A function's value is printed as JSON."""

import hashlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import wiresum
from tests.tensors import FLOATS, INTEGERS, assert_sum, random_tensor


def every_dtype(comm):
    """Checks each sum, and returns a digest of all their bits."""
    digest = hashlib.sha256()
    cases = [(dtype, 5000, op) for dtype in FLOATS + INTEGERS for op in ("sum", "avg")]
    cases += [("float32", count, "sum") for count in (0, 1, 2047, 2048, 2049, 300_000)]
    for dtype, count, op in cases:
        inputs = [random_tensor(dtype, count, [count, rank]) for rank in range(comm.size)]
        if dtype in FLOATS and count == 5000:
            inputs[0][[7, 8]], inputs[-1][[8, 4000]] = np.inf, [-np.inf, np.nan]
        # Odd ranks pass a strided view.
        x = np.empty(2 * count, inputs[0].dtype)[:: -2 if comm.rank % 2 else 1][:count]
        x[:] = inputs[comm.rank]
        comm.allreduce(x, op, algorithm="network")
        if count and comm.size > 1:
            assert_sum(x, inputs, op)
        elif comm.size == 1:
            assert x.tobytes() == inputs[0].tobytes()
        digest.update(x.tobytes())
    return {"digest": digest.hexdigest(), **comm.stats()}


def huge(comm, mebibytes):
    """Returns the MiB of memory that summing took, beyond the tensor."""

    def resident(key):
        return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    piece, count = 1 << 16, int(mebibytes) << 18
    x = np.empty(count, np.float32)[:: -1 if comm.rank else 1]
    values = [np.random.default_rng(r).integers(1000, size=piece) for r in range(comm.size)]
    for algorithm in ("network", "ring"):
        for index in range(count // piece):
            x[index * piece : (index + 1) * piece] = values[comm.rank] + index
        comm.allreduce(x, algorithm=algorithm)
        for index in range(count // piece):
            assert (x[index * piece : (index + 1) * piece] == sum(values) + comm.size * index).all()
    return resident("VmHWM") - BEFORE_INIT - int(mebibytes)


def disagree(comm):
    x = random_tensor("float32", 100_000 + (comm.rank == 1), comm.rank)
    before = x.copy()
    try:
        comm.allreduce(x, algorithm="network")
    except wiresum.MismatchError as error:
        untouched = np.array_equal(x, before)
        return str(error), untouched, float(comm.allreduce(np.ones(5000), algorithm="network")[0])
    return None


def one_never_calls(comm):
    if comm.rank == 2:
        time.sleep(TIMEOUT + 1)
        return None
    try:
        comm.allreduce(np.ones(100_000, np.float32))
    except wiresum.TimeoutError as error:
        return str(error)
    return None


def inspect(comm):
    """Rank 0 asks the controller while all sum, and again once they have stopped."""

    def ask(*words):
        return json.loads(subprocess.check_output(["wiresum", "ctl", *words, "--json"]))

    asking = comm.rank == 0 and subprocess.Popen(
        ["wiresum", "ctl", "slots", "--json", "--watch"], stdout=subprocess.PIPE
    )
    live = []
    for _ in range(100):
        work = comm.allreduce(np.ones(500_000, np.float32), async_op=True)
        if asking:
            live = json.loads(asking.stdout.readline())
        work.wait()
        if comm.allreduce(np.array([len(live)]))[0]:
            break
    if not asking:
        return None
    asking.kill()
    time.sleep(2)  # more than a lifetime
    return {"live": live, "left": ask("slots"), "counters": ask("counters", "--switch", "leaf1")}


def until_told(comm, path):
    """Sums until a file appears."""
    print(json.dumps(os.environ["WIRESUM_FABRIC"]), flush=True)
    deadline = time.monotonic() + 120
    while not comm.allreduce(np.array([Path(path).exists() or time.monotonic() > deadline], "i4"))[
        0
    ]:
        assert comm.allreduce(np.ones(50_000, np.float32))[0] == comm.size
    return "done"


if __name__ == "__main__":
    TIMEOUT = 3 if sys.argv[1] == "one_never_calls" else 60
    BEFORE_INIT = (
        int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    )
    with wiresum.init(TIMEOUT) as communicator:
        print(json.dumps(globals()[sys.argv[1]](communicator, *sys.argv[2:])))
