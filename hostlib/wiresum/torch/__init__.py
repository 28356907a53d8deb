"""The torch.distributed backend "wiresum".

torch.distributed.init_process_group("wiresum")
"""

from datetime import timedelta
from typing import Any

__all__: list[str] = []


def _create_group(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    from ._group import Group

    return Group(store, rank, size, timeout)


def _register() -> None:
    """Also the `torch.backends` entry point, which every `import torch` calls.

    So it must exist before this module imports torch, and must work with any build of torch.
    """
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("wiresum", _create_group, devices=["cpu"])


_register()
