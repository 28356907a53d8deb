"""Collectives, with the sums done inside the network.

with wiresum.init() as comm:
    comm.allreduce(gradients, op="avg")
"""

from ._communicator import Communicator, init, join
from ._errors import Error, MismatchError, PeerLostError, TimeoutError
from ._persistent.counter import Counter
from ._persistent.queue import Queue
from ._persistent.requests import Request
from ._planning.stages import AlltoallvPlan, plan_alltoallv
from ._work import Work

__all__ = [
    "AlltoallvPlan",
    "Communicator",
    "Counter",
    "Error",
    "MismatchError",
    "PeerLostError",
    "Queue",
    "Request",
    "TimeoutError",
    "Work",
    "init",
    "join",
    "plan_alltoallv",
]
