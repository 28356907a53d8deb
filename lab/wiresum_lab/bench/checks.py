"""Refuses, before anything starts, a sweep that cannot be run."""

import importlib.util

from wiresum._device.buffers import DTYPES, OPS
from wiresum._planning.algorithms.shape import PRECISIONS
from wiresum_topologies.units import InputError, require_between, require_one_of, within

from ..model.memory import require_memory
from ..model.workloads import COLLECTIVES, dtype_of
from .peers import PEERS
from .stopwatch import BATCH_BYTES
from .sweep import Sweep

_PACKAGES = {"gloo": "torch", "mpi": "mpi4py"}

# A rank holds its input, the result, what that should be, and a peer's copies.
_BUFFERS = 6


def check_dtype(dtype: str) -> None:
    with within("--dtype"):
        require_one_of(DTYPES, dtype)
        if dtype == "bfloat16":
            _require_package("ml_dtypes", "NumPy gets bfloat16 from")


def check_collectives(sweep: Sweep, ranks: int, ranks_here: int) -> None:
    """`ranks_here` are on this machine."""
    with within("--op"):
        require_one_of(OPS, sweep.op)
        if sweep.op in ("band", "bor", "bxor") and "float" in sweep.dtype:
            raise InputError(f"{sweep.op} needs integers, not {sweep.dtype}; try -d int32")
    with within("--precision"):
        require_one_of(PRECISIONS, sweep.precision)
    _check_effort(sweep)
    if sweep.sizes[0] < (width := dtype_of(sweep.dtype).itemsize):
        raise InputError(f"-b: one {sweep.dtype} takes {width} bytes")
    with within("-e"):
        require_memory(ranks_here * (_BUFFERS * sweep.sizes[-1] + BATCH_BYTES))
    if ranks == 1 and "sendrecv" in sweep.collectives:
        raise InputError("COLLECTIVE: sendrecv needs at least two ranks")
    with within("--algorithm"):
        _check_algorithms(sweep)
    if sweep.torch:
        with within("--torch"):
            _require_package("torch", "it needs")
            if sweep.dtype in PEERS["gloo"].lacks:
                raise InputError(f"it cannot take {sweep.dtype}")
    _check_peers(sweep)


def check_loops(sweep: Sweep, ranks: int, ranks_here: int) -> None:
    if ranks == 1 and "pingpong" in sweep.collectives:
        raise InputError("COLLECTIVE: pingpong needs at least two ranks")
    if (sweep.dtype, sweep.op, sweep.algorithms, sweep.torch) != (
        "float32",
        "sum",
        ["auto"],
        False,
    ):
        raise InputError("--torch, -d, -o and --algorithm do not apply to pingpong and halo")
    _check_effort(sweep)
    with within("-e"):
        # Each rank of a halo plays the whole torus too, to check its tile.
        tiles = ranks if "halo" in sweep.collectives else 1
        require_memory(ranks_here * 4 * sweep.sizes[-1] * tiles)
    _check_peers(sweep)


def _check_effort(sweep: Sweep) -> None:
    for flag, least, calls in ("-n", 1, sweep.iterations), ("-w", 0, sweep.warmup):
        with within(flag):
            require_between(least, least if calls is None else calls, 100_000)


def _check_algorithms(sweep: Sweep) -> None:
    """Of several collectives, those that have none of the algorithms are left out."""
    lacking = [name for name in sweep.collectives if not sweep.algorithms_for(COLLECTIVES[name])]
    if lacking == sweep.collectives:
        raise InputError(f"{' or '.join(sweep.algorithms)} does not apply to {', '.join(lacking)}")


def _check_peers(sweep: Sweep) -> None:
    with within("--against"):
        for name in sweep.against:
            if sweep.dtype in PEERS[name].lacks:
                raise InputError(f"{name} has no {sweep.dtype}")
            _require_package(_PACKAGES[name], f"{name} is called through")


def _require_package(package: str, why: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise InputError(f"{why} {package}; run `pip install {package}`")
