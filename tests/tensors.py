"""Random tensors that differ by rank, and what their sums must be."""

import importlib
import math
from fractions import Fraction

import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def dtype_of(name):
    return np.dtype(_ml_dtypes().bfloat16 if name == "bfloat16" else name)


def limits_of(dtype):
    return (_ml_dtypes() if dtype.name == "bfloat16" else np).finfo(dtype)


def _ml_dtypes():
    """It takes seconds to load, which every rank of every fabric would pay."""
    return importlib.import_module("ml_dtypes")


def random_tensor(name, count, seed):
    """Integers over their whole range. Floats over many magnitudes."""
    generator = np.random.default_rng(seed)
    if name in INTEGERS:
        limits = np.iinfo(name)
        return generator.integers(limits.min, limits.max, count, name, endpoint=True)
    return (generator.normal(size=count) * 4.0 ** generator.uniform(-4, 3, count)).astype(
        dtype_of(name)
    )


def lane_error(inputs, narrow=False):
    """docs/numerics.md: n * 2^(e + ceil(log2 n) - w), for each element."""
    n, wide = len(inputs), inputs[0].dtype == np.float64
    bits, per_word, least = (64, 32, -1022) if wide else (32, 64, -126)
    if narrow:
        bits, per_word = 16, 128
    magnitudes = np.abs(np.array(inputs, np.float64))
    largest = np.where(np.isfinite(magnitudes), magnitudes, 0).max(axis=0)
    words = np.pad(largest, (0, -len(largest) % per_word)).reshape(-1, per_word).max(axis=1)
    words *= 1 + narrow * 2.0 ** (math.ceil(math.log2(n)) - bits)  # once rounded to the lane
    exponents = np.where(words > 0, np.maximum(np.frexp(words)[1], least), least)
    errors = np.ldexp(np.longdouble(n), exponents + math.ceil(math.log2(n)) - bits)
    return np.repeat(errors, per_word)[: len(largest)]


def assert_sum(result, inputs, op="sum", algorithm="network"):
    n = len(inputs)
    if result.dtype.name in INTEGERS:
        if op == "sum":
            expected = np.sum(inputs, axis=0, dtype=result.dtype)
        else:
            columns = zip(*(x.tolist() for x in inputs), strict=True)
            expected = np.array([int(Fraction(sum(c), n)) for c in columns], result.dtype)
        np.testing.assert_array_equal(result, expected)
        return

    limits = limits_of(result.dtype)
    wide = np.array(inputs, np.float64).astype(np.longdouble)
    divisor = n if op == "avg" else 1
    with np.errstate(invalid="ignore", over="ignore"):
        exact = wide.sum(axis=0) / divisor
        rounded = exact.astype(np.float64).astype(result.dtype).astype(np.float64)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result.astype(np.float64)[~finite], rounded[~finite])

    # The reference itself is rounded, to the 64 bits of a long double.
    mass = np.abs(wide).sum(axis=0)
    allowed = n * mass * np.finfo(np.longdouble).eps
    if algorithm == "network-anywhere":  # rails and rows move the edges of the words
        largest = mass.max(initial=0)
        allowed += lane_error([np.full(1, 2 * largest, np.result_type(result.dtype, "f4"))] * n)
    if algorithm in ("network", "network-fast"):
        allowed += lane_error(inputs, narrow=algorithm == "network-fast")
    elif algorithm == "auto":
        allowed += n * mass * 2.0 ** (-46 if result.dtype == np.float64 else -14)
    else:
        allowed += n * mass * np.finfo("f8" if result.dtype == np.float64 else "f4").eps / 2
    allowed /= divisor
    allowed += (np.abs(exact) + allowed) * float(limits.eps) / 2 * (1.001 if op == "sum" else 2)
    allowed += np.longdouble(float(limits.smallest_subnormal)) / 2
    error = np.abs(result.astype(np.float64)[finite] - exact[finite])
    assert (error <= allowed[finite]).all(), f"{np.max(error / allowed[finite])} times the bound"
