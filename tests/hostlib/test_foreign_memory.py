"""Memory that other libraries own: DLPack exporters' buffers, and compute steps' pointers."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import wiresum

needs_flags = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="this NumPy has no DLPack 1.0"
)


class Exporter:
    def __init__(self, values):
        self.values = np.array(values, float)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


class Unversioned(Exporter):
    def __dlpack__(self, stream=None):
        return self.values[::-1].__dlpack__()


class CopiesUnversioned(Exporter):
    def __dlpack__(self, stream=None):
        return self.values.copy().__dlpack__()


class CopiesSilently(Exporter):
    def __dlpack__(self, **options):
        return self.values.copy().__dlpack__(**options)


class CopiesOpenly(Exporter):
    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options | {"copy": True})


class CopiesUnlessForbidden(Exporter):
    def __dlpack__(self, copy=None, **options):
        return self.values.__dlpack__(copy=copy is not False, **options)


class ReadOnly(Exporter):
    def __dlpack__(self, **options):
        return np.broadcast_to(self.values, self.values.shape).__dlpack__(**options)


class Immutable(bytes):
    """Like a JAX array, it says that it is read-only through the buffer protocol alone."""

    def __dlpack__(self, stream=None):
        memory = (ctypes.c_char * len(self)).from_address(np.frombuffer(self).ctypes.data)
        return np.frombuffer(memory).__dlpack__()


@pytest.mark.parametrize(
    "kind", [Unversioned, pytest.param(CopiesUnlessForbidden, marks=needs_flags)]
)
def test_an_exporter_that_can_give_its_own_memory_gets_its_sum(on_ranks, kind):
    def work(comm):
        return list(comm.allreduce(kind([comm.rank + 1, 10 * comm.rank])).values)

    assert on_ranks(2, work) == [[3, 10]] * 2


@pytest.mark.parametrize(
    "kind", [CopiesUnversioned, CopiesSilently, pytest.param(CopiesOpenly, marks=needs_flags)]
)
def test_a_copy_serves_only_a_call_that_reads_it_once(on_ranks, kind):
    def work(comm):
        x = kind([comm.rank + 5])
        for call in comm.allreduce, lambda x: comm.recv(x, 0), lambda x: comm.send_init(x, 0):
            with pytest.raises(wiresum.Error, match=f"{kind.__name__} exports only a copy"):
                call(x)
        return list(comm.allgather(np.empty(2), x))

    assert on_ranks(2, work) == [[5, 6]] * 2


@pytest.mark.parametrize("x", [pytest.param(ReadOnly([1]), marks=needs_flags), Immutable(8)])
def test_an_exporter_that_is_read_only_is_not_written_to(on_ranks, x):
    (error,) = on_ranks(1, lambda comm: comm.allreduce(x))
    assert isinstance(error, wiresum.Error) and "read-only" in str(error)


def seen_by_steps(comm, arguments, read):
    """What a native step reads at each argument, once all have been enqueued."""
    seen, gate, queue = [], wiresum.Counter(), comm.queue()
    kernel = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda at: seen.append(read(at)) or 0)
    queue.enqueue_wait_for(gate, 1)
    for argument in arguments:
        queue.enqueue_compute(kernel, argument)
    gate.add()
    queue.wait()
    return seen


@pytest.mark.parametrize(
    ("pointer", "values", "read"),
    [
        (ctypes.c_void_p(), [64, None, 4096, 64], lambda at: at),
        (ctypes.c_char_p(), [b"one", b"two"], ctypes.string_at),
        (ctypes.c_wchar_p(), ["one", "two", "six"], ctypes.wstring_at),
    ],
)
def test_each_step_gets_what_a_reused_pointer_held(on_ranks, pointer, values, read):
    arguments = (pointer for pointer.value in values)
    assert on_ranks(1, lambda comm: seen_by_steps(comm, arguments, read)) == [values]


def test_what_a_reused_pointer_pointed_to_lives_until_its_step(on_ranks):
    def arguments():
        pointer, targets = ctypes.POINTER(ctypes.c_int)(), []
        for value in range(3):
            pointer.contents = target = ctypes.c_int(value)
            targets.append(weakref.ref(target))
            yield pointer
        gc.collect()
        assert all(target() is not None for target in targets)

    def read(at):
        return ctypes.c_int.from_address(at).value

    assert on_ranks(1, lambda comm: seen_by_steps(comm, arguments(), read)) == [[0, 1, 2]]


def test_each_step_calls_what_a_reused_function_pointer_held(on_ranks):
    signature, called = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p), []

    def work(comm):
        table, gate, queue = (signature * 1)(), wiresum.Counter(), comm.queue()
        entry = table[0]  # which is the table's own memory
        queue.enqueue_wait_for(gate, 1)
        for name in "abc":
            table[0] = signature(lambda _, name=name: called.append(name) or 0)
            queue.enqueue_compute(entry)
        gc.collect()
        gate.add()
        queue.wait()

    assert (on_ranks(1, work), called) == ([None], list("abc"))
