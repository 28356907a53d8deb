"""Runs a function on several ranks, each a process in a process group over loopback."""

import multiprocessing
import os
import sys
import tempfile
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import wiresum.torch  # noqa: F401

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
PATIENCE = 120  # seconds; only a hang takes so long
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]

# The server loads these once, where each rank would take seconds.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    ["pytest", "torch._dynamo", "torch.distributed.fsdp", "wiresum.torch._group"]
)

from_torch_2_14 = pytest.mark.skipif(
    torch.__version__ < (2, 14), reason="this needs torch 2.14; `make torch-versions` has it"
)


def on_ranks(size, work, *arguments, backend="wiresum", killed=()):
    """What `work(rank, *arguments)` returned on each rank. All but the killed must exit cleanly."""
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            _processes.Process(target=_as_rank, args=(rank, size, folder, backend, work, arguments))
            for rank in range(size)
        ]
        try:
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(PATIENCE)
            expected = [-9 if rank in killed else 0 for rank in range(size)]
            assert [process.exitcode for process in ranks] == expected
        finally:
            for process in ranks:
                if process.is_alive():
                    process.kill()
        return [torch.load(f"{folder}/{rank}") for rank in range(size) if rank not in killed]


def _as_rank(rank, size, folder, backend, work, arguments):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    timeout = timedelta(seconds=2 * PATIENCE)
    dist.init_process_group(backend, f"file://{folder}/store", timeout, size, rank)
    torch.save(work(rank, *arguments), f"{folder}/{rank}")
    if dist.is_initialized():
        dist.destroy_process_group()
