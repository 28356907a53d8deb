"""The wire format, as Scapy layers. docs/protocol.md says what each packet does.

`BlockV2` is the payload of a UDP datagram. `Block` is version 1 of it, which switches take too.
`Clock`, `Probe` and `Beacon` follow an Ethernet header, and are internal to wiresum.
"""

import enum
import functools
import operator
import zlib
from collections.abc import Iterable
from typing import Any, ClassVar

from scapy.fields import (
    BitEnumField,
    BitField,
    ByteEnumField,
    ByteField,
    ConditionalField,
    Field,
    FieldListField,
    IntField,
    IPField,
    LongField,
    ShortField,
    StrLenField,
    XIntField,
    XLongField,
)
from scapy.packet import Packet, bind_bottom_up

from ._sizes import MAX_HOSTS, MAX_WORDS, NO_UPLINK, WORD_BYTES

__all__ = ["WORD_BYTES", "Block", "BlockV2", "Kind", "Placement"]

MAGIC, MAGIC_V2 = 0xD7537501, 0xD7537502
MASK_BYTES = 8
MAX_MAXIMUM_WORDS = 4
ETHERTYPE_CLOCK = 0x88B5
ETHERTYPE_PROBE = 0x88B6
ETHERTYPE_BEACON = 0x88B7

PRIME = 2654435761
_NO_COUNTS: list[Any] = [0] * 5


class Kind(enum.IntEnum):
    CONTRIBUTION = 1
    BYPASS = 2
    RESULT = 3
    RESTORATION = 4
    REQUEST = 5
    REPAIR = 6
    QUERY = 7
    REPLY = 8
    HELLO = 9
    WELCOME = 10


class Operation(enum.IntEnum):
    SUM = 0
    MAX_8 = 1  # the greatest value in each lane of so many bits
    MAX_16 = 2


class Flag(enum.IntFlag):
    REPAIRED = 1  # in a result: the leader needed a repair
    COLLIDED = 2  # in a result: a part came by bypass
    UNTRACED = 4  # in a repair: the result cannot come back the way that it went


def _names(values: type[enum.IntEnum]) -> dict[int, str]:
    return {each.value: each.name.lower() for each in values}


class _Contributors(Field[int, int]):
    """`masks` 64-bit fields, read as one integer in which rank r is bit r."""

    def addfield(self, pkt: Packet, s: bytes, val: int | None) -> bytes:
        return s + (val or 0).to_bytes(MASK_BYTES * pkt.masks)

    def getfield(self, pkt: Packet, s: bytes) -> tuple[bytes, int]:
        size = MASK_BYTES * pkt.masks
        return s[size:], int.from_bytes(s[:size])


class Block(Packet):
    name = "wiresum block"
    fields_desc: ClassVar[list[Any]] = [
        XIntField("magic", MAGIC),
        ByteEnumField("kind", Kind.CONTRIBUTION, _names(Kind)),
        ByteField("masks", 1),
        ByteField("words", 0),
        ByteField("uplink", NO_UPLINK),
        XLongField("job", 0),
        LongField("sequence", 0),
        LongField("check", 0),
        ShortField("count", 0),
        ShortField("window", 0),
        FieldListField("expected", _NO_COUNTS, ShortField("", 0), count_from=lambda _: 5),
        ShortField("switch_id", 0),
        XLongField("ports", 0),
        _Contributors("contributors", 0),
        StrLenField("data", b"", length_from=lambda block: WORD_BYTES * block.words),
    ]

    def residue(self) -> int:
        """What `check` must equal, modulo its prime. It is linear, so sums keep it true."""
        number: int = (self.job << 64 | self.sequence) * self.count
        number = number << 8 * MASK_BYTES * self.masks | self.contributors
        return int(number << 8 * len(self.data) | int.from_bytes(self.data)) % PRIME

    def is_sound(self) -> bool:
        """Whether the block is undamaged, and nobody was added to it twice."""
        whole = self.magic == MAGIC and len(self.data) == WORD_BYTES * self.words
        once = self.contributors.bit_count() == self.count > 0
        return bool(whole and once and self.check % PRIME == self.residue())


