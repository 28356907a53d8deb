"""What `wiresum bench` is asked to time. The command hands it to its workers as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass

from wiresum._planning import planner

from ..model.workloads import COLLECTIVES, Collective, Data


@dataclass(frozen=True)
class Sweep:
    collectives: list[str]
    sizes: list[int]  # bytes
    dtype: str
    op: str
    algorithms: list[str]
    iterations: int | None
    warmup: int | None
    budget: float
    against: list[str]
    seed: int
    traffic: str
    precision: str = "full"
    torch: bool = False  # wiresum is called through it

    def data(self, ranks: int) -> Data:
        return Data(ranks, self.dtype, self.op, self.seed, self.traffic)

    def algorithms_for(self, collective: Collective) -> list[str]:
        if not collective.has_algorithms:
            return ["auto"]
        return [
            name
            for name in self.algorithms
            if name == "auto" or name in planner.algorithms_of(collective.name)
        ]

    def cases(self, ranks: int) -> Iterator[tuple[Collective, int]]:
        """Sizes that come to the same count are timed once."""
        data = self.data(ranks)
        for collective in (COLLECTIVES[name] for name in self.collectives):
            counts = dict.fromkeys(collective.count(size, data) for size in self.sizes)
            if self.algorithms_for(collective):
                yield from ((collective, collective.size(count, data)) for count in counts)
