"""Runs functions and programs as ranks over loopback, in processes that have torch loaded."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import wiresum.torch  # noqa: F401

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
TIMEOUT = 120  # seconds; only a hang takes so long
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]

# The server loads these once, where each rank would take seconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.torch_backend.preloaded"])

from_torch_2_14 = pytest.mark.skipif(
    torch.__version__ < (2, 14), reason="this needs torch 2.14; `make torch-versions` has it"
)


def on_ranks(size, work, *arguments, backend="wiresum", killed=()):
    """What `work(rank, *arguments)` returned on each rank. All but the killed must exit cleanly."""
    with tempfile.TemporaryDirectory() as folder:
        each = [(rank, size, folder, backend, work, arguments) for rank in range(size)]
        assert _statuses(_as_rank, each) == [-9 if rank in killed else 0 for rank in range(size)]
        return [torch.load(f"{folder}/{rank}") for rank in range(size) if rank not in killed]


def run_module(module, *arguments, environments=({},), status=0):
    """What `python -m` would print, in a process for each environment."""
    with tempfile.NamedTemporaryFile("r") as output:
        each = [(module, arguments, variables, output.name) for variables in environments]
        statuses, printed = _statuses(_as_main, each), output.read()
    assert statuses == [status] * len(each), printed
    return printed


def _statuses(target, argument_lists):
    processes = [PROCESSES.Process(target=target, args=each) for each in argument_lists]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(TIMEOUT)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()


def _as_main(module, arguments, variables, output):
    os.environ.update(LOOPBACK | variables)
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), sys.stdout.fileno())
    sys.argv[1:] = map(str, arguments)
    runpy.run_module(module, run_name="__main__")


def _as_rank(rank, size, folder, backend, work, arguments):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    timeout = timedelta(seconds=2 * TIMEOUT)
    dist.init_process_group(backend, f"file://{folder}/store", timeout, size, rank)
    torch.save(work(rank, *arguments), f"{folder}/{rank}")
    if dist.is_initialized():
        dist.destroy_process_group()
