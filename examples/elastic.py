"""Trains a classifier while workers are killed and replaced.

    wiresum run --fault restart:h0@5s --fault kill:h3@6s..8s -- python examples/elastic.py

The workers that are there share each step's batch. So whoever dies, the job takes the same steps
as an undisturbed one, and ends with the same accuracy.
"""

import argparse
import os
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

import wiresum

Floats = npt.NDArray[np.floating]
Labels = npt.NDArray[np.int64]

FEATURES, HIDDEN, CLASSES = 64, 1024, 10
BATCH, RATE, MOMENTUM = 256, 0.05, 0.9

# The data is made up: each class is eight clouds of points.
CENTRES = np.random.default_rng(0).standard_normal((8 * CLASSES, FEATURES), np.float32) / 2


class State(NamedTuple):
    """All that a newcomer must be handed."""

    step: int
    weights: Floats
    velocity: Floats


def samples(count: int, seed: int) -> tuple[Floats, Labels]:
    generator = np.random.default_rng(seed)
    clouds = generator.integers(len(CENTRES), size=count)
    noise = generator.standard_normal((count, FEATURES), np.float32)
    return CENTRES[clouds] + noise, clouds % CLASSES


def layers(weights: Floats) -> tuple[Floats, Floats]:
    return weights[:FEATURES], weights[FEATURES:].T


def forward(weights: Floats, points: Floats) -> tuple[Floats, Floats]:
    """The hidden layer, and each class's probability."""
    first, second = layers(weights)
    hidden = np.maximum(points @ first, 0)
    scores = hidden @ second
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def gradient_of(weights: Floats, points: Floats, labels: Labels) -> Floats:
    """Of the cross-entropy, summed over the points."""
    hidden, error = forward(weights, points)
    error[np.arange(len(labels)), labels] -= 1
    hidden_error = error @ layers(weights)[1].T * (hidden > 0)
    return np.concatenate([points.T @ hidden_error, error.T @ hidden])


def next_state(comm: wiresum.Communicator, state: State, steps: int) -> State:
    """It leaves `state` as it is, so that a step that fails can be taken again."""
    points, labels = samples(BATCH, seed=2 + state.step)
    own = slice(comm.rank, None, comm.size)
    gradient = comm.allreduce(gradient_of(state.weights, points[own], labels[own]))
    velocity = MOMENTUM * state.velocity + gradient / BATCH
    rate = RATE * (1 - state.step / steps)
    return State(state.step + 1, state.weights - rate * velocity, velocity)


def handed_over(comm: wiresum.Communicator, state: State) -> State:
    """Rank 0's state. Newcomers come last, so rank 0 has been a member for longest."""
    step = comm.broadcast(np.array([state.step]))
    weights, velocity = comm.broadcast(np.stack([state.weights, state.velocity]))
    return State(int(step[0]), weights, velocity)


def train(comm: wiresum.Communicator, state: State, steps: int) -> State:
    settled = None  # the communicator of the last step, whose members all have the state
    while True:
        try:
            proposed = next_state(
                comm, state if comm is settled else handed_over(comm, state), steps
            )
            ok = True
        except (wiresum.PeerLostError, wiresum.TimeoutError):
            ok = False
        if comm.agree(ok):  # all take the step, or none does
            if comm is not settled and comm.rank == 0:
                algorithm = comm.stats()["choices"]["allreduce"]
                print(f"step {proposed.step}: {comm.size} workers sum by {algorithm}")
            state, settled = proposed, comm
        else:
            comm = comm.shrink()
        if state.step == steps:
            comm.close()
            return state
        comm = comm.grow()


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains while workers are killed and replaced.")
    parser.add_argument("--steps", type=int, default=500)
    if (steps := parser.parse_args().steps) < 1:
        parser.error("--steps must be at least 1")

    shape = FEATURES + CLASSES, HIDDEN
    weights = np.random.default_rng(1).standard_normal(shape, np.float32) / 20
    is_newcomer = os.environ.get("WIRESUM_RESTARTS", "0") != "0"
    comm = wiresum.join() if is_newcomer else wiresum.init()
    state = train(comm, State(0, weights, np.zeros_like(weights)), steps)

    points, labels = samples(2000, seed=2 + steps)
    chances = forward(state.weights, points)[1]
    loss = -np.log(chances[np.arange(len(labels)), labels]).mean()
    print(f"accuracy {(chances.argmax(axis=1) == labels).mean():.2%}, loss {loss:.4f}")


if __name__ == "__main__":
    main()
