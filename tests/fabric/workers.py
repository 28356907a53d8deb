"""What the fabric tests run on each rank. A function's value is printed as JSON."""

import contextlib
import hashlib
import itertools
import json
import multiprocessing
import os
import re
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import wiresum
from tests.collectives import IN_PLACE, Trial
from tests.tensors import FLOATS, INTEGERS, assert_sum, dtype_of, random_tensor
from wiresum.wire import Block, Kind

TIMEOUT = 120  # seconds; only a hang takes so long


def in_turn(comm, *jobs):
    """Each job is NAME:SIZE. It runs on that many of the first ranks, in a world of their own."""
    results = []
    for name, size in (job.split(":") for job in jobs):
        result, os.environ["WORLD_SIZE"] = None, size
        if comm.rank < int(size):
            with wiresum.init(TIMEOUT) as own:
                result = globals()[name](own)
        results.append(result)
        comm.barrier()
    return results


def every_dtype(comm):
    """Checks each sum, and returns a digest of all their bits."""

    def tensor(dtype, count, rank):
        x = random_tensor(dtype, count, [count, rank])
        if dtype in FLOATS and count == 5000 and rank < 2:
            x[[8, 7 + 4000 * rank]] = [-np.inf, np.nan] if rank else np.inf
        return x

    digest = hashlib.sha256()
    cases = [(dtype, 5000, op) for dtype in FLOATS + INTEGERS for op in ("sum", "avg")]
    cases += [("float32", count, "sum") for count in (0, 1, 2047, 2048, 2049, 300_000)]
    for turn, (dtype, count, op) in enumerate(cases):
        # Odd ranks pass a strided view.
        x = np.empty(2 * count, dtype_of(dtype))[:: -2 if comm.rank % 2 else 1][:count]
        x[:] = tensor(dtype, count, comm.rank)
        comm.allreduce(x, op, algorithm="network")
        # The digests show that all ranks have the same, so they take turns to check it.
        if count and turn % comm.size == comm.rank:
            assert_sum(x, [tensor(dtype, count, rank) for rank in range(comm.size)], op)
        digest.update(x.tobytes())
    return {"digest": digest.hexdigest(), **comm.stats()}


def from_own_nic(comm):
    """Sums in the switches. Returns its variables, and where a plain connection starts from."""
    x = random_tensor("int32", 100_000, comm.rank)
    comm.allreduce(x, algorithm="network")
    assert_sum(x, [random_tensor("int32", 100_000, rank) for rank in range(comm.size)])
    with socket.create_server(("", 0)) as server:
        port = int(comm.broadcast(np.array([server.getsockname()[1]]))[0])
        with socket.create_connection((os.environ["MASTER_ADDR"], port)) as connection:
            source = connection.getsockname()[0]
            comm.barrier()
    names = "LOCAL_RANK", "LOCAL_WORLD_SIZE", "WIRESUM_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"
    return [*(os.environ[name] for name in names), source]


def queued_sums(comm):
    """Two queues sum in the switches beside a plain call. Ranks fill them in different orders."""

    def tensor(dtype, turn, rank):
        return (random_tensor(dtype, 30_000, [turn, rank]) * 0.01**turn).astype(dtype)

    lanes = []
    for dtype in "float32", "int32":
        x = np.empty(30_000, dtype)
        lanes.append((comm.queue(), comm.allreduce_init(x, algorithm="network"), x, []))
    comm.match([request for _, request, _, _ in lanes])
    for queue, request, x, sums in lanes[:: -1 if comm.rank % 2 else 1]:
        for turn in range(4):
            queue.enqueue_compute(partial(np.copyto, x, tensor(x.dtype.name, turn, comm.rank)))
            queue.enqueue_start(request)
            queue.enqueue_wait(request)
            queue.enqueue_compute(lambda x=x, sums=sums: sums.append(x.copy()))
    assert (comm.allreduce(np.ones(30_000, "i4"), algorithm="network") == comm.size).all()
    for queue, *_ in lanes:
        queue.wait()
    stats = comm.stats()
    for _, _, x, sums in lanes:
        assert len(sums) == 4
        for turn, total in enumerate(sums):
            plain = comm.allreduce(tensor(x.dtype.name, turn, comm.rank), algorithm="network")
            assert np.array_equal(total, plain)
    return stats


