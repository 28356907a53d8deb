"""Where a program's headers and fields lie in the generated C++."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .cache import CompileError
from .usage import SCALARS, Usage
from .usage import Json as Json

# The standard metadata that include/v1model.hpp fills in or acts on. The rest is about queues,
# and a frame meets none until it has left the pipeline.
_SUPPLIED = {
    *("ingress_port", "egress_spec", "egress_port", "mcast_grp", "egress_rid", "instance_type"),
    *("ingress_global_timestamp", "egress_global_timestamp"),
    *("packet_length", "checksum_error", "parser_error"),
}

# BMv2 also fills in headers with these names, which older compilers keep apart.
_FILLED_BY_BMV2 = ("intrinsic_metadata", "queueing_metadata")


class UnsupportedError(CompileError):
    """The program needs something that the embedded switch lacks."""

    def __init__(self, construct: str) -> None:
        super().__init__(f"the embedded switch does not support {construct}; use --switch bmv2")


def identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def limbs(bits: int) -> int:
    """How many 64-bit limbs hold a value."""
    return max(1, -(-bits // 64))


@dataclass(frozen=True)
class Field:
    code: str
    width: int


@dataclass(frozen=True)
class Header:
    code: str
    struct: str
    fields: dict[str, Field]  # their code is the member's name
    is_metadata: bool
    place: int  # in `Fields.valid`, where a stack's elements follow each other

    @property
    def valid(self) -> str:
        return f"f.valid[{self.place}]"

    @property
    def size(self) -> int:
        return sum(field.width for field in self.fields.values()) // 8


@dataclass(frozen=True)
class Stack:
    code: str
    elements: list[Header]


def _placed(fields: Sequence[Field]) -> Iterator[tuple[str, str]]:
    """Each field's code, and its offset and width as a template's arguments."""
    offsets = itertools.accumulate((field.width for field in fields), initial=0)
    return ((f.code, f"<{at}, {f.width}>") for f, at in zip(fields, offsets, strict=False))


def serialize(fields: Sequence[Field]) -> Iterator[str]:
    """Statements that write fields into `bytes`, one after another, big-endian."""
    return (f"put_bits{place}(bytes, {code});" for code, place in _placed(fields))


class Layout:
    """Generated code reaches every header through `f`, a `Fields`.

    A scalar that only one block uses is a variable of that block, so it can live in a register.
    """

    def __init__(self, program: Json) -> None:
        self._types = {kind["name"]: kind for kind in program["header_types"]}
        self._stack_specs = program["header_stacks"]
        in_stack = {
            header: f"f.stack{stack['id']}[{index}]"
            for stack in self._stack_specs
            for index, header in enumerate(stack["header_ids"])
        }
        self._usage = Usage(program)
        self._private = {name for names in self._usage.private.values() for name in names}
        order = dict.fromkeys([*in_stack, *(spec["id"] for spec in program["headers"])])
        places = {header: place for place, header in enumerate(order)}
        by_id = {
            spec["id"]: self._header(spec, in_stack.get(spec["id"]), places[spec["id"]])
            for spec in program["headers"]
        }
        self.headers = {spec["name"]: by_id[spec["id"]] for spec in program["headers"]}
        self.stacks = {
            spec["name"]: Stack(f"f.stack{spec['id']}", [by_id[i] for i in spec["header_ids"]])
            for spec in self._stack_specs
        }
        self._loose = [header for i, header in by_id.items() if i not in in_stack]

    def _header(self, spec: Json, in_stack: str | None, place: int) -> Header:
        kind = self._types[spec["header_type"]]
        fields = {}
        for index, (name, width, *signed) in enumerate(kind["fields"]):
            if width == "*" or any(signed):
                raise UnsupportedError(f"the varbit or signed field {spec['name']}.{name}")
            # The architecture's template refers to standard metadata by name.
            known = spec["name"] == "standard_metadata"
            fields[name] = Field(name if known else f"{identifier(name)}_{index}", width)
        member = f"{identifier(spec['name'])}_{spec['id']}"
        code = in_stack or (f"f.metadata.{member}" if spec["metadata"] else f"f.{member}")
        return Header(code, f"Header{kind['id']}", fields, spec["metadata"], place)

    def field(self, reference: Sequence[str]) -> Field:
        """A field that the program reads or writes."""
        header, name = reference
        if header in _FILLED_BY_BMV2 or (header == "standard_metadata" and name not in _SUPPLIED):
            raise UnsupportedError(f"the field {header}.{name}")
        return self.storage(reference)

    def storage(self, reference: Sequence[str]) -> Field:
        """Any field, also one that holds nothing of meaning."""
        header = self.headers[reference[0]]
        if reference[1] == "$valid$":
            return Field("uint64_t{1}" if header.is_metadata else f"uint64_t{{{header.valid}}}", 1)
        member = header.fields[reference[1]]
        if reference[0] == SCALARS and reference[1] in self._private:
            return Field(f"own_{member.code}", member.width)
        return Field(f"{header.code}.{member.code}", member.width)

    def changing_late(self) -> list[Header]:
        """Those on the wire that egress or a checksum may write."""
        named = (self.headers[name] for name in sorted(self._usage.late_headers))
        return [header for header in named if not header.is_metadata]

    def variables(self, block: str) -> Iterator[str]:
        for field in (self.field((SCALARS, name)) for name in self._usage.private[block]):
            yield f"Limbs<{limbs(field.width)}> {field.code}{{}};"

    def declarations(self) -> Iterator[str]:
        """A struct for each header type, and `Fields`, which holds every header."""
        for header in {header.struct: header for header in self.headers.values()}.values():
            yield from self._struct(header)
        members = [(h.is_metadata, f"{h.struct} {h.code.rpartition('.')[2]};") for h in self._loose]
        yield "struct Metadata {"
        yield from (member for is_metadata, member in members if is_metadata)
        yield "};"
        yield "struct Fields {"
        yield "Metadata metadata;"
        yield f"std::array<bool, {len(self.headers)}> valid;"
        yield from (member for is_metadata, member in members if not is_metadata)
        for stack in self.stacks.values():
            yield f"{stack.elements[0].struct} {stack.code[2:]}[{len(stack.elements)}];"
        yield f"auto& standard() {{ return {self.headers['standard_metadata'].code[2:]}; }}"
        yield "};"

    def _struct(self, header: Header) -> Iterator[str]:
        absent = self._private if header is self.headers.get(SCALARS) else ()
        fields = [field for name, field in header.fields.items() if name not in absent]
        yield f"struct {header.struct} {{"
        yield from (f"Limbs<{limbs(field.width)}> {field.code};" for field in fields)
        if not header.is_metadata:
            yield "void read(const uint8_t* bytes) {"
            yield from (f"{code} = get_bits{place}(bytes);" for code, place in _placed(fields))
            yield "}"
            yield "uint8_t* write(uint8_t* bytes) const {"
            yield from serialize(fields)
            yield f"return bytes + {header.size};"
            yield "}"
        yield "};"
