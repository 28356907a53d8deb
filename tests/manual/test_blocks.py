"""Every command and program in the manual works. Two pages have tests of their own."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.commands import wiresum
from tests.pages import ACTIVATED, CLONE, OWN_MACHINES, PAGES, TUTORIAL, blocks, commands
from wiresum_lab.model.options import BMV2

pytestmark = pytest.mark.timeout(900)

COMMANDS = blocks("sh", [page for page in PAGES if page not in (TUTORIAL, OWN_MACHINES)])
PROGRAMS = blocks("python")

# A long command runs as it is written, with flags after it that make it short.
SHORTER = {
    r"^make run": 'ARGS="--steps 5"',
    r"^wiresum demo": "--steps 5",
    r"^make test": "ARGS=tests/test_links.py",
    r"^wiresum bench (?!pingpong|halo)": "-b 64K -e 64K -n 1",
    r"^wiresum bench (pingpong|halo)": "-b 1K -e 1K -n 20",
    r"^wiresum sim .*leaves=32": "--size 16KiB",
    r"^wiresum tune": "--collectives allreduce -b 32K -e 128K --budget 0s --workers h0,h1,h8",
    r"^torchrun(?!.* bench )": "--steps 2",
    r"^(torchrun|mpirun) .* bench ": "-b 64K -e 64K -n 1",
}

# `make setup` leaves these packages out. A block that matches a pattern needs the package.
OPTIONAL = {r"torch|gloo|accelerate": "torch", r"\bmpi|mpi4py": "mpi4py"}

# What the fragment in queues.md takes for granted.
AROUND_A_FRAGMENT = """
import numpy as np, wiresum
comm, tile, edges_done, step = wiresum.init(), np.zeros((6, 6)), wiresum.Counter(), 0
comm.match(halo := comm.halo_init(tile, (1, comm.size)))
queue, kernel = comm.queue(), lambda tile: edges_done.add()
{}
queue.wait()
"""


def runnable(line):
    flags = [more for start, more in SHORTER.items() if re.search(start, line)]
    line = re.sub(r" -[bef] \w+", "", line) if flags else line
    return " ".join([re.sub(r"^make", f"make -C {shlex.quote(str(CLONE))}", line), *flags])


def require_packages(block):
    for pattern, package in OPTIONAL.items():
        if re.search(pattern, block) and not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")


def require_model():
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    try:
        transformers.AutoConfig.from_pretrained("distilbert/distilgpt2")
    except OSError:
        pytest.skip("the model hub is out of reach")


@pytest.mark.parametrize("place", COMMANDS)
def test_commands(place, tmp_path):
    if "make gpu" in COMMANDS[place]:
        pytest.skip("this builds the engine again, and is for a machine with a GPU")
    require_packages(COMMANDS[place])
    if "finetune" in COMMANDS[place]:
        require_model()
    for name in (".venv", "examples", "experiments"):
        (tmp_path / name).symlink_to(CLONE / name)
    shutil.copy(CLONE / "examples" / "allreduce.py", tmp_path / "worker.py")
    (tmp_path / "my_mpi4py_program.py").write_text(
        "from mpi4py import MPI\nMPI.COMM_WORLD.Barrier()"
    )
    lines = (line for line in commands(COMMANDS[place]) if shutil.which(BMV2) or "bmv2" not in line)
    # Commands that differ only in their sizes are the same once they are shortened, and run once.
    script = "\n".join(dict.fromkeys(map(runnable, lines)))
    subprocess.run(["bash", "-exc", script], cwd=tmp_path, env=ACTIVATED, check=True)


@pytest.mark.parametrize("place", PROGRAMS)
def test_programs(place):
    if "cuda" in PROGRAMS[place]:
        pytest.skip("this needs a GPU; `make gpu` runs it")
    require_packages(PROGRAMS[place])
    if "wiresum.torch.ft" in PROGRAMS[place]:
        pytest.importorskip("torchft", reason="torchft is not installed")
    text = (
        PROGRAMS[place]
        if "import" in PROGRAMS[place]
        else AROUND_A_FRAGMENT.format(PROGRAMS[place])
    )
    wiresum("run --switch embedded --topology star:hosts=2 --", sys.executable, "-c", text)
