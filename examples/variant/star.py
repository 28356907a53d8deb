"""An algorithm of your own: every rank sends its whole tensor to the root, which adds them.

wiresum bench reduce --algorithms examples/variant/star.py --algorithm star,tree -e 1M
"""

from wiresum.algorithms import Chunk, Shape, register


@register("reduce", "star")
def star(shape: Shape, chunk: Chunk) -> None:
    if shape.rank != shape.root:
        chunk.send(shape.root, chunk.input())
        return
    total = chunk.scratch(shape.accumulator, chunk.length)  # wider than a 16-bit float
    arrived = chunk.scratch(shape.dtype, chunk.length)
    chunk.copy(chunk.input(), total)
    for peer in range(shape.size):
        if peer != shape.root:
            chunk.receive(peer, arrived)
            chunk.copy(arrived, total, combine=shape.combine)
    chunk.copy(total, chunk.output(), divisor=shape.divisor)  # which is 1 unless op is "avg"
