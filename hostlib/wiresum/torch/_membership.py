"""This rank's part in one process group, from joining it to leaving it."""

import atexit
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from torch import Tensor

from .._arguments import _LONGEST_TIMEOUT
from .._communicator import Communicator
from ._options import Options
from ._resolver import Call, Resolver, Task
from ._work import Work


def seconds_in(timeout: timedelta) -> float:
    """Scripts give years to mean no limit, which is more than the engine's clock holds."""
    return min(timeout.total_seconds(), _LONGEST_TIMEOUT)


class Membership:
    def __init__(
        self, comm: Communicator, store: Any, timeout: timedelta, options: Options
    ) -> None:
        self.comm, self.store, self.timeout, self.options = comm, store, timeout, options
        self.global_ranks = comm._world.global_ranks
        self.resolver = Resolver()
        self._undelivered: dict[Call, Work] = {}
        atexit.register(self._leave)

    def set_timeout(self, timeout: timedelta) -> None:
        """For the calls that are made from here on."""
        self.comm._set_timeout(seconds_in(timeout))
        self.timeout = timeout

    def submit(self, start: Callable[[], Work], timeout: timedelta | None) -> Work:
        """Runs `start`, whose calls get this timeout, or with None the group's."""
        if timeout is None:
            return start()
        try:
            self.comm._override_timeout(seconds_in(timeout))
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
