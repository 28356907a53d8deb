"""Collectives, with the sums done inside the network.

with wiresum.init() as comm:
    comm.allreduce(gradients, op="avg")
"""

from ._communicator import Communicator, init
from ._errors import Error, MismatchError, PeerLostError, TimeoutError
from ._work import Work

__all__ = [
    "Communicator",
    "Error",
    "MismatchError",
    "PeerLostError",
    "TimeoutError",
    "Work",
    "init",
]
