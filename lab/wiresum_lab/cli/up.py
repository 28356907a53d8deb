"""`wiresum up`"""

import shlex

from mininet.cli import CLI
from mininet.log import setLogLevel

from wiresum_topologies.units import InputError

from ..emulator.fabric import Fabric
from ..emulator.launch import EmulatedRun, no_workers
from ..model.options import FabricOptions
from ..terminal import say
from .flags import takes_fabric_options


@takes_fabric_options
def command(options: FabricOptions) -> int:
    for fault in options.faults:
        if not fault.hops and fault.target in options.workers:
            raise InputError(f"--fault: {fault.text}: `up` starts no workers to strike")
    fabric = Fabric(options, interactive=True)
    for host in options.workers:
        environment = fabric.environment(options.rank_hosts.index(host))
        settings = (f"{key}={value}" for key, value in environment.items())
        fabric.net[host].cmd(shlex.join(["export", *settings]))
    say("ready. Try `pingall`, or `sh wiresum ctl counters`; `exit` takes it all down")
    setLogLevel("output")
    emulated = EmulatedRun(fabric, no_workers)
    CLI(fabric.net)
    return int(emulated.finish({"status": 0})["status"])
