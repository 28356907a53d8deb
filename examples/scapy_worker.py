"""The protocol in its readable form: a worker made of Scapy and one UDP socket, without the engine.

    wiresum run -- python examples/scapy_worker.py

It sums whole numbers in 32-bit lanes. It leaves out what the library adds for speed and comfort:
the opening round, floats, a window that adapts, and the counts that let a switch flush early.
"""

import itertools
import os
import random
import socket
import struct
import time
from collections.abc import Iterator

from wiresum.wire import WORD_BYTES, Block, Kind, Placement

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ADDRESSES = [socket.gethostbyname(host) for host in os.environ["WIRESUM_HOSTS"].split(",")]
JOB, PORT = 0x5CA9, 4242  # the library draws these at random, and its ranks agree on them
BLOCKS, WORDS, WINDOW = 48, 4, 8
LANES = struct.Struct(f">{WORDS * WORD_BYTES // 4}I")
PATIENCE, LINGER, TIMEOUT = 0.3, 1.5, 60  # seconds


def values(rank: int, sequence: int) -> list[int]:
    """Below 2^22, so that the sum of 1,024 hosts cannot carry out of its lane."""
    generator = random.Random(sequence * SIZE + rank)
    return [generator.getrandbits(22) for _ in range(LANES.size // 4)]


def sealed(kind: Kind, sequence: int, data: bytes = b"") -> Block:
    block = Block(kind=kind, job=JOB, sequence=sequence, count=1, contributors=1 << RANK)
    block.masks, block.words, block.data = -(-SIZE // 64), len(data) // WORD_BYTES, data
    block.expected = [SIZE] * 5  # no switch sees that many, so each flushes by timeout
    block.check = block.residue()
    return block


def contribution(kind: Kind, sequence: int) -> Block:
    return sealed(kind, sequence, LANES.pack(*values(RANK, sequence)))


class Worker:
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((ADDRESSES[RANK], PORT))
        self.socket.settimeout(0.05)
        self.leaf = self.say_hello()
        self.unanswered: dict[int, float] = {}  # when each block was last sent or asked for
        self.tallies: dict[int, Block] = {}  # of the blocks that this rank leads
        self.bypassed: dict[int, list[Block]] = {}
        self.results: dict[int, Block] = {}

    def send(self, block: Block, address: str, **changes: int) -> None:
        block = block.copy()
        block.fields.update(changes)
        self.socket.sendto(bytes(block), (address, PORT))

    def arrivals(self) -> Iterator[Block]:
        """The next packet of this job, if one comes soon."""
        try:
            block = Block(self.socket.recv(9000))
        except (TimeoutError, struct.error):
            return
        if block.job == JOB:
            yield block

    def say_hello(self) -> str:
        """Whoever a hello is addressed to, the first switch answers it."""
        for _ in range(100):
            self.send(Block(kind=Kind.HELLO, masks=0, job=JOB) / Placement(), ADDRESSES[RANK - 1])
            for block in self.arrivals():
                if block.kind == Kind.WELCOME:
                    return str(block[Placement].address)
        raise SystemExit("no switch answered the hello")

    def contribute(self, sequence: int) -> None:
        self.unanswered[sequence] = time.monotonic()
        block = contribution(Kind.CONTRIBUTION, sequence)
        if sequence % SIZE == RANK:
            self.lead(block)
        else:
            self.send(block, ADDRESSES[sequence % SIZE])

    def lead(self, partial: Block) -> None:
        """Adds a partial sum to the tally, and sends the result once everybody is in."""
        sequence = partial.sequence
        if partial.kind == Kind.BYPASS:
            self.bypassed.setdefault(sequence, []).append(partial)
        tally = self.tallies.setdefault(sequence, partial)
        if tally is not partial:
            if tally.contributors & partial.contributors:
                return  # somebody would be added twice
            total = int.from_bytes(tally.data) + int.from_bytes(partial.data)
            tally.data = total.to_bytes(LANES.size)
            for field in ("contributors", "count", "check"):
                setattr(tally, field, getattr(tally, field) + getattr(partial, field))
        if tally.count == SIZE:
            self.finish(tally)
            self.send(tally, self.leaf, kind=Kind.RESULT)
            for collided in self.bypassed.get(sequence, []):
                prefix = socket.inet_aton(self.leaf)[:2]  # a switch's address ends in its id
                switch = socket.inet_ntoa(prefix + collided.switch_id.to_bytes(2))
                self.send(tally, switch, kind=Kind.RESTORATION, ports=collided.ports)

    def finish(self, result: Block) -> None:
        self.results[result.sequence] = result
        self.unanswered.pop(result.sequence, None)

    def handle(self, block: Block) -> None:
        sequence, sender = block.sequence, ADDRESSES[block.contributors.bit_length() - 1]
        match block.kind:
            case Kind.CONTRIBUTION | Kind.BYPASS | Kind.REPAIR:
                self.lead(block)
            case Kind.RESULT | Kind.REPLY if block.count == SIZE:
                self.finish(block)
            case Kind.REQUEST if sequence in self.unanswered:
                self.send(contribution(Kind.REPAIR, sequence), sender)
            case Kind.QUERY if sequence in self.results:
                self.send(self.results[sequence], sender, kind=Kind.REPLY)

    def ask_for_overdue(self) -> None:
        for sequence, since in self.unanswered.items():
            if time.monotonic() < since + PATIENCE:
                continue
            self.unanswered[sequence] = time.monotonic()
            if sequence % SIZE != RANK:
                self.send(sealed(Kind.QUERY, sequence), ADDRESSES[sequence % SIZE])
                continue
            for rank in range(SIZE):
                if not self.tallies[sequence].contributors >> rank & 1:
                    self.send(sealed(Kind.REQUEST, sequence), ADDRESSES[rank])

    def stream(self) -> None:
        """Goes on for a while after the last result, since others may still lack one of ours."""
        unsent = iter(range(BLOCKS))
        started = heard = time.monotonic()
        while len(self.results) < BLOCKS or time.monotonic() < heard + LINGER:
            if time.monotonic() > started + TIMEOUT:
                raise SystemExit(f"no result for blocks {list(self.unanswered)}")
            for sequence in itertools.islice(unsent, WINDOW - len(self.unanswered)):
                self.contribute(sequence)
            for block in self.arrivals():
                if block.is_sound():
                    heard = time.monotonic()
                    self.handle(block)
            self.ask_for_overdue()


def main() -> None:
    worker = Worker()
    worker.stream()
    for sequence, result in worker.results.items():
        lanes = zip(*(values(rank, sequence) for rank in range(SIZE)), strict=True)
        if list(LANES.unpack(result.data)) != [sum(lane) for lane in lanes]:
            raise SystemExit(f"block {sequence} has the wrong sum")
    print(f"all {BLOCKS} sums are right")


if __name__ == "__main__":
    main()
