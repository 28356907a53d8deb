"""The real GPUs, through torch, with the methods of tests/gpu/simulated.py."""

import time

import torch

from tests.tensors import dtype_of


class RealGpu:
    def __init__(self):
        self.devices = torch.cuda.device_count()
        cycles = 50_000_000
        for _ in range(2):  # the first loads the kernel
            began = time.perf_counter()
            torch.cuda._sleep(cycles)
            torch.cuda.synchronize()
        # Ranks that share a GPU take turns on it, so what this measures can only be too slow.
        self._cycles_per_second = max(2e9, cycles / (time.perf_counter() - began))

    def current(self, device=0):
        return torch.cuda.current_stream(device)

    def stream(self, device=0):
        return torch.cuda.Stream(device)

    def array(self, values, device=0):
        raw = torch.frombuffer(bytearray(values.tobytes() or bytes(16)), dtype=torch.uint8)
        typed = raw.to(f"cuda:{device}").view(getattr(torch, values.dtype.name))
        torch.cuda.current_stream(device).synchronize()
        return typed[: values.size].view(values.shape)

    def read(self, x):
        dtype = dtype_of(str(x.dtype).removeprefix("torch."))
        flat = torch.empty(x.numel(), dtype=x.dtype).copy_(x.cpu().reshape(-1))
        return flat.view(torch.uint8).numpy().view(dtype).reshape(x.shape)

    def launch(self, kernel, *arrays):
        kernel(*arrays)

    def sleep(self, seconds, device=0):
        with torch.cuda.device(device):
            torch.cuda._sleep(int(seconds * self._cycles_per_second))

    def synchronize(self):
        torch.cuda.synchronize()
