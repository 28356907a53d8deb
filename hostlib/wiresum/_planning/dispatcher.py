"""Chooses an algorithm by the votes of support vector machines, one for each pair of algorithms.

`wiresum tune` trains them. Every rank must choose alike, on any processor, so all arithmetic here
is of the kind that IEEE 754 fixes to the last bit: no logarithm, and no exponential kernel.
"""

import functools
import hashlib
import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import BadValueError
from .algorithms import ALGORITHMS

FORMAT, VERSION = "wiresum tuning", 3
DEFAULT = Path(__file__).parents[1] / "tuning.json"
_LONGEST_FILE = 16 << 20
_LARGEST_NUMBER = 1e12

# Version 1 has one model for each collective, and no rates. This was then the default.
VERSION_1_RATE = 100_000_000


class Case(NamedTuple):
    """What a choice may depend on."""

    size: int  # bytes of the largest buffer
    ranks: int
    hosts: int
    widening: int  # how many times wider than the elements their partial results are, on the hosts
    lanes: int  # and their lanes in the switches, at least

    def features(self) -> list[float]:
        """Each as its logarithm, exact at the powers of two and straight between them."""
        return [2 * fraction + power - 2 for fraction, power in map(math.frexp, self)]


def kernel(scales: Sequence[float], a: Sequence[float], b: Sequence[float]) -> float:
    gaps = [(x - y) / scale for x, y, scale in zip(a, b, scales, strict=True)]
    return 1 / (1 + math.fsum(gap * gap for gap in gaps))


class Duel(NamedTuple):
    """A machine whose score is above zero where `first` is faster than `second`."""

    first: str
    second: str
    bias: float
    support: Sequence[int]  # indices of cases
    weights: Sequence[float]


class Model(NamedTuple):
    """For one collective, on links of one rate and round trip."""

    cases: Sequence[Case]
    scales: Sequence[float]
    duels: Sequence[Duel]
    rate: int  # as a `Layout` has these
    round_trip: int = 0

    def knows(self, algorithm: str) -> bool:
        return any(algorithm in (duel.first, duel.second) for duel in self.duels)

    def choose(self, case: Case, candidates: Sequence[str]) -> str:
        """The one that wins most duels. Beyond the measured cases, the nearest edge counts."""
        columns = zip(case, zip(*self.cases, strict=True), strict=True)
        here = Case(*(min(max(value, min(seen)), max(seen)) for value, seen in columns)).features()
        nearness = [kernel(self.scales, here, known.features()) for known in self.cases]
        wins: Counter[str] = Counter()
        margins: dict[str, float] = defaultdict(float)
        for first, second, bias, support, weights in self.duels:
            if first in candidates and second in candidates:
                terms = (w * nearness[i] for i, w in zip(support, weights, strict=True))
                score = bias + math.fsum(terms)
                wins[first if score > 0 else second] += 1
                margins[first] += score
                margins[second] -= score
        return max(candidates, key=lambda name: (wins[name], margins[name]))


Models = Mapping[str, Sequence[Model]]  # by collective
Links = tuple[int, int]  # a rate and a round trip


def choose(
    models: Sequence[Model], case: Case, links: Links, candidates: Sequence[str]
) -> str | None:
    """By the model that knows most candidates, and of those by the one of the nearest links."""
    rate, round_trip = links

    def fit(model: Model) -> tuple[int, bool, int]:
        pairs = (model.rate, rate), (model.round_trip, round_trip)
        doublings = sum(abs(a.bit_length() - b.bit_length()) for a, b in pairs)
        alike = bool(model.round_trip) == bool(round_trip)
        return sum(map(model.knows, candidates)), alike, -doublings

    model = max(models, key=fit, default=None)
    if model and (known := [name for name in candidates if model.knows(name)]):
        return model.choose(case, known)
    return None


@dataclass(frozen=True)
class Tuning:
    models: Models
    fingerprint: str

    def knows(self, collective: str, algorithm: str) -> bool:
        return any(model.knows(algorithm) for model in self.models.get(collective, ()))

    def choose(self, collective: str, case: Case, links: Links, candidates: Sequence[str]) -> str:
        """Among those that this tuning has measured, or where it has none, that the default has."""
        for tuning in (self, _default()):
            if choice := choose(tuning.models.get(collective, ()), case, links, candidates):
                return choice
        return candidates[0]


def load_tuning() -> Tuning:
    path = os.environ.get("WIRESUM_TUNING")
    return read_tuning(Path(path))[0] if path else _default()


@functools.cache
def _default() -> Tuning:
    return read_tuning(DEFAULT)[0]


def fingerprint(models: object) -> str:
    return hashlib.sha256(json.dumps(models, sort_keys=True).encode()).hexdigest()[:16]


def read_tuning(path: Path) -> tuple[Tuning, dict[str, Any]]:
    """The tuning, and the whole document."""
    try:
        if not path.is_file():
            raise ValueError("it is not a file" if path.exists() else "there is no such file")
        if path.stat().st_size > _LONGEST_FILE:
            raise ValueError(f"it is longer than {_LONGEST_FILE >> 20} MiB")
        document = json.loads(path.read_bytes())
        return _parse(document), document
    except KeyError as error:
        cause = f"it lacks {error}"
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        cause = str(error)
    raise BadValueError(f"cannot use the tuning file {path}: {cause}. `wiresum tune` makes one")


def _parse(document: Any) -> Tuning:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'its "format" is not "{FORMAT}"')
    if document["version"] not in range(1, VERSION + 1):
        raise ValueError(
            f"it has version {document['version']!r}, and this wiresum reads up to {VERSION}"
        )
    if document["fingerprint"] != fingerprint(document["models"]):
        raise ValueError("its models do not match their fingerprint, so it is damaged")
    listed = document["models"]
    if document["version"] == 1:
        listed = {name: [{**model, "rate": VERSION_1_RATE}] for name, model in listed.items()}
    models = {name: [_model(name, model) for model in own] for name, own in listed.items()}
    return Tuning(models, document["fingerprint"])


def _model(collective: str, fields: Any) -> Model:
    model = Model(
        [Case(*case) for case in fields["cases"]],
        fields["scales"],
        [Duel(**duel) for duel in fields["duels"]],
        fields["rate"],
        fields.get("round_trip", 0),  # which came with version 3
    )
    sound = (
        collective in ALGORITHMS
        and all(isinstance(number, int) for number in (model.rate, model.round_trip))
        and _within([model.rate, model.round_trip], 0)
        and model.cases
        and all(_within(case, 1) for case in model.cases)
        and len(model.scales) == len(Case._fields)
        and _within(model.scales, 1 / _LARGEST_NUMBER)
        and all(
            {duel.first, duel.second} <= ALGORITHMS[collective].keys()
            and len(duel.support) == len(duel.weights)
            and all(isinstance(i, int) and 0 <= i < len(model.cases) for i in duel.support)
            and _within([duel.bias, *duel.weights], -_LARGEST_NUMBER)
            for duel in model.duels
        )
    )
    if not sound:
        raise ValueError(f"its model of {collective} is unsound")
    return model


def _within(numbers: Sequence[float], least: float) -> bool:
    return all(least <= number <= _LARGEST_NUMBER for number in numbers)
