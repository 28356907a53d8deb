"""The torch.distributed backend "wiresum".

torch.distributed.init_process_group("wiresum")
"""

from typing import Any

from ._options import Options

__all__ = ["Options"]


def _create(request: Any, pg_options: object) -> Any:
    from ._group import create

    return create(request, pg_options)


def _register() -> None:
    """Also the `torch.backends` entry point, which every `import torch` calls.

    So it must exist before this module imports torch, and must work with any build of torch.
    """
    import torch.distributed as dist

    if dist.is_available():
        devices = ["cpu", "cuda"]
        dist.Backend.register_backend("wiresum", _create, extended_api=True, devices=devices)


_register()
