"""From measured times to the dispatcher's support vector machines, and the file that holds both."""

import itertools
import json
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wiresum import Error
from wiresum._planning.algorithms import ALGORITHMS
from wiresum._planning.dispatcher import (
    FORMAT,
    VERSION,
    VERSION_1_RATE,
    Case,
    Duel,
    Links,
    Model,
    Models,
    choose,
    fingerprint,
    kernel,
    read_tuning,
)
from wiresum_topologies.units import InputError

from ..files import write_file

# How many doublings of each feature halve the kernel: size, ranks, hosts, widening and lanes.
_SCALES = [6.0, 4.0, 3.0, 1.0, 1.0]

# What a misjudged sample costs for each e-fold that the misjudgement loses, up to one.
_PENALTY = 10.0


class Sample(NamedTuple):
    collective: str
    case: Case
    seconds: dict[str, float]  # by algorithm
    held_out: bool  # it only tests the machines
    rate: int = VERSION_1_RATE
    round_trip: int = 0

    @property
    def links(self) -> Links:
        return self.rate, self.round_trip

    @classmethod
    def from_json(cls, fields: Any) -> "Sample":
        sample = cls(**{**fields, "case": Case(*fields["case"])})
        numbers = [*sample.case, *sample.seconds.values()]
        known = sample.seconds.keys() <= ALGORITHMS[sample.collective].keys()
        known &= all(isinstance(number, int) and 0 <= number < 1e12 for number in sample.links)
        if not known or len(sample.seconds) < 2 or not all(0 < n < 1e12 for n in numbers):
            raise ValueError(fields)
        return sample


def train(samples: Sequence[Sample]) -> Models:
    groups = defaultdict(list)
    for sample in samples:
        if not sample.held_out:
            groups[sample.collective, sample.links].append(sample)
    models = defaultdict(list)
    for (collective, _), own in groups.items():
        models[collective].append(_model(own))
    return dict(models)


def _model(samples: Sequence[Sample]) -> Model:
    points = [sample.case.features() for sample in samples]
    gram = np.array([[kernel(_SCALES, a, b) for b in points] for a in points])
    names = sorted({name for sample in samples for name in sample.seconds})
    duels = (_duel(*pair, samples, gram) for pair in itertools.combinations(names, 2))
    cases = [sample.case for sample in samples]
    return Model(cases, _SCALES, [duel for duel in duels if duel], *samples[0].links)


def _duel(first: str, second: str, samples: Sequence[Sample], gram: Any) -> Duel | None:
    """A near tie weighs next to nothing, so the noise in it does not bend the boundary."""
    from sklearn.svm import SVC

    leads = {
        index: math.log(sample.seconds[second] / sample.seconds[first])
        for index, sample in enumerate(samples)
        if first in sample.seconds and second in sample.seconds
    }
    if not leads:
        return None
    rows, lead = np.array(list(leads)), np.array(list(leads.values()))
    if len(set(lead > 0)) == 1:
        return Duel(first, second, 1.0 if lead[0] > 0 else -1.0, [], [])
    machine = SVC(kernel="precomputed", C=_PENALTY)
    machine.fit(gram[np.ix_(rows, rows)], lead > 0, np.clip(np.abs(lead), 1e-4, 1))
    bias, weights = machine.intercept_.round(4).item(), machine.dual_coef_[0].round(4).tolist()
    return Duel(first, second, bias, rows[machine.support_].tolist(), weights)


def regrets(models: Models, samples: Sequence[Sample]) -> dict[str, list[float]]:
    """By collective: how much longer the choice took than the best, in each held-out sample."""
    found = defaultdict(list)
    for sample in samples:
        own, seconds = models.get(sample.collective, ()), sample.seconds
        if sample.held_out and (choice := choose(own, sample.case, sample.links, list(seconds))):
            found[sample.collective].append(seconds[choice] / min(seconds.values()) - 1)
    return found


def mean_regret(by_collective: dict[str, list[float]]) -> float:
    return statistics.mean(itertools.chain.from_iterable(by_collective.values()))


def write_tuning(path: Path, models: Models, samples: Sequence[Sample]) -> None:
    """A line for each collective and each sample, so that two files can be compared."""
    plain = {
        collective: [
            {**model._asdict(), "duels": [duel._asdict() for duel in model.duels]} for model in own
        ]
        for collective, own in models.items()
    }
    head = {"format": FORMAT, "version": VERSION, "fingerprint": fingerprint(plain)}
    lines = [
        json.dumps(head)[:-1] + ', "models": {',
        ",\n".join(f'"{name}": {_compact(model)}' for name, model in plain.items()),
        '}, "samples": [',
        ",\n".join(_compact(sample._asdict()) for sample in samples),
        "]}\n",
    ]
    write_file(path, "\n".join(lines))


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def read_samples(path: Path) -> list[Sample]:
    try:
        return [Sample.from_json(fields) for fields in read_tuning(path)[1]["samples"]]
    except Error as error:
        raise InputError(str(error)) from error
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"the samples in the tuning file {path} are damaged") from error
