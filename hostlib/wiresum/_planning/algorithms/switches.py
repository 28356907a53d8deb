"""The exchange in which the switches add and copy. Its group is one rank of every host."""

from collections.abc import Iterator, Sequence

from ..._engine import Action, Combine, Encoding, size_of, summary_of
from ..._sizes import WORD_BYTES
from ..schedule import NOTHING, SPARSE, Span
from .exchanges import Exchange, Group, Host, Pieces, Recursive, others

# Up to here, halving and doubling take few more rounds than going by leaves, and fewer messages.
_FEW_LEAVES = 4

# Up to here, faint sums go straight to their owners and back, as if each host were a leaf. Nothing
# overlaps the last segment's, so two steps are worth their many messages.
_FEW_HOSTS = 16


def block_elements(block_words: int) -> int:
    """So many fill whole blocks, even in the narrowest lanes."""
    return block_words * WORD_BYTES // 2


def _in_turns(pieces: Pieces, length: int) -> Iterator[tuple[int, int, Span]]:
    """Each piece's owner, and a start and part of it, a little from each owner in turn.

    An owner's link is idle for its own part. With turns shorter than the window, none stays idle.
    """
    for start in range(0, max(piece.length for piece in pieces), length):
        for owner, piece in enumerate(pieces):
            if start < piece.length:
                yield owner, start, piece.part(start, length)


class Switches(Exchange):
    def hosts(self) -> Sequence[Host]:
        return self.shape.layout.hosts

    def ranks(self) -> Group:
        return range(self.shape.size)

    def allreduce(self, group: Group, source: Span, target: Span) -> None:
        if source.length:
            self._sum(Action.NETWORK_ALLREDUCE, group, [(0, 0, source)], target)

    def reduce_scatter(self, group: Group, pieces: Pieces, target: Span) -> None:
        parts = list(_in_turns(pieces, block_elements(self.shape.layout.block_words)))
        if parts:
            self._sum(Action.NETWORK_REDUCE, group, parts, target)

    def allgather(self, group: Group, pieces: Pieces) -> None:
        length = self.shape.layout.block_words * WORD_BYTES // size_of(self.shape.dtype)
        for owner, _, part in _in_turns(pieces, length):
            own = group[owner] == self.shape.rank
            source, target = (part, NOTHING) if own else (NOTHING, part)
            self.chunk.step(Action.NETWORK_BROADCAST, owner, source, target)

    def _sum(
        self, action: Action, group: Group, parts: Sequence[tuple[int, int, Span]], target: Span
    ) -> None:
        shape, chunk = self.shape, self.chunk
        sources = [source for _, _, source in parts]
        dtype = chunk.dtype_of(sources[0])
        widened = dtype is not shape.dtype
        total = chunk.scratch(dtype, target.length) if widened else target
        divisor = 1 if widened else shape.divisor
        for (leader, start, source), summary in zip(parts, self._agree(sources), strict=True):
            own = action is Action.NETWORK_ALLREDUCE or group[leader] == shape.rank
            into = total.part(start, source.length) if own else NOTHING
            chunk.step(action, leader, source, into, summary, divisor=divisor)
        if shape.encoding is Encoding.GUARDED_LANES:
            self._add_faint_sums(group, total, divisor)
        if widened:
            chunk.copy(total, target, divisor=shape.divisor)

    def _add_faint_sums(self, group: Group, total: Span, divisor: int) -> None:
        faint = Span(SPARSE, 0, total.length)
        if len(group) <= _FEW_HOSTS:
            self._add_by_leaves([[member] for member in group], faint)
        elif len(leaves := self.shape.layout.leaves) > _FEW_LEAVES:
            self._add_by_leaves([[group[host] for host in leaf] for leaf in leaves], faint)
        else:
            halving, pieces = Recursive(self.shape, self.chunk), faint.cut(len(group))
            halving.combine(group, pieces, Combine.SUM)
            halving.allgather(group, pieces)
        self.chunk.copy(faint, total, divisor=divisor)

    def _agree(self, sources: Pieces) -> Pieces:
        """For each source, the summary that covers every host's."""
        chunk, dtype = self.chunk, self.chunk.dtype_of(sources[0])
        dtypes, lengths = zip(
            *(summary_of(self.shape.encoding, dtype, source.length) for source in sources),
            strict=True,
        )
        whole = chunk.scratch(dtypes[0], sum(lengths))
        summaries = whole.divide(lengths)
        for source, summary in zip(sources, summaries, strict=True):
            chunk.step(Action.SUMMARIZE, source=source, summary=summary)
        chunk.step(Action.NETWORK_MAXIMUM, source=whole, target=whole)
        return summaries

    def _add_by_leaves(self, leaves: Sequence[Group], whole: Span) -> None:
        """Crosses the spines twice, where each round of halving would wait for their worst queue.

        Each leaf owns a piece. On every leaf, one *delegate* speaks for each piece.
        """
        rank, chunk, pieces = self.shape.rank, self.chunk, whole.cut(len(leaves))
        home, here = next((number, leaf) for number, leaf in enumerate(leaves) if rank in leaf)

        def delegate(leaf: int, piece: int) -> int:
            return leaves[leaf][piece * len(leaves[leaf]) // len(leaves)]

        shares: dict[int, list[Span]] = {member: [] for member in here}
        for number, piece in enumerate(pieces):
            shares[delegate(home, number)].append(piece)
        neighbours = [here[index] for index in others(here, rank)]
        away = others(range(len(leaves)), home)
        owners = [(delegate(n, n), pieces[n]) for n in away if delegate(home, n) == rank]
        delegates = [delegate(leaf, home) for leaf in away if delegate(home, home) == rank]

        for peer in neighbours:
            chunk.send(peer, *shares[peer])
        for peer in neighbours:
            chunk.receive(peer, *shares[rank], combine=Combine.SUM)
        for peer, piece in owners:
            chunk.send(peer, piece)
        for peer in delegates:
            chunk.receive(peer, pieces[home], combine=Combine.SUM)
        for peer in delegates:
            chunk.send(peer, pieces[home])
        for peer, piece in owners:
            chunk.receive(peer, piece)
        for peer in neighbours:
            chunk.send(peer, *shares[rank])
        for peer in neighbours:
            chunk.receive(peer, *shares[peer])
