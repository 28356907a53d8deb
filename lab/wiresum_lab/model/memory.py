"""Refuses a run that this machine's memory cannot hold."""

import os

from wiresum_topologies.units import InputError


def require_memory(needed: int) -> None:
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise InputError(f"the workers would need about {needed >> 30} GiB of memory")
