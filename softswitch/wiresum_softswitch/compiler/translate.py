"""A whole BMv2 program as one C++ file, which include/v1model.hpp turns into a device."""

from collections.abc import Iterator

from .actions import Actions
from .controls import Control, is_fixed
from .expressions import Expressions
from .layout import Json, Layout, UnsupportedError, limbs
from .parser import Parser, deparser

_ABSENT = {
    "header_unions": "header unions",
    "parse_vsets": "parser value sets",
    "meter_arrays": "meters",
    "learn_lists": "digests",
    "extern_instances": "custom externs",
}


def translate(program: Json) -> str:
    for section, construct in _ABSENT.items():
        if program.get(section):
            raise UnsupportedError(construct)
    return "\n".join(_lines(program)) + "\n"


def tables_of(program: Json) -> list[Json]:
    """The tables that need entries or a default at run time."""
    tables = (table for pipeline in program["pipelines"] for table in pipeline["tables"])
    return [table for table in tables if not is_fixed(table)]


def _lines(program: Json) -> Iterator[str]:
    layout = Layout(program)
    actions = Actions(program, layout)
    yield '#include "v1model.hpp"'
    yield "namespace softswitch { namespace {"
    yield "struct Program : Device {"
    yield from layout.declarations()
    yield from _state(program)
    yield from _copies(program, layout)
    yield from _checksums(program, layout, actions)
    yield from Parser(program, layout, actions).method()
    for pipeline in program["pipelines"]:
        yield from Control(pipeline, layout, actions).method()
    yield from deparser(program, layout)
    yield "};"
    yield "}"
    yield 'extern "C" Device* wiresum_device() { return new V1Model<Program>(); }'
    yield "}"


def _state(program: Json) -> Iterator[str]:
    for table in tables_of(program):
        yield f"Table& table{table['id']} = tables[{table['id']}];"
    for spec in program["counter_arrays"]:
        if spec["is_direct"]:
            raise UnsupportedError(f"the direct counter {spec['name']}")
        cells = f"counters[{spec['id']}] = std::vector<Count>({spec['size']})"
        yield f"std::vector<Count>& counter{spec['id']} = {cells};"
    for spec in program["register_arrays"]:
        cell = f"Limbs<{limbs(spec['bitwidth'])}>"
        yield f"Register<{cell}> register{spec['id']}{{{spec['size']}}};"


def _copies(program: Json, layout: Layout) -> Iterator[str]:
    yield "static void copy_what_egress_changes(Fields& to, const Fields& f) {"
    yield "to.metadata = f.metadata;"
    yield "to.valid = f.valid;"
    for header in layout.changing_late():
        yield f"if ({header.valid}) to{header.code[1:]} = {header.code};"
    yield "}"

    yield "static Metadata kept(uint64_t list, const Metadata& from) {"
    yield "Metadata to{};"
    for spec in program["field_lists"]:
        for element in spec["elements"]:
            member = layout.storage(element["value"]).code.removeprefix("f.metadata")
            yield f"if (list == {spec['id']}) to{member} = from{member};"
    yield "return to;"
    yield "}"


def _checksums(program: Json, layout: Layout, actions: Actions) -> Iterator[str]:
    checks, updates = [], []
    for spec in program["checksums"]:
        if spec["type"] != "generic":
            raise UnsupportedError(f"a checksum of type '{spec['type']}'")
        applies = Expressions(layout).condition(spec["if_cond"]) if spec["if_cond"] else "true"
        field = layout.field(spec["target"])
        digest = f"({actions.digest(spec['calculation'])} & {(1 << field.width) - 1}U)"
        if spec["verify"]:
            checks.append(f"if ({applies} && {field.code} != {digest}) return false;")
        if spec["update"]:
            updates.append(f"if ({applies}) {field.code} = {digest};")
    yield from ["static bool checksums_hold(const Fields& f) {", *checks, "return true;", "}"]
    yield from ["static void update_checksums(Fields& f) {", *updates, "}"]
