"""The ranks that are still in a job, as they have agreed, from one communicator to the next."""

import contextlib
import dataclasses
import ipaddress
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from .._bootstrap import descriptors
from .._bootstrap.addresses import LOOPBACK, Addresses, Endpoint
from .._bootstrap.mesh import Mesh
from .._bootstrap.rendezvous import World
from .._errors import BadValueError, Error, MismatchError, PeerLostError, TimeoutError, name_ranks
from .._sizes import MAX_HOSTS
from .consensus import Consensus, Ending
from .control import ControlPort, Session
from .lobby import Lobby, listening_address, lobbies

# Seconds that a rank still has to speak up, once a call has waited a whole timeout for it.
_LAST_CHANCE = 1.0

_HEARTBEATS_IN_A_TIMEOUT = 4

# So often the same ranks may fail to connect, although they all answer at their control ports.
_MOST_FAILURES = 3


class LeftOutError(PeerLostError):
    """This rank cannot go on, though others may."""


class _ChangedError(PeerLostError):
    """The ranks that were about to connect are not those of the group any more."""


class Member(NamedTuple):
    address: str  # of its control port
    port: int
    parent_rank: int | None  # in the last communicator that the program had


class Limits(NamedTuple):
    timeout: float
    missing: Collection[int] = ()  # the ranks that a call of the communicator has timed out on


_Made = TypeVar("_Made")


def seen_through(teller: str, address: str) -> str:
    """An address that another rank has told. If it is a loopback, it means that rank's host."""
    is_local = ipaddress.ip_address(address).is_loopback
    return teller if is_local and not ipaddress.ip_address(teller).is_loopback else address


