"""The smallest worker. Start it with: wiresum run -- python examples/allreduce.py"""

import numpy as np

import wiresum

with wiresum.init() as comm:
    gradients = np.full(1_000_000, comm.rank, dtype=np.float32)
    comm.allreduce(gradients, op="avg")
    print(f"the mean of ranks 0 to {comm.size - 1} is {gradients[0]}")
