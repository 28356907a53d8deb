"""The parser and the deparser as C++ methods."""

from collections.abc import Iterator

from .actions import Actions
from .expressions import Expressions
from .layout import Json, Layout, UnsupportedError

# A state that loops without taking bytes must not hang the switch.
_MOST_STATES = 4096


class Parser:
    def __init__(self, program: Json, layout: Layout, actions: Actions) -> None:
        (self._spec,) = program["parsers"]
        self._errors = dict(program["errors"])
        self._states = {state["name"]: state["id"] for state in self._spec["parse_states"]}
        self._layout = layout
        self._actions = actions
        self._expressions = Expressions(layout)

    def method(self) -> Iterator[str]:
        """A method that returns the parser's error."""
        yield "uint64_t parse(Fields& f, Pass& pass) {"
        yield "f.valid = {};"
        yield from self._layout.variables("parser")
        yield from (f"size_t {stack.code[2:]}_next = 0;" for stack in self._layout.stacks.values())
        yield "size_t visited = 0;"
        yield self._go(self._spec["init_state"])
        for state in self._spec["parse_states"]:
            yield f"state{state['id']}: {{"
            yield self._require(f"++visited < {_MOST_STATES}", "ParserTimeout")
            for operation in state["parser_ops"]:
                yield from self._operation(operation)
            yield from self._transitions(state)
            yield "}"
        yield "}"

    def _operation(self, operation: Json) -> Iterator[str]:
        match operation["op"], operation["parameters"]:
            case "extract", [{"type": "regular", "value": name}]:
                header = self._layout.headers[name]
                yield self._need(header.size)
                yield f"{header.valid} = true;"
                yield f"{header.code}.read(pass.take({header.size}));"
            case "extract", [{"type": "stack", "value": name}]:
                stack = self._layout.stacks[name]
                position, size = f"{stack.code[2:]}_next", stack.elements[0].size
                yield self._require(f"{position} < {len(stack.elements)}", "StackOutOfBounds")
                yield self._need(size)
                yield f"f.valid[{stack.elements[0].place} + {position}] = true;"
                yield f"{stack.code}[{position}++].read(pass.take({size}));"
            case "advance", [amount]:
                bits = self._expressions.index(amount)
                yield self._require(f"{bits} % 8 == 0", "ParserInvalidArgument")
                yield self._need(f"{bits} / 8")
                yield f"pass.take({bits} / 8);"
            case "verify", [condition, error]:
                holds = self._expressions.condition(condition)
                yield f"if (!{holds}) return {self._expressions.index(error)};"
            case "set", [_, source]:
                yield from self._peeks(source)
                yield self._actions.statement(operation, self._expressions)
            case "primitive", [primitive] if primitive["op"] != "exit":
                yield self._actions.statement(primitive, self._expressions)
            case other, _:
                raise UnsupportedError(f"this form of the parser operation '{other}'")

    def _transitions(self, state: Json) -> Iterator[str]:
        # BMv2 pads each part of the key to whole bytes.
        key, width = "uint64_t{0}", 0
        for part in state["transition_key"]:
            yield from self._peeks(part)
            padded = -(-int(self._expressions.bits(part)) // 8) * 8
            key = f"(shift_left({key}, {padded}) | {self._expressions.index(part)})"
            width += padded
        if width > 64:
            raise UnsupportedError(f"a select on more than 64 bits, in state {state['name']}")
        for transition in state["transitions"]:
            go = self._go(transition["next_state"])
            if transition["type"] == "default":
                yield go
                return
            if transition["type"] != "hexstr":
                raise UnsupportedError(f"a transition on '{transition['type']}'")
            mask = int(transition["mask"], 16) if transition["mask"] else (1 << width) - 1
            yield f"if (({key} & {mask:#x}U) == {int(transition['value'], 16) & mask:#x}U) {go}"
        yield f"return {self._errors['NoMatch']};"

    def _peeks(self, node: object) -> Iterator[str]:
        """A length check for each lookahead in an expression."""
        if isinstance(node, dict):
            if node.get("type") == "lookahead":
                yield self._need(-(-sum(node["value"]) // 8))
            for child in node.values():
                yield from self._peeks(child)

    def _go(self, state: str | None) -> str:
        if state is None:
            return f"return {self._errors['NoError']};"
        return f"goto state{self._states[state]};"

    def _need(self, size: int | str) -> str:
        return self._require(f"pass.left >= {size}", "PacketTooShort")

    def _require(self, condition: str, error: str) -> str:
        return f"if (!({condition})) return {self._errors[error]};"


def deparser(program: Json, layout: Layout) -> Iterator[str]:
    (spec,) = program["deparsers"]
    if spec.get("primitives"):
        raise UnsupportedError("statements in the deparser")
    headers = [layout.headers[name] for name in spec["order"]]
    yield f"static constexpr size_t kHeaderBytes = {sum(header.size for header in headers)};"
    yield "static uint8_t* deparse(const Fields& f, uint8_t* bytes) {"
    yield from (f"if ({h.valid}) bytes = {h.code}.write(bytes);" for h in headers)
    yield "return bytes;"
    yield "}"
