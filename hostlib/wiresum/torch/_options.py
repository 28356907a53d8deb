"""What a group takes as `pg_options`. It imports no torch, since `import torch` imports it."""

from dataclasses import dataclass

from .._arguments import one_of
from .._planning import algorithms, plugins
from .._planning.algorithms.shape import PRECISIONS
from .._planning.planner import algorithm_names, algorithms_of


@dataclass(frozen=True, kw_only=True)
class Options:
    """`algorithm` is for every collective that has one of that name; the others keep "auto".

    `precision` is for every reduction. Every rank of a group must give the same options.
    """

    algorithm: str = "auto"
    precision: str = "full"

    def __post_init__(self) -> None:
        plugins.load_named()
        one_of(algorithm_names(), self.algorithm, "algorithm")
        one_of(PRECISIONS, self.precision, "precision")

    def _algorithms(self) -> dict[str, str]:
        return {
            collective: self.algorithm if self.algorithm in algorithms_of(collective) else "auto"
            for collective in algorithms.ALGORITHMS
        }
