"""Collectives in two levels, as PCCL has them: inside each host, and between hosts on every rail.

Each rail carries its own share of the data, so the data crosses the network once for a host,
through all of its ranks and NICs. Inside a host everything goes directly, through shared memory.
"""

from collections.abc import Sequence

from ..schedule import NOTHING, Span
from .exchanges import Direct, Exchange, Group, absorb, others
from .flat import all_to_one


class _Host:
    """This rank among the others of its host."""

    def __init__(self, exchange: Exchange) -> None:
        self.shape, self.chunk = exchange.shape, exchange.chunk
        self.hosts = exchange.hosts()
        self.ranks = self.shape.layout.host_of(self.shape.rank)
        self.rails = self.shape.layout.rails
        self.index = self.ranks.index(self.shape.rank)
        self.on_rail = self.index < self.rails

    def rail(self) -> Group:
        return [host[self.index] for host in self.hosts]

    def shares(self, span: Span) -> list[Span]:
        """One for each rank here. Where a host has more ranks than there are rails, some rest."""
        return span.cut(self.rails) + [NOTHING] * (len(self.ranks) - self.rails)

    def rows(self, rail: int) -> list[int]:
        """The ranks whose rows a rail carries, host by host."""
        return [rank for host in self.hosts for rank in host[rail :: self.rails]]

    def by_host(self, rows: Span) -> list[Span]:
        counts = (len(host[self.index :: self.rails]) for host in self.hosts)
        return rows.divide(count * self.chunk.length for count in counts)

    def reduce(self, shares: Sequence[Sequence[Span]]) -> Span:
        """This host's total of this rank's share, given the spans of each rail's."""
        shape, chunk, turns = self.shape, self.chunk, others(self.ranks, self.shape.rank)
        for index in turns:
            if index < self.rails:
                chunk.send(self.ranks[index], *shares[index])
        if not self.on_rail:
            return NOTHING
        total = chunk.scratch(shape.accumulator, sum(span.length for span in shares[self.index]))
        chunk.collect(shares[self.index], total)
        absorb(shape, chunk, [self.ranks[index] for index in reversed(turns)], total)
        return total


def allreduce(exchange: Exchange) -> None:
    host, chunk = _Host(exchange), exchange.chunk
    total = host.reduce([[share] for share in host.shares(chunk.input())])
    results = host.shares(chunk.output())
    if host.on_rail:
        exchange.allreduce(host.rail(), total, results[host.index])
    Direct(exchange.shape, chunk).allgather(host.ranks, results)


def reduce_scatter(exchange: Exchange) -> None:
    host, shape, chunk = _Host(exchange), exchange.shape, exchange.chunk
    total = host.reduce([list(map(chunk.input, host.rows(rail))) for rail in range(host.rails)])
    if not host.on_rail:
        chunk.receive(host.ranks[host.index % host.rails], chunk.output())
        return
    served = host.ranks[host.index :: host.rails]
    results = chunk.scratch(shape.dtype, len(served) * chunk.length)
    exchange.reduce_scatter(host.rail(), host.by_host(total), results)
    own, *rest = results.cut(len(served))
    chunk.copy(own, chunk.output())
    for rank, result in zip(served[1:], rest, strict=True):
        chunk.send(rank, result)


def allgather(exchange: Exchange) -> None:
    host, shape, chunk = _Host(exchange), exchange.shape, exchange.chunk
    turns = others(host.ranks, shape.rank)
    if host.on_rail:
        rail, rows = host.rail(), host.rows(host.index)
        gathered = chunk.scratch(shape.dtype, len(rows) * chunk.length)
        pieces, served = host.by_host(gathered), host.ranks[host.index :: host.rails]
        own, *rest = pieces[rail.index(shape.rank)].cut(len(served))
        chunk.copy(chunk.input(), own)
        for rank, row in zip(served[1:], rest, strict=True):
            chunk.receive(rank, row)
        exchange.allgather(rail, pieces)
        for index in turns:
            chunk.send(host.ranks[index], gathered)
        chunk.distribute(gathered, map(chunk.output, rows))
    else:
        chunk.send(host.ranks[host.index % host.rails], chunk.input())
    for index in reversed(turns):
        if index < host.rails:
            chunk.receive(host.ranks[index], *map(chunk.output, host.rows(index)))


def reduce(exchange: Exchange) -> None:
    host, shape, chunk = _Host(exchange), exchange.shape, exchange.chunk
    total = host.reduce([[share] for share in host.shares(chunk.input())])
    results = host.shares(chunk.output())
    if host.on_rail:
        rail, owner = host.rail(), shape.layout.host_of(shape.root)[host.index]
        result = chunk.scratch(shape.dtype, total.length) if owner == shape.rank else NOTHING
        exchange.reduce_scatter(rail, all_to_one(total, rail, owner), result)
        if shape.rank == shape.root:
            chunk.copy(result, results[host.index])
        else:
            chunk.send(shape.root, result)
    if shape.rank == shape.root:
        for index in others(host.ranks, shape.rank):
            chunk.receive(host.ranks[index], results[index])


def broadcast(exchange: Exchange) -> None:
    host, shape, chunk = _Host(exchange), exchange.shape, exchange.chunk
    whole = chunk.input() if shape.rank == shape.root else chunk.output()
    shares = host.shares(whole)
    if shape.rank == shape.root:
        for index in others(host.ranks, shape.rank):
            chunk.send(host.ranks[index], whole)
    elif shape.root in host.ranks:
        chunk.receive(shape.root, whole)
    if host.on_rail:
        rail, owner = host.rail(), shape.layout.host_of(shape.root)[host.index]
        exchange.allgather(rail, all_to_one(shares[host.index], rail, owner))
    if shape.root not in host.ranks:
        Direct(shape, chunk).allgather(host.ranks, shares)