class Group:
    def __init__(self, world: World) -> None:
        self.world, self.rank = world, world.rank
        self.members = [Member(LOOPBACK, 0, 0)]
        self._key = secrets.token_hex(16)  # signs what is sent to the control ports
        self._number = 0  # of the next consensus
        self._is_first_on_host, self._is_closed = True, False
        self._is_broken = False  # whether there has been a consensus since the ranks connected
        self._yeses = 0  # how often since then `agree` has heard that all ranks say yes
        self._port: ControlPort | None = None
        self._lobby: Lobby | None = None
        self._in_job = world.global_ranks

    def open_port(self, usual_address: str = LOOPBACK) -> Endpoint:
        if self._port is None:
            address = Addresses(self.world.master[0]).chosen or self.world.listens_at
            self._port = ControlPort(address, self.world.master[1])
            self.members = [Member(*self._port.endpoint(usual_address), 0)]
        return self._port.endpoint(usual_address)

    def meet(self, mesh: Mesh) -> None:
        """While the ranks of a communicator connect."""
        self._is_first_on_host = any(host[0] == mesh.rank for host in mesh.hosts)
        if self._port is None:
            own = self.open_port(mesh.addresses[mesh.rank] if mesh.addresses else LOOPBACK)
            told = mesh.exchange([*own, self._key])
            self.members = [Member(each[0], each[1], rank) for rank, each in enumerate(told)]
            self._key = told[0][2]

    def enter(self, welcome: dict[str, Any], teller: str) -> None:
        self.members = [Member(seen_through(teller, at), *rest) for at, *rest in welcome["members"]]
        self.rank, self._key, self._number = welcome["rank"], welcome["key"], welcome["number"]

    def exclude(self, parent_ranks: Collection[int]) -> None:
        """Without asking anyone, so every rank that stays must name the same."""
        self._keep(
            [r for r, each in enumerate(self.members) if each.parent_rank not in parent_ranks]
        )

    def agree(
        self, ok: bool, all_say: Callable[[bool], bool], limits: Callable[[], Limits]
    ) -> bool:
        """`all_say` is a collective, and so may finish on some ranks and fail on others.

        A rank answers yes only after a second one, which shows that all have the first one's yes.
        So ranks on which either has failed need only find out whether they all have that yes.
        """
        if self._is_broken:
            return False
        before = self._yeses
        try:
            if not all_say(ok):
                return False
            self._yeses += 1
            return all_say(True)
        except (MismatchError, BadValueError):
            raise
        except Error:
            pass
        with self._deciding(limits(), {}) as (votes, _):
            return all(vote["yeses"] > before for vote in votes)

    def newcomers(self, build: Callable[[], list[Any]]) -> list[Endpoint]:
        """Those who wait at this rank."""
        if self._lobby is None:
            endpoints = lobbies(self.world.master if self.world.master[1] else None)
            if self._port is None:  # it has always been alone, and so has listened nowhere yet
                master, address = endpoints[0], listening_address(endpoints)
                self.world = dataclasses.replace(self.world, master=master, listens_at=address)
            self._lobby = Lobby(self.world.listens_at, endpoints[0][1], build())
        return self._lobby.newcomers() if self._is_first_on_host or self.rank == 0 else []

    def admit(self, newcomers: list[Endpoint], limits: Limits) -> None:
        """Adds every member's newcomers to the group, and tells this rank's own."""
        assert self._lobby is not None
        with self._deciding(limits, {"newcomers": newcomers}):
            self._lobby.admit(self._welcome)

    def reconnect(
        self, limits: Limits, make: Callable[[World], _Made], confirm: Callable[[_Made], bool]
    ) -> tuple[_Made, tuple[int | None, ...]]:
        """A communicator of whoever is left, and its members' parent ranks.

        `confirm` is its first `agree`, by which all ranks keep it or none does.
        """
        failures: Counter[int] = Counter()  # by the size of the group
        while True:
            members, cause = self.members, None
            if all(member.parent_rank is None for member in members):
                raise LeftOutError("the job ended while this process was joining it")
            try:
                if confirm(comm := self._connect(limits, make)):
                    break
            except _ChangedError:
                continue
            except LeftOutError:
                raise
            except (PeerLostError, TimeoutError) as error:
                cause = error
            failures[len(members)] += 1
            if failures[len(members)] == _MOST_FAILURES:
                raise Error("the ranks that are left answer, but cannot connect") from cause
        # Some may have ended since. The communicator has them all the same, and is broken.
        rank_of = {member: rank for rank, member in enumerate(members)}
        self.members = [each._replace(parent_rank=rank_of[each]) for each in self.members]
        return comm, tuple(member.parent_rank for member in members)

    def close(self) -> None:
        """To the other ranks, this one has then ended."""
        self._is_closed = True
        if self._port:
            self._port.listener.close()
        if self._lobby:
            self._lobby.close()

    def _welcome(self, newcomer: Endpoint) -> dict[str, Any] | None:
        """What it needs in order to take part, if the group has admitted it."""
        member = Member(
            seen_through(self.members[self.rank].address, newcomer[0]), newcomer[1], None
        )
        if member not in self.members:
            return None
        group = {"members": self.members, "key": self._key, "number": self._number}
        return {**group, "rank": self.members.index(member)}

    def _connect(self, limits: Limits, make: Callable[[World], _Made]) -> _Made:
        size = len(self.members)
        watches: list[Callable[[], None]] = []

        def rendezvous(endpoint: object, _: object) -> list[Any]:
            votes, watch = stack.enter_context(self._deciding(limits, {"endpoint": endpoint}))
            endpoints = [vote["endpoint"] for vote in votes if "endpoint" in vote]
            if len(endpoints) != size:
                raise _ChangedError
            watches.append(watch)
            return endpoints

        world = dataclasses.replace(
            self.world,
            rank=self.rank,
            size=size,
            global_ranks=self._in_job,
            rendezvous=rendezvous,
            watch=lambda: watches[0](),  # noqa: PLW0108 (there is none until the rendezvous)
        )
        with contextlib.ExitStack() as stack:
            comm = make(world)
        self._is_broken, self._yeses = False, 0
        return comm

    @contextlib.contextmanager
    def _deciding(
        self, limits: Limits, vote: dict[str, Any]
    ) -> Iterator[tuple[list[dict[str, Any]], Callable[[], None]]]:
        """Gives the votes, and a function that raises once one of the voters has given up."""
        if self._is_closed:
            raise LeftOutError("this rank is no longer in the job")
        self.open_port()
        port, number, size, now = self._port, self._number, len(self.members), time.monotonic()
        assert port is not None
        timeout, missing = limits.timeout, () if self._is_broken else limits.missing
        due = {
            rank: now + (min(timeout, _LAST_CHANCE) if rank in missing else timeout)
            for rank in range(size)
            if rank != self.rank
        }
        consensus = Consensus(self.rank, size, {**vote, "yeses": self._yeses}, timeout, due)
        endpoints = [(member.address, member.port) for member in self.members]
        heartbeat = timeout / _HEARTBEATS_IN_A_TIMEOUT
        session = Session(port, self._key, number, self.rank, endpoints, consensus, heartbeat)

        def watch() -> None:
            session.turn(0)
            if consensus.ended or number + 1 in port.unread:
                raise PeerLostError("lost a rank while connecting to it")

        with contextlib.closing(session):
            try:
                descriptors.make_room(size)
                session.run()
                votes = self._follow(consensus)
            except BaseException:
                self.close()  # a rank that has forgotten what it accepted must never vote again
                raise
            yield votes, watch

    def _follow(self, consensus: Consensus) -> list[dict[str, Any]]:
        if consensus.ending is Ending.LEFT_OUT:
            raise LeftOutError(
                "the other ranks have gone on without this one, since it was silent for too long; "
                "wiresum.join() lets it in again"
            )
        if consensus.ending is Ending.NO_QUORUM:
            raise LeftOutError(self._lack_of_quorum(consensus.silent))
        votes = dict(consensus.state.verdict or ())
        newcomers = [
            Member(seen_through(self.members[rank].address, address), port, None)
            for rank, vote in votes.items()
            for address, port in vote.get("newcomers", ())
        ]
        self._keep(list(votes))
        self.members = (self.members + newcomers)[:MAX_HOSTS]
        return list(votes.values())

    def _keep(self, ranks: Sequence[int]) -> None:
        self.rank, self.members = ranks.index(self.rank), [self.members[rank] for rank in ranks]
        self._in_job = tuple(self._in_job[rank] for rank in ranks) if self._in_job else ()
        self._number += 1
        self._is_broken = True

    def _lack_of_quorum(self, silent: Sequence[int]) -> str:
        parents = [rank for each in silent if (rank := self.members[each].parent_rank) is not None]
        who = name_ranks(parents, self.world.global_ranks) if parents else "the others"
        return (
            f"this rank cannot go on: it is not among a majority of the {len(self.members)} ranks, "
            f"and {who} may be alive but cut off"
        )
