"""Actions, and the hashes that they call, as C++ statements."""

from collections.abc import Iterator

from .expressions import Expressions, operand
from .layout import Field, Json, Layout, UnsupportedError, identifier, serialize

_ALGORITHMS = {"identity", "csum16", "crc16", "crc32"}


class Actions:
    def __init__(self, program: Json, layout: Layout) -> None:
        self._layout = layout
        self._actions = {spec["id"]: spec for spec in program["actions"]}
        self._calculations = {spec["name"]: spec for spec in program["calculations"]}
        self._registers = {spec["name"]: spec for spec in program["register_arrays"]}
        self._counters = {spec["name"]: spec["id"] for spec in program["counter_arrays"]}

    def body(self, number: int) -> Iterator[str]:
        """Statements for where the action is called. They take its parameters from `arguments`."""
        action = self._actions[number]
        widths = [parameter["bitwidth"] for parameter in action["runtime_data"]]
        if any(width > 64 for width in widths):
            raise UnsupportedError(f"a parameter of more than 64 bits, in {action['name']}")
        expressions = Expressions(self._layout, widths)
        yield f"// {identifier(action['name'])}"
        for primitive in action["primitives"]:
            yield self.statement(primitive, expressions)

    def digest(self, name: str) -> str:
        """An expression for a calculation's hash."""
        spec, expressions = self._calculations[name], Expressions(self._layout)
        if spec["algo"] not in _ALGORITHMS:
            raise UnsupportedError(f"the hash algorithm '{spec['algo']}'")
        fields = []
        for part in spec["input"]:
            if part["type"] not in ("field", "hexstr"):
                raise UnsupportedError(f"a hash over '{part['type']}'")
            width = part.get("bitwidth") or int(expressions.bits(part))
            fields.append(Field(expressions.stored(part, width), width))
        size = -(-sum(field.width for field in fields) // 8)
        digest = f"hashes::{spec['algo']}(bytes, {size})"
        return f"[&] {{ uint8_t bytes[{size}]; {' '.join(serialize(fields))} return {digest}; }}()"

    def statement(self, primitive: Json, expressions: Expressions) -> str:
        headers, index = self._layout.headers, expressions.index
        match primitive["op"], primitive["parameters"]:
            case "assign" | "set", [target, source]:
                return expressions.assignment(target, source)
            case "register_read", [target, register, at]:
                name, width = self._register(register)
                read = expressions.assignment(target, operand(f"{name}[i]", width))
                return f"if (const uint64_t i = {index(at)}; {name}.has(i)) {read}"
            case "register_write", [register, at, source]:
                name, width = self._register(register)
                write = f"{name}[i] = {expressions.stored(source, width)};"
                return f"if (const uint64_t i = {index(at)}; {name}.has(i)) {write}"
            case "count", [counter, at]:
                return f"pass.count(counter{self._counters[counter['value']]}, {index(at)});"
            case "modify_field_with_hash_based_offset", [target, base, function, size]:
                digest = self.digest(function["value"])
                code = f"({index(base)} + {digest} % std::max<uint64_t>({index(size)}, 1))"
                return expressions.assignment(target, operand(code, 64))
            case "add_header", [header]:
                added = headers[header["value"]]
                return f"if (!{added.valid}) {{ {added.code} = {{}}; {added.valid} = true; }}"
            case "remove_header", [header]:
                return f"{headers[header['value']].valid} = false;"
            case "assign_header", [target, source]:
                to, other = headers[target["value"]], headers[source["value"]]
                return f"{to.code} = {other.code}; {to.valid} = {other.valid};"
            case "mark_to_drop", _:
                return "f.standard().egress_spec = kDropPort; f.standard().mcast_grp = 0;"
            case "clone_ingress_pkt_to_egress", [session, kept]:
                return f"pass.session = {index(session)}; pass.clone_list = {index(kept)};"
            case "recirculate", [kept]:
                return f"pass.recirculate_list = {index(kept)};"
            case "exit", _:
                return "return;"
        raise UnsupportedError(f"the primitive '{primitive['op']}'")

    def _register(self, node: Json) -> tuple[str, int]:
        spec = self._registers[node["value"]]
        return f"register{spec['id']}", spec["bitwidth"]
