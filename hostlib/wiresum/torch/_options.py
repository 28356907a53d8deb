"""What a group takes as `pg_options`. It imports no torch, since `import torch` imports it."""

from dataclasses import dataclass

from .._arguments import one_of
from .._communicator import ALGORITHMS, algorithms_of
from .._planning import algorithms
from .._planning.algorithms.shape import PRECISIONS


@dataclass(frozen=True, kw_only=True)
class Options:
    """`algorithm` is for every collective that has one of that name; the others keep "auto".

    `precision` is for every reduction. Every rank of a group must give the same options.
    """

    algorithm: str = "auto"
    precision: str = "full"

    def __post_init__(self) -> None:
        one_of(ALGORITHMS, self.algorithm, "algorithm")
        one_of(PRECISIONS, self.precision, "precision")

    def _algorithms(self) -> dict[str, str]:
        return {
            collective: self.algorithm if self.algorithm in algorithms_of(collective) else "auto"
            for collective in algorithms.ALGORITHMS
        }
