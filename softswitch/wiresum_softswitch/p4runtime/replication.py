"""Multicast groups and clone sessions, and how P4Runtime writes and reads them."""

from collections.abc import Iterator
from typing import Any

from grpc import StatusCode

from wiresum_p4runtime.errors import RequestError
from wiresum_p4runtime.messages import REPLICATION, p4rt

from .updates import invalid, number, require_applicable, select

# The widths of v1model's mcast_grp, egress_port and egress_rid. A session's id is as a group's.
_ID_BITS, _PORT_BITS, _INSTANCE_BITS = 16, 9, 16

Replicas = list[tuple[int, int]]  # each a port and an instance


def _parts(engine: Any) -> tuple[str, int, Any]:
    """The kind, the id and the entry in a PacketReplicationEngineEntry."""
    if (kind := engine.WhichOneof("type")) is None:
        raise invalid("the entry is neither a multicast group nor a clone session")
    entry = getattr(engine, kind)
    return kind, getattr(entry, REPLICATION[kind]), entry


def _replicas(entry: Any) -> Replicas:
    # Clients of later versions than 1.3 give a port as a bytestring.
    replicas = [
        (number(each.port, _PORT_BITS, "a port") if each.port else each.egress_port, each.instance)
        for each in entry.replicas
    ]
    if any(port >> _PORT_BITS or instance >> _INSTANCE_BITS for port, instance in replicas):
        raise invalid(f"a port has {_PORT_BITS} bits, and an instance {_INSTANCE_BITS}")
    if len(set(replicas)) < len(replicas):
        raise invalid("two replicas have the same port and instance")
    return replicas


def _require_supported(entry: Any) -> None:
    given = {field.name for part in (entry, *entry.replicas) for field, _ in part.ListFields()}
    if lacking := given & {"class_of_service", "packet_length_bytes", "backup_replicas"}:
        raise RequestError(StatusCode.UNIMPLEMENTED, f"{min(lacking)} is not supported")


class Replication:
    def __init__(self) -> None:
        self._entries: dict[str, dict[int, tuple[Replicas, Any]]] = {k: {} for k in REPLICATION}

    def groups_and_sessions(self) -> Iterator[dict[int, Replicas]]:
        for entries in self._entries.values():
            yield {entry_id: replicas for entry_id, (replicas, _) in entries.items()}

    def write(self, update: int, engine: Any) -> None:
        kind, entry_id, entry = _parts(engine)
        entries = self._entries[kind]
        if not 0 < entry_id < 1 << _ID_BITS:
            raise invalid(f"a {REPLICATION[kind]} is from 1 to {(1 << _ID_BITS) - 1}")
        require_applicable(update, entry_id, entries)
        if update == p4rt.Update.DELETE:
            del entries[entry_id]
        else:
            _require_supported(entry)
            entries[entry_id] = _replicas(entry), engine

    def read(self, wanted: Any) -> list[Any]:
        kind, entry_id, _ = _parts(wanted)
        return [engine for _, engine in select(self._entries[kind], entry_id, kind)]
