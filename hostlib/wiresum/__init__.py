"""Collectives, with the sums done inside the network.

with wiresum.init() as comm:
    comm.allreduce(gradients, op="avg")
"""

from ._communicator import Communicator, init
from ._counter import Counter
from ._errors import Error, MismatchError, PeerLostError, TimeoutError
from ._queue import Queue
from ._requests import Request
from ._stages import AlltoallvPlan, plan_alltoallv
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
    "plan_alltoallv",
]
