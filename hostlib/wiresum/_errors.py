"""What can go wrong, and how it is put into words."""

import builtins
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ._engine import Outcome, Status

# A digest that starts so is no call, but the reason why its rank cannot make the call.
OBJECTION = "objection: "


class Error(Exception):
    """The base of every error that wiresum raises."""


class MismatchError(Error):
    """The ranks disagree about a call. No buffer has changed, and the communicator still works."""


class BadCountsError(MismatchError, ValueError):
    """One rank's counts for an alltoallv are impossible. Every rank raises it."""


class PeerLostError(Error):
    """A rank has died, or has closed its communicator."""


class TimeoutError(Error, builtins.TimeoutError):
    """Nothing moved for a whole timeout. The message names who is missing."""

    _missing: tuple[int, ...] = ()


class BadValueError(Error, ValueError):
    """An argument was refused on this rank, before anything was sent."""


class BadTypeError(Error, TypeError):
    """A buffer was refused on this rank, before anything was sent."""


def name_ranks(ranks: Iterable[int], global_ranks: Sequence[int] = ()) -> str:
    """A subgroup passes its members' ranks in the whole job, since those name the processes."""
    ranks = list(ranks)
    *most, last = map(str, ranks)
    named = f"ranks {', '.join(most)} and {last}" if most else f"rank {last}"
    if global_ranks and (in_job := [global_ranks[rank] for rank in ranks]) != ranks:
        return f"{named} (global {name_ranks(in_job)})"
    return named


def _accounts(deeds: Iterable[tuple[int, str]], global_ranks: Sequence[int]) -> list[str]:
    """A clause for each deed, with all the ranks that did it. The rarest come first."""
    ranks_of = defaultdict(list)
    for rank, deed in deeds:
        ranks_of[deed].append(rank)
    groups = sorted(ranks_of.items(), key=lambda group: len(group[1]))
    return [f"{name_ranks(ranks, global_ranks)} {deed}" for deed, ranks in groups]


def _disagreement(digests: Sequence[str], global_ranks: Sequence[int]) -> str:
    return "; ".join(_accounts(enumerate(f"called {each}" for each in digests), global_ranks))


def error_for(outcome: Outcome, global_ranks: Sequence[int] = ()) -> Error | None:
    def name(*ranks: int) -> str:
        return name_ranks(ranks, global_ranks)

    match outcome.status:
        case Status.DONE:
            return None
        case Status.MISMATCH:
            if objection := next((n for n in outcome.notes if n.startswith(OBJECTION)), None):
                return BadCountsError(objection.removeprefix(OBJECTION))
            return MismatchError(
                f"the ranks disagree: {_disagreement(outcome.notes, global_ranks)}"
            )
        case Status.UNPAIRED:
            (sender, receiver), (sent, expected) = outcome.ranks, outcome.notes
            return MismatchError(
                f"the ranks disagree: {name(sender)} sends {sent} to {name(receiver)}, "
                f"which expects {expected}"
            )
        case Status.UNREADY:
            sender, receiver = outcome.ranks
            return MismatchError(
                f"{name(sender)} made a ready send with tag {outcome.notes[0]} before "
                f"{name(receiver)} had started its receive, so the message was dropped"
            )
        case Status.STALLED:
            wanted, value, timeout = outcome.notes
            return TimeoutError(
                f"timed out after {timeout} s waiting for a counter to reach {wanted}; "
                f"it is {value}"
            )
        case Status.FAILED_STEP:
            return Error(outcome.notes[0])
        case Status.PEER_LOST:
            return PeerLostError(f"lost {name(*outcome.ranks)}: {outcome.notes[0]}")
        case Status.TIMEOUT if outcome.ranks:
            timeout, *whereabouts = outcome.notes
            accounts = _accounts(zip(outcome.ranks, whereabouts, strict=False), global_ranks)
            error = TimeoutError(
                f"timed out after {timeout} s waiting for {name(*outcome.ranks)}, "
                + "; ".join(["which did not make the call or cannot be reached", *accounts])
            )
            error._missing = tuple(outcome.ranks)
            return error
        case Status.TIMEOUT:
            return TimeoutError(
                f"timed out after {outcome.notes[0]} s: "
                "all ranks are in the call, but no data arrives"
            )
    return Error(f"the communicator is broken: {outcome.notes[0]}")
