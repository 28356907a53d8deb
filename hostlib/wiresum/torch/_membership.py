"""This rank's part in one process group, from joining it to leaving it."""

import atexit
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from torch import Tensor

from .._arguments import _LONGEST_TIMEOUT
from .._communicator import from_store
from ._options import Options
from ._resolver import Call, Resolver, Task
from ._subgroups import rendezvous_store
from ._work import Work


def _seconds(timeout: timedelta) -> float:
    """Scripts give years to mean no limit, which is more than the engine's clock holds."""
    return min(timeout.total_seconds(), _LONGEST_TIMEOUT)


class Membership:
    def __init__(self, request: Any, options: Options) -> None:
        self.store, self.options = request.store, options
        self.timeout: timedelta = request.timeout
        self.global_ranks: tuple[int, ...] = tuple(request.global_ranks_in_group)
        rank, size, seconds = request.group_rank, request.group_size, _seconds(self.timeout)
        with rendezvous_store(self.store, rank, self.global_ranks, seconds) as store:
            self.comm = from_store(store, rank, size, seconds, self.global_ranks)
        self.resolver = Resolver()
        self._undelivered: dict[Call, Work] = {}
        atexit.register(self._leave)

    def set_timeout(self, timeout: timedelta) -> None:
        """For the calls that are made from here on."""
        self.comm._set_timeout(_seconds(timeout))
        self.timeout = timeout

    def submit(self, start: Callable[[], Work], timeout: timedelta | None) -> Work:
        """Runs `start`, whose calls get this timeout, or with None the group's."""
        if timeout is None:
            return start()
        try:
            self.comm._override_timeout(_seconds(timeout))
            return start()
        finally:
            self.comm._override_timeout(None)

    def delivering(self, calls: Sequence[Call], outputs: Sequence[Tensor], deliver: Task) -> Work:
        """Work whose results reach `outputs` only through `deliver`."""

        def deliver_and_forget() -> None:
            deliver()
            del self._undelivered[calls[0]]  # only now, or a barrier could end during the copy

        work = Work(calls, outputs, self.resolver.in_turn, deliver_and_forget)
        self._undelivered[calls[0]] = work
        return work

    def delivery_of_earlier_calls(self) -> Task:
        """For a barrier, which as with gloo ends all calls before it."""
        earlier = list(self._undelivered.values())

        def deliver() -> None:
            for work in earlier:
                work.is_completed()

        return deliver

    def close(self, cause: BaseException | None = None) -> None:
        atexit.unregister(self._leave)
        try:
            self.comm.__exit__(None, cause, None)
        finally:
            self.resolver.close()

    def _leave(self) -> None:
        """The communicator's own exit handler would come too late for the futures' threads."""
        try:
            self.comm._leave()
        finally:
            self.resolver.close()
