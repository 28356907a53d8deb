"""A rendezvous in a torch store, which may hold whatever earlier rendezvous left there.

torchrun keeps one store across restarts, and a rank may have died at any point of a rendezvous.
No counter tells the attempts apart, since each node's agent counts its own restarts. So:

1. Rank 0 posts a random name for this rendezvous, over that of the last one.
2. Every other rank posts its endpoint under the name that it finds, and again if the name changes.
3. Rank 0 posts the list of all endpoints under the name. They are fresh, because the name is.
4. A rank believes only a list that has its own endpoint, which holds a random number too.
"""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._errors import MismatchError, PeerLostError, TimeoutError, name_ranks
from .messages import Deadline, absent

_LATEST = "wiresum/rendezvous"

# Seconds between looks at the store. They grow, so that a thousand waiting ranks do not swamp it.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.1


@dataclass(frozen=True)
class StoreRendezvous:
    store: Any
    rank: int
    size: int
    global_ranks: Sequence[int] = ()

    def __call__(self, endpoint: object, deadline: Deadline) -> list[Any]:
        try:
            endpoints = (self._host if self.rank == 0 else self._attend)(
                json.dumps(endpoint), deadline
            )
        except RuntimeError as error:  # the base of torch's errors
            raise PeerLostError(
                "lost torch's store, which the job's first rank or its torchrun holds, "
                f"during wiresum.init: {first_line(error)}"
            ) from error
        if len(endpoints) != self.size:
            raise MismatchError(
                f"{name_ranks([self.rank], self.global_ranks)} is in a group of {self.size}, "
                f"and its rank 0 in one of {len(endpoints)}"
            )
        return [json.loads(endpoint) for endpoint in endpoints]

    def _host(self, endpoint: str, deadline: Deadline) -> list[str]:
        name = secrets.token_hex(8)
        keys = [_key(name, rank) for rank in range(1, self.size)]
        self.store.set(_LATEST, name)
        for _ in _looks(deadline):
            if self.store.check(keys):
                endpoints = [endpoint, *map(self._read, keys)]
                self.store.set(_key(name, "all"), json.dumps(endpoints))
                return endpoints
        raise self._absent(name, deadline)

    def _attend(self, endpoint: str, deadline: Deadline) -> list[str]:
        name, is_over = "", True
        for _ in _looks(deadline):
            if (latest := self._read(_LATEST)) != name:
                name, is_over = latest, False
                self.store.set(_key(name, self.rank), endpoint)
            if not is_over and (listed := self._read(_key(name, "all"))):
                if endpoint in (endpoints := list(json.loads(listed))):
                    return endpoints
                is_over = True
        raise self._absent(name, deadline)

    def _read(self, key: str) -> str:
        """Empty if the key is not there, for which `get` alone would wait."""
        return self.store.get(key).decode() if self.store.check([key]) else ""

    def _absent(self, name: str, deadline: Deadline) -> TimeoutError:
        others = range(1, self.size) if name else ()
        missing = [rank for rank in others if not self.store.check([_key(name, rank)])]
        return absent(missing or [0], deadline, self.global_ranks)


def first_line(error: Exception) -> str:
    """torch ends its errors with a C++ stack."""
    return str(error).partition("\n")[0]


def _key(name: str, whose: int | str) -> str:
    return f"wiresum/{name}/{whose}"


def _looks(deadline: Deadline) -> Iterator[None]:
    """Yields at once, and then after each pause until the time is up."""
    pause = _FIRST_PAUSE
    yield
    while (left := deadline.at - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(1.2 * pause, _LONGEST_PAUSE)
        yield
