"""The parts of the kernel that a fabric needs, and that a small or locked-down one may lack."""

import os
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from .. import LabError
from . import network, sandbox


class Module(NamedTuple):
    name: str
    trial: str  # a command that needs it
    purpose: str
    otherwise: str = ""

    @property
    def remedy(self) -> str:
        return f"run `sudo modprobe {self.name}`, or boot a kernel that has it{self.otherwise}"

    def refusal(self, namespace: Sequence[str]) -> str | None:
        """What the trial says if it fails, behind a command that gives it a network of its own."""
        done = subprocess.run(
            [*namespace, "sh", "-c", self.trial],
            env={**os.environ, "PATH": sandbox.search_path()},
            capture_output=True,
            text=True,
            check=False,
        )
        return " ".join(done.stderr.split()) if done.returncode != 0 else None

    def require(self) -> None:
        """Inside the sandbox."""
        if (refusal := self.refusal(["unshare", "--net"])) is not None:
            raise LabError(
                f"the kernel lacks {self.name}, which {self.purpose} ({refusal}); {self.remedy}"
            )


VETH = Module("veth", "ip link add name near type veth peer name far", "makes the links")
BRIDGE = Module("bridge", "ip link add name trial type bridge", "--switch bridge needs")
MIRRED = Module(
    "act_mirred",
    "tc qdisc add dev lo clsact && "
    "tc filter add dev lo egress u32 match u32 0 0 action mirred egress redirect dev lo",
    "with sch_ingress and cls_u32 brings a fault to a running link",
    "; or name the link in a --fault when the fabric starts",
)
TBF = Module(
    "sch_tbf",
    network.shaping("lo", 1_000_000, 1500),
    "limits the links' rates",
    "; or do without, by --link-rate unshaped",
)
