"""Collectives in which all ranks make one group."""

from ..schedule import NOTHING, Span
from .exchanges import Direct, Exchange, Group


def allreduce(exchange: Exchange) -> None:
    exchange.allreduce(exchange.ranks(), exchange.chunk.input(), exchange.chunk.output())


def reduce_scatter(exchange: Exchange) -> None:
    group, chunk = exchange.ranks(), exchange.chunk
    exchange.reduce_scatter(group, [chunk.input(rank) for rank in group], chunk.output())


def allgather(exchange: Exchange) -> None:
    group, chunk = exchange.ranks(), exchange.chunk
    chunk.copy(chunk.input(), chunk.output(exchange.shape.rank))
    exchange.allgather(group, [chunk.output(rank) for rank in group])


def all_to_one(span: Span, group: Group, owner: int) -> list[Span]:
    return [span if rank == owner else NOTHING for rank in group]


def reduce_at_root(exchange: Exchange) -> None:
    shape, group, chunk = exchange.shape, exchange.ranks(), exchange.chunk
    target = chunk.output() if shape.rank == shape.root else NOTHING
    exchange.reduce_scatter(group, all_to_one(chunk.input(), group, shape.root), target)


def broadcast_from_root(exchange: Exchange) -> None:
    shape, group, chunk = exchange.shape, exchange.ranks(), exchange.chunk
    data = chunk.input() if shape.rank == shape.root else chunk.output()
    exchange.allgather(group, all_to_one(data, group, shape.root))


def reduce_in_pieces(exchange: Direct) -> None:
    """The other ranks reduce a piece each, so the root receives the tensor only once."""
    shape, chunk = exchange.shape, exchange.chunk
    owners = [rank for rank in exchange.ranks() if rank != shape.root]
    pieces = chunk.input().cut(len(owners))
    if shape.rank == shape.root:
        exchange.reduce_scatter([*owners, shape.root], [*pieces, NOTHING], NOTHING)
        for owner, result in zip(owners, chunk.output().cut(len(owners)), strict=True):
            chunk.receive(owner, result)
    else:
        result = chunk.scratch(shape.dtype, pieces[owners.index(shape.rank)].length)
        exchange.reduce_scatter([*owners, shape.root], [*pieces, NOTHING], result)
        chunk.send(shape.root, result)


def broadcast_in_pieces(exchange: Direct) -> None:
    """The other ranks pass on a piece each, so the root sends the tensor only once."""
    shape, chunk = exchange.shape, exchange.chunk
    owners = [rank for rank in exchange.ranks() if rank != shape.root]
    if shape.rank == shape.root:
        for owner, piece in zip(owners, chunk.input().cut(len(owners)), strict=True):
            chunk.send(owner, piece)
    else:
        pieces = chunk.output().cut(len(owners))
        chunk.receive(shape.root, pieces[owners.index(shape.rank)])
        exchange.allgather(owners, pieces)
