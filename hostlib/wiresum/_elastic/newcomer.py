"""A new process's way into a running job."""

import builtins
import contextlib
import itertools
import socket
import time
from typing import Any

from .._bootstrap.addresses import Endpoint, source_of, with_port
from .._bootstrap.messages import Deadline, receive_message
from .._bootstrap.rendezvous import World, call_once
from .._bootstrap.secret import SecretError, greet
from .._errors import MismatchError, TimeoutError
from .group import Group
from .lobby import BETWEEN_CALLS, listening_address, lobbies

# Seconds for one host to take the call before the next is tried.
_TURN = 0.25


def wait_for_admission(timeout: float, build: list[Any]) -> Group:
    endpoints, deadline, state = lobbies(), Deadline(timeout), "nothing listens there"
    with contextlib.suppress(builtins.TimeoutError):
        for attempt, endpoint in enumerate(itertools.cycle(endpoints), 1):
            if lobby := call_once(endpoint, min(_TURN, deadline.left())):
                world = World(0, 1, endpoint, listens_at=listening_address(endpoints))
                try:
                    with lobby:
                        return _wait_in(lobby, world, build, deadline)
                except OSError as error:
                    state = (
                        str(error) if isinstance(error, SecretError) else "something listens there"
                    )
            if attempt % len(endpoints) == 0:
                time.sleep(BETWEEN_CALLS)
    raise TimeoutError(
        f"timed out after {timeout:g} s waiting for a job at {_places(endpoints)} to call grow "
        f"({state}); WIRESUM_JOIN says where to call"
    )


def _wait_in(lobby: socket.socket, world: World, build: list[Any], deadline: Deadline) -> Group:
    """Raises OSError if the member goes. The job may have counted this process in by then,
    so its control port closes, and the next try has another."""
    with contextlib.ExitStack() as stack:
        group = stack.enter_context(contextlib.closing(Group(world)))
        address, port = group.open_port(source_of(lobby))
        where = _places([world.master])
        try:
            greet(lobby, {"newcomer": address, "port": port, "build": build}, deadline)
        except SecretError as error:
            if error.__cause__:  # it has hung up, as a member that dies does too
                raise
            raise MismatchError(f"cannot join the job at {where}: {error}") from None
        match receive_message(lobby, deadline):
            case {"welcome": dict(welcome)}:
                group.enter(welcome, world.master[0])
                stack.pop_all()
                return group
            case {"error": str(reason)}:
                raise MismatchError(f"cannot join the job at {where}: {reason}")
    raise ConnectionError("the other end is not a wiresum rank")


def _places(endpoints: list[Endpoint]) -> str:
    return " or ".join(with_port(*endpoint) for endpoint in endpoints)