def beside_sentinels(comm):
    """A plain sum, a mismatched one and two persistent ones. Returns a digest of their bits."""
    inputs = [random_tensor("float32", 400_000, rank) for rank in range(comm.size)]
    inputs[1][::50] = -1e9
    own = inputs[comm.rank]
    x = own.copy()
    with contextlib.suppress(wiresum.MismatchError):
        comm.allreduce(x, algorithm="network" if comm.rank == 2 else "auto")
    assert np.array_equal(x, own)

    total = comm.allreduce(own.copy())
    if comm.rank == 0:
        assert_sum(total, inputs, "sum", "auto")
    request, queue = comm.allreduce_init(x), comm.queue()
    comm.match(request)
    for _ in range(2):
        x[:] = own
        queue.enqueue_start(request)
        queue.enqueue_wait(request)
        queue.wait()
        assert np.array_equal(x, total)
    assert comm.stats()["choices"] == {"allreduce": "network", "allreduce_init": "network"}
    return hashlib.sha256(total).hexdigest()


def from_a_gpu(comm, driver):
    """In the switches too, a simulated GPU's tensors get the CPU's bits. Some sums are faint."""
    from tests.gpu.simulated import SimulatedGpu
    from tests.gpu.test_collectives import beside_the_cpu

    gpu = SimulatedGpu(driver, comm.rank)
    for name in "allreduce", "reduce", "broadcast", "reduce_scatter", "allgather":
        count = 600_001 if name in IN_PLACE else 150_001
        beside_the_cpu(comm, gpu, Trial(name, comm.size, count, "float32", root=1), "network")
    trial = Trial("allreduce", comm.size, 600_001, "float32")
    trial.inputs[1][::50] = -1e9
    beside_the_cpu(comm, gpu, trial, "hierarchical")
    return comm.stats()["blocks"]


def in_the_switches(comm):
    """Each rank sees only its own result, so the ranks swap them before all are checked."""
    digest = hashlib.sha256()
    for name in ("reduce", "broadcast", "reduce_scatter", "allgather"):
        trial = Trial(name, comm.size, 70_001, "float32", root=1)
        trial.call(comm, algorithm="network")
        for rank, out in enumerate(trial.outputs):
            digest.update(comm.broadcast(out, rank, "ring").tobytes())
        trial.check("network-anywhere")
    with comm.split(comm.rank > 0) as group:
        total = group.allreduce(np.ones(5000), algorithm="network")
        assert set(total) == {group.size}
    return digest.hexdigest(), comm.stats()["blocks"]


