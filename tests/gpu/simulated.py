"""An array library for the simulated GPUs. It has the methods of tests/gpu/real.py."""

import collections
import ctypes
import functools
import os
import subprocess
import time
from pathlib import Path

import numpy as np

from wiresum import _engine
from wiresum._device import dlpack

POISON = 0xA5
WAITS = ["none", "caller", "download", "upload", "written value", "value"]  # as the driver has them

_HERE = Path(__file__).parent
_KERNEL = ctypes.CFUNCTYPE(None)
_BFLOAT = 4
_FREED = collections.deque(maxlen=16)  # so that what reads one too late finds the poison


def build_driver(folder):
    library, include = folder / "simulated_driver.so", _HERE / "../../hostlib/engine/device"
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread"]
    compiler = os.environ.get("CXX", "c++").split()  # a sanitizer must see its streams too
    command = [*compiler, *flags, f"-I{include}", _HERE / "simulated_driver.cpp", "-o", library]
    subprocess.run(command, check=True, timeout=200)
    return str(library)


def _run_first(kernels):
    kernel = kernels.popleft()
    kernel()


class _Allocation:
    """It is poisoned once nothing refers to it, as if an allocator had given it to another."""

    def __init__(self, values):
        self._bytes = np.frombuffer(bytearray(values.tobytes() or b"\0"), np.uint8)
        self.__array_interface__ = self._bytes.__array_interface__

    def __del__(self):
        self._bytes[:] = POISON
        _FREED.append(self._bytes)


class Array:
    def __init__(self, gpu, values, device):
        self._gpu, self.values, self.device = gpu, values, device

    def __getitem__(self, index):
        return Array(self._gpu, self.values[index], self.device)

    def permute(self, *axes):
        return Array(self._gpu, self.values.transpose(axes), self.device)

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream):
        """NumPy's capsule, moved to the device."""
        self._gpu.driver.wait_for_stream(ctypes.c_void_p(stream), self._gpu.current(self.device))
        is_bfloat = self.values.dtype.name == "bfloat16"
        capsule = (self.values.view("int16") if is_bfloat else self.values).__dlpack__()
        tensor = dlpack._Tensor.from_address(dlpack._content(capsule, b"dltensor"))
        tensor.data = self._gpu.tagged(tensor.data, self.device)
        tensor.device[:] = self.__dlpack_device__()
        tensor.kind = _BFLOAT if is_bfloat else tensor.kind
        return capsule


class Stream:
    """`with` makes it the current one of its device."""

    def __init__(self, gpu, device):
        self._gpu, self.device = gpu, device
        self._as_parameter_ = ctypes.c_void_p(gpu.driver.new_stream(device))

    def __cuda_stream__(self):
        return 0, self._as_parameter_.value

    def __enter__(self):
        self._gpu.streams[self.device].append(self)
        return self

    def __exit__(self, *_):
        self._gpu.streams[self.device].pop()

    def synchronize(self):
        self._gpu.driver.synchronize(self)

    def query(self):
        return self._gpu.driver.is_idle(self) & 1 == 1


class SimulatedGpu:
    devices = 2

    def __init__(self, library, seed):
        _engine.use_driver(library)
        self.driver = ctypes.CDLL(library)
        self.driver.new_stream.restype = self.driver.pinned_bytes.restype = ctypes.c_size_t
        self.driver.seed(1000 * seed)
        self.streams = [[Stream(self, device)] for device in range(self.devices)]
        self._kernels = collections.defaultdict(collections.deque)
        self._runners = {}

    @staticmethod
    def tagged(address, device):
        return address | (device + 1) << 56

    def current(self, device=0):
        return self.streams[device][-1]

    def stream(self, device=0):
        return Stream(self, device)

    def array(self, values, device=0):
        memory = np.asarray(_Allocation(values))[: values.nbytes]
        return Array(self, memory.view(values.dtype).reshape(values.shape), device)

    def read(self, x):
        """What a kernel on the current stream would see."""
        self.current(x.device).synchronize()
        return x.values.copy()

    def launch(self, kernel, *arrays):
        """The kernel gets arrays that index and add as NumPy's do."""
        values = [x.values for x in arrays]
        self._run(self.current(arrays[0].device), lambda: kernel(*values))

    def sleep(self, seconds, device=0):
        self._run(self.current(device), lambda: time.sleep(seconds))

    def synchronize(self):
        for stream in list(self._runners):
            stream.synchronize()

    def _run(self, stream, work):
        waiting = self._kernels[stream]
        waiting.append(work)
        if stream not in self._runners:
            self._runners[stream] = _KERNEL(functools.partial(_run_first, waiting))
        self.driver.launch(stream, self._runners[stream])
