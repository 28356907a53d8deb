"""One rank of the benchmarks that gpu.py runs. Each times two ways in turn, and checks both."""

import json
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from ddp_step import WIDTH, Trainer

import wiresum
import wiresum.torch
from wiresum._device.buffers import view_of
from wiresum._persistent.halo import strips

LIFE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "life.py"))

Result = tuple[str, float, str, float]  # what, our seconds, against whom, and their seconds


def in_turn(ways: list[Callable[[], object]], repeats: int, warmup: int = 2) -> list[float]:
    """The median of the slowest rank's seconds, until its device has finished too."""
    seconds = torch.zeros(len(ways), warmup + repeats, device="cpu")
    for repeat in range(warmup + repeats):
        for number, way in enumerate(ways):
            torch.cuda.synchronize()
            dist.barrier()
            began = time.perf_counter()
            way()
            torch.cuda.synchronize()
            seconds[number, repeat] = time.perf_counter() - began
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return [statistics.median(each[warmup:].tolist()) for each in seconds]


def require(right: object, what: str) -> None:
    if not right:
        sys.exit(f"rank {dist.get_rank()}: {what}")


def allreduce(comm: wiresum.Communicator, gloo: dist.ProcessGroup) -> Iterator[Result]:
    for label, size in ("4 KiB", 4 << 10), ("1 MiB", 1 << 20), ("64 MiB", 64 << 20):
        torch.manual_seed(comm.rank)
        ours = torch.rand(size // 4)
        theirs = ours.clone()
        ways = [partial(dist.all_reduce, ours), partial(dist.all_reduce, theirs, group=gloo)]
        mine, other = in_turn([*ways], 20)
        require(torch.allclose(ours, theirs, rtol=1e-4, atol=0), "the sums differ from gloo's")
        yield f"allreduce of {label}", mine, "gloo", other


def ddp(comm: wiresum.Communicator, gloo: dist.ProcessGroup) -> Iterator[Result]:
    trainers = [Trainer(group, layers=16) for group in (dist.group.WORLD, gloo)]
    torch.manual_seed(1 + comm.rank)
    batch = torch.randn(512, WIDTH)
    losses: list[list[torch.Tensor]] = [[], []]

    def step(which: int) -> None:
        losses[which].append(trainers[which].step(batch))

    mine, other = in_turn([partial(step, 0), partial(step, 1)], 20)
    ours, theirs = map(torch.stack, losses)
    require(torch.allclose(ours, theirs, rtol=1e-5, atol=0), "the losses differ from gloo's")
    gradients, expected = (trainer.gradients() for trainer in trainers)
    require((gradients - expected).norm() < 1e-4 * expected.norm(), "the gradients differ")
    yield "DDP step, 64 MiB of gradients", mine, "gloo", other


def pingpong(comm: wiresum.Communicator, _: dist.ProcessGroup) -> Iterator[Result]:
    for label, size in (
        ("4 KiB", 4 << 10),
        ("64 KiB", 64 << 10),
        ("256 KiB", 256 << 10),
        ("1 MiB", 1 << 20),
    ):
        mine, other = _pingpong(comm, size, steps=200)
        yield f"ping-pong of {label}, one way", mine, "blocking calls", other


def _pingpong(comm: wiresum.Communicator, size: int, steps: int) -> list[float]:
    peer, serves = 1 - comm.rank, comm.rank == 0
    torch.manual_seed(0)
    ball = torch.randint(256, [size], dtype=torch.uint8)
    queued, plain = torch.zeros(2, size, dtype=torch.uint8)
    send, receive = comm.send_init(ball if serves else queued, peer), comm.recv_init(queued, peer)
    comm.match([send, receive])
    queue = comm.queue(stream=torch.cuda.current_stream())

    def on_stream() -> None:
        both = [send, receive]
        for requests in [both] * steps if serves else [[receive], *[both] * (steps - 1), [send]]:
            queue.enqueue_start(requests)
            queue.enqueue_wait(requests)
        queue.wait()

    def blocking() -> None:
        for _ in range(steps):
            if serves:
                comm.send(ball, peer)
            comm.recv(plain, peer)
            if not serves:
                comm.send(plain, peer)

    seconds = in_turn([on_stream, blocking], 5, warmup=1)
    require(torch.equal(queued, ball) and torch.equal(plain, ball), "the ball has changed")
    return [each / (2 * steps) for each in seconds]


def life(comm: wiresum.Communicator, _: dist.ProcessGroup) -> Iterator[Result]:
    side, steps, repeats, grid = 256, 100, 3, (2, comm.size // 2)
    world = np.random.default_rng(0).integers(2, size=(grid[0] * side, grid[1] * side), dtype="u1")
    row, column = divmod(comm.rank, grid[1])
    own = np.s_[row * side : (row + 1) * side, column * side : (column + 1) * side]
    queued, plain = tiles = [torch.tensor(np.pad(world[own], 1)) for _ in range(2)]

    # Both ways launch a generation's kernels as one graph.
    generations = [torch.cuda.CUDAGraph() for _ in tiles]
    for tile, graph in zip(tiles, generations, strict=True):
        with torch.cuda.graph(graph):
            LIFE["generation"](tile)
    halo = comm.halo_init(queued, grid)
    comm.match(halo)
    queue = comm.queue(stream=torch.cuda.current_stream())
    edges = list(_edges(comm, plain, grid))

    def on_stream() -> None:
        for _ in range(steps):
            queue.enqueue_start(halo)
            queue.enqueue_wait(halo)
            generations[0].replay()
        queue.wait()

    def blocking() -> None:
        for _ in range(steps):
            for work in [start() for start in edges]:
                work.wait()
            generations[1].replay()

    mine, other = in_turn([on_stream, blocking], repeats, warmup=1)
    expected = LIFE["alone"](world, steps * (repeats + 1))[own]
    require(
        all((tile[1:-1, 1:-1].cpu().numpy() == expected).all() for tile in tiles), "wrong cells"
    )
    yield f"Game of Life, {side} x {side} a rank", mine / steps, "blocking calls", other / steps


def _edges(
    comm: wiresum.Communicator, tile: torch.Tensor, grid: tuple[int, int]
) -> Iterator[Callable[[], Any]]:
    """Plain calls for the strips that `halo_init` would cut from a tile of bytes."""
    like = np.empty(tile.shape, np.uint8)
    for view, sending, peer, tag in strips(
        view_of(like, True), comm.rank, comm.size, grid, 1, True, True
    ):
        cells = np.asarray(view.array)
        edge = tile.as_strided(cells.shape, tile.stride(), cells.ctypes.data - like.ctypes.data)
        yield partial(comm.send if sending else comm.recv, edge, peer, tag, async_op=True)


def main() -> None:
    results, *names = sys.argv[1:]
    dist.init_process_group("wiresum")
    gloo = dist.new_group(backend="gloo")
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    with wiresum.init() as comm, torch.device("cuda"), torch.cuda.stream(torch.cuda.Stream()):
        for name in names:
            for result in globals()[name](comm, gloo):
                if comm.rank == 0:
                    with Path(results).open("a") as file:
                        print(json.dumps(result), file=file)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
