"""Collectives along a tree.

The ranks stand in the order of the tour, turned so that the root is first. Every subtree is a
stretch of that order, with its own root first, so a form of tree is just a way to divide one.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..schedule import Chunk
from .exchanges import fold
from .shape import Shape

Subtree = Sequence[int]
Form = Callable[[range], list[range]]


def chain(tree: range) -> list[range]:
    return [tree[1:]]


def binary(tree: range) -> list[range]:
    middle = (len(tree) + 1) // 2
    return [tree[middle:], tree[1:middle]]


def binomial(tree: range) -> list[range]:
    middle = (len(tree) + 1) // 2
    return [tree[middle:], *binomial(tree[:middle])] if len(tree) > 1 else []


def star(tree: range) -> list[range]:
    return [tree[index : index + 1] for index in reversed(range(1, len(tree)))]


class _Node(NamedTuple):
    parent: int | None
    children: list[Subtree]  # the farthest first


def _node(form: Form, shape: Shape) -> _Node:
    order = shape.layout.order
    turn = order.index(shape.root)
    ranks = order[turn:] + order[:turn]
    own, parent, tree = ranks.index(shape.rank), None, range(len(ranks))
    while tree.start != own:
        parent, tree = ranks[tree.start], next(child for child in form(tree) if own in child)
    children: list[Subtree] = [ranks[child.start : child.stop] for child in form(tree) if child]
    return _Node(parent, children)


def broadcast(form: Form, shape: Shape, chunk: Chunk) -> None:
    node = _node(form, shape)
    if node.parent is not None:
        chunk.receive(node.parent, chunk.output())
    own = node.parent is None and shape.collective == "broadcast"
    for child in node.children:
        chunk.send(child[0], chunk.input() if own else chunk.output())


def reduce(form: Form, shape: Shape, chunk: Chunk) -> None:
    node = _node(form, shape)
    # A leaf sends its input as it is.
    messages = [
        (child[0], shape.carrier if len(child) > 1 else shape.dtype)
        for child in reversed(node.children)
    ]
    if node.parent is None:
        fold(shape, chunk, chunk.input(), messages, chunk.output(), shape.divisor)
    elif messages:
        total = chunk.scratch(shape.carrier, chunk.length)
        fold(shape, chunk, chunk.input(), messages, total)
        chunk.send(node.parent, total)
    else:
        chunk.send(node.parent, chunk.input())


def allreduce(form: Form, shape: Shape, chunk: Chunk) -> None:
    reduce(form, shape, chunk)
    broadcast(form, shape, chunk)


def gather(form: Form, shape: Shape, chunk: Chunk) -> None:
    node = _node(form, shape)
    if node.parent is None:
        chunk.copy(chunk.input(), chunk.output(shape.rank))
        for child in reversed(node.children):
            chunk.receive(child[0], *map(chunk.output, child))
        return
    chunk.send(node.parent, chunk.input())
    for child in reversed(node.children):
        rows = chunk.scratch(shape.dtype, len(child) * chunk.length)
        chunk.receive(child[0], rows)
        chunk.send(node.parent, rows)


def scatter(form: Form, shape: Shape, chunk: Chunk) -> None:
    node = _node(form, shape)
    if node.parent is None:
        for child in node.children:
            chunk.send(child[0], *map(chunk.input, child))
        chunk.copy(chunk.input(shape.rank), chunk.output())
        return
    chunk.receive(node.parent, chunk.output())
    for child in reversed(node.children):
        rows = chunk.scratch(shape.dtype, len(child) * chunk.length)
        chunk.receive(node.parent, rows)
        chunk.send(child[0], rows)