def in_two_levels(comm, size):
    inputs = [random_tensor("int32", int(size) // 4, rank) >> 8 for rank in range(comm.size)]
    assert_sum(comm.allreduce(inputs[comm.rank].copy(), algorithm="hierarchical"), inputs)
    return comm.stats()["algorithms"]


def choice_for_a_broadcast(comm):
    assert set(comm.broadcast(np.full(20_000, comm.rank), root=2)) == {2}
    return comm.stats()["choices"]["broadcast"]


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
    """Rank 2 keeps the communicator open until the others have timed out."""
    message = None
    with wiresum.init(TIMEOUT) as doomed:
        doomed._set_timeout(2)
        comm.barrier()
        try:
            if comm.rank != 2:
                doomed.allreduce(np.ones(100_000, np.float32), algorithm="network")
        except wiresum.TimeoutError as error:
            message = str(error)
        comm.barrier()
    return message


def end_after_each_call(comm):
    """Each call is the last act of a forked rank, which ends without closing or exit handlers."""

    def in_switches(own):
        inputs = [random_tensor("int32", 60_000, rank) for rank in range(own.size)]
        assert_sum(own.allreduce(inputs[own.rank].copy(), algorithm="network"), inputs)

    def over_tcp(own):
        """Rank 0 sends to a rank that may have ended, which makes that one's kernel reset."""
        if own.rank:
            return own.send(np.full(100_000, own.rank), 0)
        receives = [own.recv(np.empty(100_000, int), None, async_op=True) for _ in own._ranks[1:]]
        while not all(receive.is_completed() for receive in receives):
            for peer in own._ranks[1:]:
                own.send(b"", peer, async_op=True)
            time.sleep(0.005)
        assert sorted(receive.wait()[-1] for receive in receives) == list(own._ranks[1:])
        return None

    def rank(call):
        own = wiresum.init()
        call(own)
        os._exit(0)

    statuses = []
    for call in (in_switches, over_tcp):
        (child := multiprocessing.get_context("fork").Process(target=rank, args=(call,))).start()
        child.join()
        statuses.append(child.exitcode)
        comm.barrier()
    return statuses


def drop_requests(comm):
    """By how many MiB 200 persistent sums, each dropped after one start, make it grow."""
    queue, x, sizes = comm.queue(), np.ones(250_000, np.float32), []
    for _ in range(200):
        comm.match(request := comm.allreduce_init(x, "avg", "network"))
        queue.enqueue_start(request)
        queue.enqueue_wait(request)
        queue.wait()
        sizes.append(resident())
    return sizes[-1] - sizes[10]


def resident():
    """In MiB."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def inspect(comm):
    """Rank 0 asks the controller while all sum, and again once they have stopped."""

    asking = comm.rank == 0 and subprocess.Popen(
        ["wiresum", "ctl", "slots", "--json", "--watch"], stdout=subprocess.PIPE
    )
    live = []
    for _ in range(100):
        work = comm.allreduce(np.ones(500_000, np.float32), algorithm="network", async_op=True)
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


def ask(*words):
    """Nothing while the controller is away."""
    done = subprocess.run(["wiresum", "ctl", *words, "--json"], capture_output=True, check=False)
    return json.loads(done.stdout or "[]")


def sum_until(comm, awaited):
    """Checks sums until `ctl events` has told all of these. Rank 0 returns the other topics."""
    for call in range(2000):
        inputs = [random_tensor("int32", 30_000, [call, rank]) for rank in range(comm.size)]
        work = comm.allreduce(inputs[comm.rank].copy(), algorithm="network", async_op=True)
        told = comm.rank == 0 and {f"{e['event']}:{e['subject']}" for e in ask("events")}
        assert_sum(work.wait(), inputs)
        if comm.allreduce(np.array([bool(told) and told >= set(awaited.split(","))], "i4"))[0]:
            return comm.rank == 0 and {
                topic: ask(topic) for topic in ("switches", "links", "routes")
            }
    raise AssertionError(f"only {told}")


def sum_for_ever(comm):
    comm._set_timeout(4)
    while True:
        comm.allreduce(np.ones(50_000, np.float32), algorithm="network")


def two_jobs_and_strays(comm):
    """Two communicators sum at once, while junk arrives at both their ports."""
    with wiresum.init() as other, socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stray:
        ports = [
            int(line.split()[1][-4:], 16)
            for line in Path("/proc/self/net/udp").read_text().splitlines()[1:]
        ]
        inputs = [
            [random_tensor("int64", 40_000, [j, r]) for r in range(comm.size)] for j in range(2)
        ]
        works = [
            c.allreduce(x[comm.rank].copy(), algorithm="network", async_op=True)
            for c, x in zip((comm, other), inputs, strict=True)
        ]
        neighbour = os.environ["WIRESUM_HOSTS"].split(",")[comm.rank - 1]
        stale = bytes(Block(kind=Kind.REPLY, job=1, count=comm.size))
        cut_off = bytes(Block(words=4))
        for port, junk in itertools.product(ports, (b"", b"junk", stale, cut_off)):
            stray.sendto(junk, (neighbour, port))
        for work, x in zip(works, inputs, strict=True):
            assert_sum(work.wait(), x)
        time.sleep(0.3)
        comm.barrier()
        return [c.stats()["discarded"] for c in (comm, other)]


def until_told(comm, path):
    """Sums until a file appears."""
    print(json.dumps(os.environ["WIRESUM_FABRIC"]), flush=True)
    deadline = time.monotonic() + TIMEOUT
    while True:
        told = Path(path).exists() or time.monotonic() > deadline
        if comm.allreduce(np.array([told], "i4"))[0]:
            return "done"
        assert comm.allreduce(np.ones(50_000, np.float32), algorithm="network")[0] == comm.size


def outlast_a_partition(comm):
    """Rank 0 cuts the fabric in two. Each rank tells how it fared."""
    if comm.rank == 0:
        subprocess.run(["wiresum", "ctl", "fault", "down:leaf0-spine0@3s"], check=True, stdout=2)
    comm.barrier()
    comm._set_timeout(4)
    try:
        with contextlib.suppress(wiresum.TimeoutError):
            while True:
                comm.allreduce(np.ones(50_000, np.float32), algorithm="network")
        comm._set_timeout(6)
        answer, comm = comm.agree(False), comm.shrink()
    except wiresum.PeerLostError as error:
        return str(error)
    total = comm.allreduce(np.full(50_000, comm.rank + 1.0), algorithm="network")
    return answer, comm.parent_ranks, set(total) == {sum(range(comm.size + 1))}


if __name__ == "__main__":
    BEFORE_INIT = resident()
    with wiresum.init(TIMEOUT) as communicator:
        print(json.dumps(globals()[sys.argv[1]](communicator, *sys.argv[2:])))