def _only_in(rising: bool, field: Field[Any, Any]) -> ConditionalField:
    kinds = Kind.CONTRIBUTION, Kind.BYPASS
    return ConditionalField(field, lambda block: (block.kind in kinds) == rising)


class BlockV2(Packet):
    name = "wiresum block, version 2"
    fields_desc: ClassVar[list[Any]] = [
        XIntField("magic", MAGIC_V2),
        ByteEnumField("kind", Kind.CONTRIBUTION, _names(Kind)),
        BitEnumField("operation", Operation.SUM, 2, _names(Operation)),
        BitField("words", 0, 6),
        ShortField("count", 0),
        XIntField("job", 0),
        IntField("sequence", 0),
        IntField("check", 0),
        XLongField("contributors", 0),
        ByteField("uplink", NO_UPLINK),
        _only_in(True, BitField("expected", 0, 56)),
        _only_in(True, XIntField("way", 0)),
        _only_in(False, ByteField("flags", 0)),
        _only_in(False, ShortField("number", 0)),
        _only_in(False, XLongField("ports", 0)),
        StrLenField("data", b"", length_from=lambda block: WORD_BYTES * block.words),
    ]

    def residue(self, job: int, ranks: Iterable[int]) -> int:
        """What `check` must be, if these ranks are in the block. `job` is the whole 64-bit id."""
        tags, block_id = [_tag(job, rank) for rank in ranks], self.job << 32 | self.sequence
        if self.operation != Operation.SUM:
            words = self.data.ljust(MAX_MAXIMUM_WORDS * WORD_BYTES, b"\0")
            return functools.reduce(operator.xor, tags, zlib.crc32(block_id.to_bytes(8) + words))
        number: int = block_id * self.count << 8 * len(self.data) | int.from_bytes(self.data)
        return (number + sum(tags)) % PRIME


def _tag(job: int, rank: int) -> int:
    """The lower half of SplitMix64's output number `rank`, from the seed `job`."""
    value = (job + (rank + 1) * 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return (value ^ value >> 31) % 2**32


class Placement(Packet):
    """Empty in a hello. The first switch fills it, and sends it back as a welcome."""

    name = "wiresum placement"
    fields_desc: ClassVar[list[Any]] = [
        IPField("address", "0.0.0.0"),
        ShortField("pod", 0),
        ShortField("slots", 0),
        LongField("rate", 0),
        IntField("timeout", 0),
        IntField("lifetime", 0),
    ]


class Surroundings(Packet):
    """It follows the placement in version 2. p4src/headers.p4 describes the fields."""

    name = "wiresum surroundings"
    fields_desc: ClassVar[list[Any]] = [
        LongField("delay", 0),
        ShortField("hops", 0),
        IntField("queue", 0),
        IntField("lateness", 0),
        ByteField("tree", NO_UPLINK),
        ShortField("share", 0),
        ByteField("one_leader", 0),
    ]


class Clock(Packet):
    """Its padding is room for the largest sum that it could flush."""

    name = "wiresum clock"
    fields_desc: ClassVar[list[Any]] = [
        ShortField("padding", MAX_HOSTS // 8 + MAX_WORDS * WORD_BYTES),
    ]

    def post_build(self, pkt: bytes, pay: bytes) -> bytes:
        return pkt + pay.ljust(self.padding, b"\0")


class Probe(Packet):
    name = "wiresum probe"
    fields_desc: ClassVar[list[Any]] = [
        ShortField("slot", 0),
        ByteEnumField("state", 0, {0: "free", 1: "summing", 2: "flushed"}),
        ByteField("last", 0),
        XLongField("job", 0),
        LongField("sequence", 0),
        IPField("leader", "0.0.0.0"),
        ShortField("count", 0),
        XLongField("children", 0),
        IntField("age", 0),
    ]


class Beacon(Packet):
    name = "wiresum beacon"
    fields_desc: ClassVar[list[Any]] = [
        ByteField("number", 0),
        IPField("surveyor", "0.0.0.0"),
        ShortField("left_by", 0),
        ShortField("came_by", 0),
        XLongField("heard", 0),
        IntField("silence", 0),
    ]


bind_bottom_up(Block, Placement, kind=Kind.HELLO)
bind_bottom_up(Block, Placement, kind=Kind.WELCOME)
