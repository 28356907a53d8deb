"""What each collective must give, worked out with NumPy from data that differs by rank."""

from dataclasses import dataclass

import numpy as np

from tests.tensors import INTEGERS, assert_sum, dtype_of, limits_of, random_tensor

REDUCING = ["allreduce", "reduce", "reduce_scatter"]
ROOTED = ["reduce", "broadcast", "gather", "scatter"]
IN_PLACE = ["allreduce", "reduce", "broadcast"]

_EXACT = {
    "min": np.minimum,
    "max": np.maximum,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}


def _random(dtype, count, seed, op=""):
    generator = np.random.default_rng(seed)
    if dtype == "bool":
        return generator.random(count) < (0.85 if op in ("min", "band") else 0.15)
    if dtype.startswith("complex"):
        return random_tensor(f"float{int(dtype[7:]) // 2}", 2 * count, seed).view(dtype)
    if op == "product" and dtype in INTEGERS:
        return random_tensor(dtype, count, seed) | 1  # or the low bits would all become zero
    if op == "product":
        signs = generator.choice([-1, 1], count)
        return (signs * generator.uniform(0.5, 2, count)).astype(dtype_of(dtype))
    return random_tensor(dtype, count, seed)


def assert_reduction(result, inputs, op, in_switches):
    if op in _EXACT:
        assert result.tobytes() == _EXACT[op].reduce(inputs).astype(result.dtype).tobytes()
    elif op == "product" and result.dtype.name in INTEGERS:
        assert np.array_equal(result, np.prod(inputs, axis=0, dtype=result.dtype))
    elif op == "product":
        exact = np.array(inputs, np.float64).prod(axis=0)
        partial = np.finfo("f8" if result.dtype == np.float64 else "f4").eps
        allowed = len(inputs) * partial + float(limits_of(result.dtype).eps) / 2
        assert (np.abs(result.astype(np.float64) - exact) <= allowed * np.abs(exact)).all()
    else:
        real = result.real.dtype if result.dtype.kind == "c" else result.dtype
        inputs = [x.view(real) for x in inputs]
        assert_sum(result.view(real), inputs, op, in_switches or "hosts")


@dataclass
class Trial:
    """One call on every rank: its buffers, its arguments and its check."""

    collective: str
    size: int
    count: int  # in a row; the most, for an alltoallv
    dtype: str = "int32"
    op: str = ""
    root: int = 0
    seed: int = 0
    counts: np.ndarray | None = None  # of an alltoallv, in place of random ones

    def __post_init__(self):
        size, name = self.size, self.collective
        self.op = (self.op or "sum") if name in REDUCING else ""
        if name != "alltoallv":
            self.counts = np.full((size, size), self.count)
        elif self.counts is None:
            generator = np.random.default_rng(self.seed)
            self.counts = generator.integers(0, self.count, (size, size), endpoint=True)
            self.counts[generator.random((size, size)) < 0.2] = 0
        gives = name in ("reduce_scatter", "scatter", "alltoall", "alltoallv")
        takes = name in ("allgather", "gather", "alltoall", "alltoallv")
        self.originals, self.inputs, self.outputs = [], [], []
        for rank in range(size):
            given = self.counts[rank].sum() if gives else self.count
            taken = self.counts[:, rank].sum() if takes else self.count
            self.originals.append(_random(self.dtype, given, [self.seed, rank], self.op))
            self.inputs.append(x := self.originals[rank].copy())
            self.outputs.append(x if name in IN_PLACE else _random(self.dtype, taken, self.seed))

    def call(self, comm, **options):
        rank, name = comm.rank, self.collective
        if self.op:
            options["op"] = self.op
        if name in ROOTED:
            options["root"] = self.root
        if name == "alltoallv":
            options.update(send_counts=self.counts[rank], recv_counts=self.counts[:, rank])
        buffers = (
            [self.inputs[rank]] if name in IN_PLACE else [self.outputs[rank], self.inputs[rank]]
        )
        return getattr(comm, name)(*buffers, **options)

    def check(self, in_switches=""):
        name, root = self.collective, self.root
        for rank in range(self.size):
            overwritten = name == "allreduce" or (name, rank == root) in (
                ("reduce", True),
                ("broadcast", False),
            )
            assert overwritten or self.inputs[rank].tobytes() == self.originals[rank].tobytes()
        if name == "allreduce":
            assert len({x.tobytes() for x in self.outputs}) == 1
        if name == "reduce_scatter":
            assert_reduction(np.concatenate(self.outputs), self.originals, self.op, in_switches)
        elif self.op:
            assert_reduction(self.outputs[root], self.originals, self.op, in_switches)
        else:
            for rank in [root] if name == "gather" else range(self.size):
                assert self.outputs[rank].tobytes() == self._moved_to(rank).tobytes()

    def _moved_to(self, rank):
        def part(sender):
            start = self.counts[sender, :rank].sum()
            return self.originals[sender][start : start + self.counts[sender, rank]]

        if self.collective == "broadcast":
            return self.originals[self.root]
        if self.collective == "scatter":
            return part(self.root)
        if self.collective in ("allgather", "gather"):
            return np.concatenate(self.originals)
        return np.concatenate([part(sender) for sender in range(self.size)])
