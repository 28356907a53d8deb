"""`wiresum up`"""

from functools import partial

from mininet.log import setLogLevel

from wiresum_topologies.units import InputError

from ..emulator.fabric import Fabric
from ..emulator.launch import EmulatedRun
from ..emulator.programs import signal_programs
from ..model.options import FabricOptions
from ..model.reports import write_report
from ..terminal import say
from .flags import Report, takes_fabric_options
from .prompt import Prompt


@takes_fabric_options
def command(options: FabricOptions, report: Report = None) -> int:
    for fault in options.faults:
        if not fault.hops and fault.target in options.workers:
            raise InputError(
                f"--fault: {fault.text}: `up` starts no workers to strike; "
                "use `run` and `fault` at its prompt"
            )
    fabric = Fabric(options, interactive=True)
    say("ready. Try `pingall`, `run COMMAND`, `top` or `help`; `exit` takes it all down")
    setLogLevel("output")
    emulated = EmulatedRun(fabric, partial(signal_programs, fabric))
    Prompt(fabric, emulated.injector.service)
    outcome = emulated.finish({"status": 0, "ranks": []})
    write_report(report, options, **outcome)
    return int(outcome["status"])
