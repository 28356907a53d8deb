"""One worker of `wiresum demo`. Rank 0 prints its progress as lines of JSON."""

import itertools
import json
import sys
import time
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

import wiresum

Floats = npt.NDArray[np.float32]
Labels = npt.NDArray[np.int64]

WIDTHS = (64, 1024, 900, 10)
PARAMETERS = sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(WIDTHS))
_BATCH = 32  # images a worker and step
_RATE, _MOMENTUM, _SMOOTHING = 3e-3, 0.8, 0.99  # Adam's


def _layers(flat: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Each layer's weights and biases, as views of one flat tensor."""
    for inputs, outputs in itertools.pairwise(WIDTHS):
        layer, flat = np.split(flat, [(inputs + 1) * outputs])
        yield layer[outputs:].reshape(inputs, outputs), layer[:outputs]


def initial_parameters(seed: int) -> Floats:
    parameters, generator = np.zeros(PARAMETERS, np.float32), np.random.default_rng(seed)
    for weights, _ in _layers(parameters):
        weights[:] = generator.normal(0, len(weights) ** -0.5, weights.shape)
    return parameters


def _activations(parameters: Floats, images: Floats) -> list[Floats]:
    values = [images]
    for depth, (weights, biases) in enumerate(_layers(parameters), 2):
        output = values[-1] @ weights + biases
        values.append(output if depth == len(WIDTHS) else np.maximum(output, 0))
    return values


def loss_and_gradient(parameters: Floats, images: Floats, labels: Labels) -> tuple[float, Floats]:
    """Of the mean cross-entropy, by backpropagation."""
    *inputs, logits = _activations(parameters, images)
    error = np.exp(logits - logits.max(axis=1, keepdims=True))
    error /= error.sum(axis=1, keepdims=True)
    truth = np.arange(len(labels)), labels
    loss = float(-np.log(error[truth] + 1e-30).mean())
    error[truth] -= 1
    error /= len(labels)

    gradient = np.empty_like(parameters)
    layers = zip(inputs, _layers(parameters), _layers(gradient), strict=True)
    for below, (weights, _), (by_weight, by_bias) in reversed(list(layers)):
        by_weight[:], by_bias[:] = below.T @ error, error.sum(axis=0)
        error = error @ weights.T * (below > 0)
    return loss, gradient


def _tell(comm: wiresum.Communicator, **news: object) -> None:
    if comm.rank == 0:
        print(json.dumps(news), flush=True)


def train(comm: wiresum.Communicator, data: dict[str, Any], steps: int, seed: int) -> None:
    def shard_gradient(rank: int, step: int) -> tuple[float, Floats]:
        shard = np.arange(rank, len(data["labels"]), comm.size)
        batch = shard[(step * _BATCH + np.arange(_BATCH)) % len(shard)]
        return loss_and_gradient(parameters, data["images"][batch], data["labels"][batch])

    parameters = initial_parameters(seed)
    mean, square = np.zeros_like(parameters), np.zeros_like(parameters)
    seconds, worst = np.zeros((comm.size, steps)), np.zeros((comm.size, 2))
    for step in range(steps):
        loss, gradient = shard_gradient(comm.rank, step)
        comm.barrier()
        started = time.perf_counter()
        comm.allreduce(gradient, algorithm="network")
        seconds[comm.rank, step] = time.perf_counter() - started
        loss = comm.allreduce(np.array([loss]), op="avg")[0]

        # The ranks take turns to compute everyone's gradient again, and sum those in float64.
        if step % comm.size == comm.rank:
            exact = np.zeros(PARAMETERS)
            for rank in range(comm.size):
                exact += shard_gradient(rank, step)[1]
            found = np.abs(gradient - exact).max(), np.abs(exact).max()
            worst[comm.rank] = np.maximum(worst[comm.rank], found)

        gradient /= comm.size
        mean += (1 - _MOMENTUM) * (gradient - mean)
        square += (1 - _SMOOTHING) * (gradient * gradient - square)
        scale = _RATE * (1 - step / steps) / (1 - _MOMENTUM ** (step + 1))
        parameters -= scale * mean / (np.sqrt(square / (1 - _SMOOTHING ** (step + 1))) + 1e-8)
        _tell(comm, loss=loss)

    checksums = np.zeros(comm.size, np.int64)
    checksums[comm.rank] = zlib.crc32(parameters.data)
    if len(set(comm.allreduce(checksums))) != 1:
        sys.exit("the ranks have ended with different parameters")
    guesses = _activations(parameters, data["test_images"])[-1].argmax(axis=1)
    difference, largest = comm.allreduce(worst, algorithm="recursive").max(axis=0)
    _tell(
        comm,
        accuracy=float((guesses == data["test_labels"]).mean()),
        largest_difference=difference,
        largest_sum=largest,
        allreduce_seconds=comm.allreduce(seconds, algorithm="recursive").max(axis=0).sum(),
    )


if __name__ == "__main__":
    with wiresum.init(timeout=120) as communicator:
        train(communicator, dict(np.load(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3]))
