"""The end of `shrink_group`, where torch wraps the shrunk backend in a new group.

torch's wrapper takes only a `Backend`, which Python cannot make before torch 2.14. It also calls
the store, which may have died with rank 0. So our shrunk group goes past that step as it is.
"""

import functools
from typing import Any

from torch.distributed import distributed_c10d

from ._collectives import Collectives


@functools.cache
def let_torch_take_our_groups() -> None:
    """From the first shrink on. Other backends' groups are wrapped as before."""
    wrap = distributed_c10d._create_shrunk_process_group

    def take(shrunk: Any, ranks: list[int], metadata: dict[str, Any], is_default: bool) -> Any:
        if not isinstance(shrunk, Collectives):
            return wrap(shrunk, ranks, metadata, is_default)
        return _described(shrunk, ranks, metadata, is_default)

    distributed_c10d._create_shrunk_process_group = take


def _described(group: Any, ranks: list[int], metadata: dict[str, Any], is_default: bool) -> Any:
    # torch goes on to register this list. It has taken the excluded ranks for global ones, which
    # they are only in a first shrink of the default group, and knows of no others that were lost.
    ranks[:] = group._membership.global_ranks or range(group.size())
    group._set_group_name(metadata["new_group_name"])
    parent = metadata["original_group_name"]
    group._set_group_desc("default:shrunken" if is_default else f"{parent}:shrunk")
    if metadata["bound_device_id"] is not None:
        group.bound_device_id = metadata["bound_device_id"]
    return group
