"""Sums each kind of data by "auto" and by "network" in turn. Rank 0 prints seconds and bytes."""

import functools
import json
import sys
import time
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

import wiresum
from wiresum_lab.experiments.demo_worker import (
    PARAMETERS,
    Floats,
    initial_parameters,
    loss_and_gradient,
)

ALGORITHMS = "auto", "network"


@functools.cache
def _trained() -> Callable[[Generator], Floats]:
    """The demo's network after 30 steps of Adam. Digits that it is sure of give tiny gradients."""
    from sklearn.datasets import load_digits  # it takes seconds to load

    images, labels = load_digits(return_X_y=True)
    images, parameters = (images / 8 - 1).astype(np.float32), initial_parameters(0)

    def gradient(generator: Generator, size: int = 32) -> Floats:
        batch = generator.integers(len(labels), size=size)
        return loss_and_gradient(parameters, images[batch], labels[batch])[1]

    generator, (mean, square) = np.random.default_rng(0), np.zeros((2, PARAMETERS), np.float32)
    for step in range(1, 31):
        latest = gradient(generator, 256)
        mean += 0.2 * (latest - mean)
        square += 0.01 * (latest * latest - square)
        parameters -= 3e-3 / (1 - 0.8**step) * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    return gradient


def _causal(count: int) -> Floats:
    return np.resize(np.triu(np.full((64, 64), -1e9, np.float32), 1), count)


ORDINARY: dict[str, Callable[[Generator, int], np.ndarray]] = {
    "normal": lambda generator, count: generator.standard_normal(count),
    "Student's t(3)": lambda generator, count: generator.standard_t(3, count),
    "Cauchy": lambda generator, count: generator.standard_cauchy(count),
    "real gradients": lambda generator, count: np.resize(_trained()(generator), count),
}
WIDE: dict[str, Callable[[Generator, int], np.ndarray]] = {
    "a mask": lambda _, count: _causal(count),
    "masked scores": lambda generator, count: _causal(count) + generator.standard_normal(count),
    "a sentinel a word": lambda generator, count: np.where(
        np.arange(count) % 64 == 0, -1e9, generator.standard_normal(count)
    ),
}


def measure(comm: wiresum.Communicator, values: Floats, calls: int) -> list[list[float]]:
    """The median seconds of the slowest rank and the median bytes of all, for each algorithm."""
    seconds, sent = np.zeros((2, calls, len(ALGORITHMS)))
    for call, index in np.ndindex(seconds.shape):
        x = values.copy()
        comm.barrier()
        before, started = comm.stats()["bytes_sent"], time.monotonic()
        comm.allreduce(x, algorithm=ALGORITHMS[index])
        seconds[call, index] = time.monotonic() - started
        comm.barrier()
        stats = comm.stats()
        sent[call, index] = stats["bytes_sent"] - before
        assert stats["choices"]["allreduce"] == "network"
    figures = comm.allreduce(seconds, op="max"), comm.allreduce(sent)
    return [np.median(each, axis=0).tolist() for each in figures]


def main() -> None:
    size, calls = map(int, sys.argv[1:])
    with wiresum.init(timeout=120) as comm:
        generator = np.random.default_rng([1, comm.rank])
        figures = {
            name: measure(comm, draw(generator, size // 4).astype(np.float32), calls)
            for name, draw in (ORDINARY | WIDE).items()
        }
        if comm.rank == 0:
            print(json.dumps(figures))


if __name__ == "__main__":
    main()
