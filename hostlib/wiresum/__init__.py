"""Allreduce summed inside the network.

with wiresum.init() as comm:
    comm.allreduce(gradients, op="avg")
"""

from ._communicator import Communicator, Work, init
from ._errors import Error, MismatchError, PeerLostError, TimeoutError

__all__ = [
    "Communicator",
    "Error",
    "MismatchError",
    "PeerLostError",
    "TimeoutError",
    "Work",
    "init",
]
