"""The recipes for Lightning, Trainer and accelerate. `make frameworks` runs this."""

import importlib.util
import json
import os
import re
import subprocess
import sys

import pytest

pytest.importorskip("torch", reason="torch is not installed")

from tests.commands import wiresum
from tests.pages import CLONE
from tests.torch_backend.ranks import LOOPBACK, TORCHRUN

EXAMPLE = CLONE / "examples/frameworks.py"
NEEDS = {
    "lightning": ["lightning"],
    "trainer": ["transformers", "accelerate"],
    "accelerate": ["accelerate"],
}
STEPS = 10 * 128 // (2 * 4)  # epochs times samples, over two ranks' batches


def under_torchrun(library):
    command = [*TORCHRUN, EXAMPLE, library]
    return subprocess.check_output(command, env=os.environ | LOOPBACK, text=True, timeout=280)


def on_a_fabric(library):
    line = "run --switch embedded --topology star:hosts=2 --"
    return wiresum(line, sys.executable, EXAMPLE, library).stdout


@pytest.mark.parametrize("launch", [under_torchrun, on_a_fabric])
@pytest.mark.parametrize("library", NEEDS)
def test_the_ranks_train_together(library, launch):
    for package in NEEDS[library]:
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
    first, second = re.findall(r"weights (\[.*?\]) after (\d+) collectives", launch(library))
    assert first == second
    weights, collectives = map(json.loads, first)
    assert weights == pytest.approx([3, -2], abs=0.01)
    assert collectives >= STEPS
