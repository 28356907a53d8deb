"""Every command and program in the manual works. `make manual` runs this."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.commands import wiresum
from tests.pages import CLONE, blocks
from wiresum_lab.model.options import BMV2

pytestmark = pytest.mark.timeout(900)

COMMANDS, PROGRAMS = blocks("sh"), blocks("python")

# A long command runs as it is written, with flags after it that make it short.
SHORTER = {
    r"^make run": 'ARGS="--steps 5"',
    r"^wiresum demo": "--steps 5",
    r"^make test": "ARGS=tests/test_links.py",
    r"^wiresum bench (?!pingpong|halo)": "-b 64K -e 64K -n 1",
    r"^wiresum bench (pingpong|halo)": "-b 1K -e 1K -n 20",
    r"^wiresum sim .*leaves=32": "--size 16KiB",
    r"^wiresum tune": "--collectives allreduce -b 32K -e 128K --budget 0s --workers h0,h1,h8",
    r"^torchrun .*finetune": "--steps 2",
}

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
    if line.startswith("wiresum ctl"):  # it watches for as long as a fabric runs
        watching = f"timeout 3 {line}; [ $? = 124 ]"
        return f"wiresum run --workers h0 -- sh -c {shlex.quote(watching)}"
    flags = (more for start, more in SHORTER.items() if re.search(start, line))
    return " ".join([re.sub(r"^make", f"make -C {shlex.quote(str(CLONE))}", line), *flags])


def require_model():
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    try:
        transformers.AutoConfig.from_pretrained("distilbert/distilgpt2")
    except OSError:
        pytest.skip("the model hub is out of reach")


@pytest.mark.parametrize("place", COMMANDS)
def test_commands(place, tmp_path):
    lines = [line.partition(" #")[0] for line in COMMANDS[place].replace("\\\n", "").splitlines()]
    if "finetune" in COMMANDS[place]:
        require_model()
    for name in (".venv", "examples", "experiments"):
        (tmp_path / name).symlink_to(CLONE / name)
    shutil.copy(CLONE / "examples" / "allreduce.py", tmp_path / "worker.py")
    (tmp_path / "my_mpi4py_program.py").write_text(
        "from mpi4py import MPI\nMPI.COMM_WORLD.Barrier()"
    )
    script = "\n".join(runnable(line) for line in lines if shutil.which(BMV2) or "bmv2" not in line)
    environment = {**os.environ, "PATH": f"{CLONE / '.venv/bin'}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-exc", script], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("place", PROGRAMS)
def test_programs(place):
    text = (
        PROGRAMS[place]
        if "import" in PROGRAMS[place]
        else AROUND_A_FRAGMENT.format(PROGRAMS[place])
    )
    wiresum("run --switch embedded --topology star:hosts=2 --", sys.executable, "-c", text)
