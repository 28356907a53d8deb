"""nccl-tests' names for collectives, dtypes and ops, which `wiresum bench` takes beside its own."""

_COLLECTIVES = {"all_reduce": "allreduce", "all_gather": "allgather"}
DTYPES = {"half": "float16", "float": "float32", "double": "float64"}
OPS = {"prod": "product"}


def own_collectives(text: str) -> str:
    """Of a list with commas. nccl-tests' programs end in `_perf`."""
    names = (name.strip().removesuffix("_perf") for name in text.split(","))
    return ",".join(_COLLECTIVES.get(name, name) for name in names)
