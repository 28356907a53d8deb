"""One run: a fabric, and the calls that its jobs make."""

from dataclasses import dataclass
from typing import Any

from wiresum_topologies.units import InputError, parse_size, require_between, within

from .calls import CALL_KEYS, Call, parse_call
from .memory import require_memory
from .options import SIMULATED, FabricOptions
from .simulation import Settings, parse_settings


@dataclass(frozen=True)
class Run:
    name: str
    options: FabricOptions
    call: Call
    size: int  # bytes of float32, in a rank's largest buffer
    calls: int
    jobs: int
    simulation: Settings | None


def checked_run(
    name: str,
    options: FabricOptions,
    size: str | None,
    calls: int,
    jobs: int,
    flags: dict[str, Any],
    usual_size: str = "16MiB",
) -> Run:
    """`flags` are for `parse_call` and `parse_settings`."""
    call = parse_call(options, **{key: flags[key] for key in flags if key in CALL_KEYS})
    simulated = {key: flags[key] for key in flags if key not in CALL_KEYS}
    simulation = parse_settings(options, **simulated) if options.switch == SIMULATED else None
    if simulated and not simulation:
        raise InputError(f"{next(iter(simulated))}: only a simulated run has this")
    with within("calls"):
        require_between(1, calls, 100_000)
    with within("jobs"):
        require_between(1, jobs, 32)
    hosts, groups = len(options.workers), simulation.groups if simulation else 1
    for in_group in {hosts // groups, -(-hosts // groups)}:
        of_traffic = call.size_of_traffic(in_group * options.ranks_per_host)
    with within("size"):
        amount = parse_size(size) if size is not None else of_traffic or parse_size(usual_size)
        require_between(4, amount, 1 << 40)
        if not simulation:
            require_memory(8 * amount * jobs * options.ranks)
    return Run(
        name, options.for_jobs(jobs * groups), call, amount // 4 * 4, calls, jobs, simulation
    )
