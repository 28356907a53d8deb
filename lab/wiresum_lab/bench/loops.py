"""The loops that `wiresum bench` times in a queue and in plain calls: ping-pong, and a halo."""

import abc
import ctypes
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

import wiresum
from wiresum._device.buffers import view_of
from wiresum._persistent.halo import strips

from ..model.workloads import Array
from .libraries import Call

Run = Callable[[], object]


class Messenger(Protocol):
    name: str

    def transfer(self, array: Array, sending: bool, peer: int, tag: int) -> Call:
        """A call that returns once it is done."""

    def post(self, array: Array, sending: bool, peer: int, tag: int) -> Callable[[], Any]:
        """A call that returns at once, with something to `wait` for."""

    def settle(self) -> None: ...


class Loop(abc.ABC):
    """One rank's part. Each of its ways to run is prepared anew for every batch."""

    queued_modes: tuple[str, ...]
    laps = 1  # in a step; the time is given for one

    def __init__(self, comm: wiresum.Communicator, size: int, seed: int, kernels: str) -> None:
        self._comm, self._queue = comm, comm.queue()
        self._random = np.random.default_rng(seed)  # it draws the same on every rank

    @staticmethod
    def rounded(size: int) -> int:
        return size

    @abc.abstractmethod
    def queued(self, mode: str, steps: int) -> Run: ...

    @abc.abstractmethod
    def plain(self, messenger: Messenger, steps: int) -> Run: ...

    @abc.abstractmethod
    def wrong(self, steps: int) -> int:
        """How many elements are wrong after a batch of so many steps."""


class PingPong(Loop):
    """Rank 1 sends back what rank 0 has sent it. The other ranks do nothing."""

    queued_modes = "queued", "ready"
    laps = 2

    def __init__(self, comm: wiresum.Communicator, size: int, seed: int, kernels: str) -> None:
        super().__init__(comm, size, seed, kernels)
        self._ball, self._arrived = np.empty((2, size), np.uint8)
        self._leaving = self._ball if comm.rank == 0 else self._arrived
        self._requests = {}
        for mode in self.queued_modes if comm.rank < 2 else ():
            send = comm.send_init(self._leaving, 1 - comm.rank, ready=mode == "ready")
            self._requests[mode] = [send, comm.recv_init(self._arrived, 1 - comm.rank)]
            comm.match(self._requests[mode])

    def queued(self, mode: str, steps: int) -> Run:
        self._ball[:] = self._random.integers(256, size=self._ball.size, dtype=np.uint8)
        if self._comm.rank > 1:
            return int
        queue, both = self._queue, self._requests[mode]
        send, receive = both

        def serve() -> None:
            for _ in range(steps):
                queue.enqueue_start(both)
                queue.enqueue_wait(both)
            queue.wait()

        def answer() -> None:
            queue.enqueue_wait([receive])
            for _ in range(steps - 1):
                queue.enqueue_start(both)
                queue.enqueue_wait(both)
            queue.enqueue_start([send])
            queue.enqueue_wait([send])
            queue.wait()

        if self._comm.rank == 0:
            return serve
        queue.enqueue_start([receive])  # before the barrier, as a ready send needs
        queue.wait()
        return answer

    def plain(self, messenger: Messenger, steps: int) -> Run:
        self._ball[:] = self._random.integers(256, size=self._ball.size, dtype=np.uint8)
        if (rank := self._comm.rank) > 1:
            return int
        send = messenger.transfer(self._leaving, True, 1 - rank, 0)
        receive = messenger.transfer(self._arrived, False, 1 - rank, 0)
        first, second = (send, receive) if rank == 0 else (receive, send)

        def run() -> None:
            for _ in range(steps):
                first()
                second()

        return run

    def wrong(self, steps: int) -> int:
        return int((self._arrived != self._ball).sum()) if self._comm.rank < 2 else 0


def _turn(before: Array, after: Array) -> Any:
    """The argument of life.cpp's `generation`."""
    return (ctypes.c_size_t * 4)(before.ctypes.data, after.ctypes.data, *before.shape)


