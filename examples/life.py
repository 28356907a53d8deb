"""The Game of Life on a torus, with a tile on each rank and all generations in one queue.

    wiresum run --link-rate unshaped -- python examples/life.py

With Numba installed, the interpreter has no part in any generation. Without, the compute step is a
Python function, which needs the GIL.
"""

import argparse
import importlib.util
import math
import time
from typing import Any

import numpy as np
import numpy.typing as npt

import wiresum

Cells = npt.NDArray[np.uint8]


def generation(tile: Cells) -> None:
    """Replaces all but the ghost cells at the rim."""
    rows = tile[:-2] + tile[1:-1] + tile[2:]
    around = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] - tile[1:-1, 1:-1]
    tile[1:-1, 1:-1] = (around | tile[1:-1, 1:-1]) == 3


def compiled(shape: tuple[int, ...]) -> Any:
    """`generation` as an `int (*)(void *)`, for tiles of this shape."""
    import numba

    native = numba.njit(generation)

    def step(address: Any) -> int:
        native(numba.carray(address, shape, np.uint8))
        return 0

    return numba.cfunc("intc(voidptr)")(step)


def alone(world: Cells, generations: int) -> Cells:
    for _ in range(generations):
        world = np.pad(world, 1, "wrap")
        generation(world)
        world = world[1:-1, 1:-1]
    return world


def play(comm: wiresum.Communicator, side: int, generations: int) -> None:
    rows = max(n for n in range(1, math.isqrt(comm.size) + 1) if comm.size % n == 0)
    columns = comm.size // rows
    start = np.random.default_rng(0).integers(2, size=(comm.size, side, side), dtype=np.uint8)
    tile = np.pad(start[comm.rank], 1)
    kernel = compiled(tile.shape) if importlib.util.find_spec("numba") else generation

    halo = comm.halo_init(tile, (rows, columns))
    comm.match(halo)
    queue = comm.queue()
    started = time.monotonic()
    for _ in range(generations):
        queue.enqueue_start(halo)
        queue.enqueue_wait(halo)
        queue.enqueue_compute(kernel, tile)
    enqueued = time.monotonic()
    queue.wait()
    ended = time.monotonic()

    def joined(tiles: Cells) -> Cells:
        return tiles.reshape(rows, columns, side, side).swapaxes(1, 2).reshape(rows * side, -1)

    end = comm.gather(np.empty_like(start), tile[1:-1, 1:-1])
    if comm.rank == 0:
        print(f"enqueued in {enqueued - started:.3f} s, done in {ended - started:.3f} s")
        if not np.array_equal(joined(end), alone(joined(start), generations)):
            raise SystemExit("the grid differs from a single process's")
        print(f"{end.sum():,} cells live after {generations:,} generations, as in a single process")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=64, help="of a rank's tile")
    parser.add_argument("--generations", type=int, default=1000)
    arguments = parser.parse_args()
    with wiresum.init() as communicator:
        play(communicator, arguments.side, arguments.generations)