def grid_of(ranks: int) -> tuple[int, int]:
    """As square as it can be."""
    rows = max(n for n in range(1, math.isqrt(ranks) + 1) if ranks % n == 0)
    return rows, ranks // rows


class Life(Loop):
    """The Game of Life on a torus, with a square tile of one-byte cells on each rank."""

    queued_modes = ("queued",)

    def __init__(self, comm: wiresum.Communicator, size: int, seed: int, kernels: str) -> None:
        super().__init__(comm, size, seed, kernels)
        self._side, self._grid = math.isqrt(size), grid_of(comm.size)
        self._generation = ctypes.CDLL(kernels).generation
        self._tiles = np.zeros((2, self._side + 2, self._side + 2), np.uint8)
        self._turns = [_turn(*self._tiles), _turn(*self._tiles[::-1])]
        self._halos = [comm.halo_init(tile, self._grid) for tile in self._tiles]
        comm.match(self._halos[0] + self._halos[1])
        self._start = self._random.integers(
            2, size=(*self._grid, self._side, self._side), dtype="B"
        )
        self._expected: dict[int, Array] = {}

    @staticmethod
    def rounded(size: int) -> int:
        return math.isqrt(size) ** 2

    def queued(self, mode: str, steps: int) -> Run:
        self._reset()
        queue = self._queue

        def run() -> None:
            for step in range(steps):
                queue.enqueue_start(self._halos[step % 2])
                queue.enqueue_wait(self._halos[step % 2])
                queue.enqueue_compute(self._generation, self._turns[step % 2])
            queue.wait()

        return run

    def plain(self, messenger: Messenger, steps: int) -> Run:
        self._reset()
        exchanges = [self._exchange(messenger, tile) for tile in self._tiles]

        def run() -> None:
            for step in range(steps):
                exchanges[step % 2]()
                self._generation(self._turns[step % 2])

        return run

    def wrong(self, steps: int) -> int:
        if steps not in self._expected:
            self._expected[steps] = self._alone(steps)
        return int((self._tiles[steps % 2, 1:-1, 1:-1] != self._expected[steps]).sum())

    def _reset(self) -> None:
        self._tiles[:] = 0
        self._tiles[0, 1:-1, 1:-1] = self._start[divmod(self._comm.rank, self._grid[1])]

    def _exchange(self, messenger: Messenger, tile: Array) -> Run:
        """Only wiresum takes strided buffers, and gloo cannot send to its own rank."""
        rank, view = self._comm.rank, view_of(tile, writable=True)
        before: list[Call] = []
        after: list[Call] = []
        posts = []
        own: dict[int, Array] = {}
        for part, sending, peer, side in strips(
            view, rank, self._comm.size, self._grid, 1, True, True
        ):
            buffer = strip = np.asarray(part.array)
            if peer == rank:
                if side in own:
                    after.append(partial(np.copyto, own[side], buffer))
                own[side] = buffer
                continue
            if messenger.name != "wiresum" and not buffer.flags.c_contiguous:
                buffer = buffer.copy()
                if sending:
                    before.append(partial(np.copyto, buffer, strip))
                else:
                    after.append(partial(np.copyto, strip, buffer))
            posts.append(messenger.post(buffer, sending, peer, side))

        def exchange() -> None:
            for pack in before:
                pack()
            for work in [post() for post in posts]:
                work.wait()
            for unpack in after:
                unpack()

        return exchange

    def _alone(self, steps: int) -> Array:
        """This rank's tile, from the whole torus in one process."""
        rows, columns = self._grid
        side = self._side
        world = self._start.swapaxes(1, 2).reshape(rows * side, columns * side)
        after = np.zeros((rows * side + 2, columns * side + 2), np.uint8)
        for _ in range(steps):
            before = np.pad(world, 1, "wrap")
            self._generation(_turn(before, after))
            world = after[1:-1, 1:-1]
        row, column = divmod(self._comm.rank, columns)
        return world[row * side :][:side, column * side :][:, :side]


LOOPS: dict[str, type[Loop]] = {"pingpong": PingPong, "halo": Life}
