"""Ingress and egress as C++ methods: a label for each table and each condition."""

from collections.abc import Iterator

from .._runtime import KEY_FIELDS
from .actions import Actions
from .expressions import Expressions
from .layout import Json, Layout, UnsupportedError

_MATCH_KINDS = {"exact", "lpm", "ternary"}


def is_fixed(table: Json) -> bool:
    """Whether the table always runs one action. p4c wraps plain statements in such tables."""
    default = table["default_entry"]
    return not table["key"] and default["action_const"] and default["action_entry_const"]


class Control:
    def __init__(self, spec: Json, layout: Layout, actions: Actions) -> None:
        if spec["action_profiles"]:
            raise UnsupportedError("action profiles")
        self._spec = spec
        self._layout = layout
        self._actions = actions
        self._expressions = Expressions(layout)
        nodes = [*spec["tables"], *spec["conditionals"]]
        self._labels = {node["name"]: f"node{index}" for index, node in enumerate(nodes)}

    def method(self) -> Iterator[str]:
        yield f"void {self._spec['name']}(Fields& f, Pass& pass) {{"
        yield from self._layout.variables(self._spec["name"])
        yield self._go(self._spec["init_table"])
        for table in self._spec["tables"]:
            yield f"{self._labels[table['name']]}: {{"
            yield from self._fixed(table) if is_fixed(table) else self._lookup(table)
            yield "}"
        for node in self._spec["conditionals"]:
            condition = self._expressions.condition(node["expression"])
            yield f"{self._labels[node['name']]}: if ({condition}) {self._go(node['true_next'])}"
            yield self._go(node["false_next"])
        yield "}"

    def _fixed(self, table: Json) -> Iterator[str]:
        default = table["default_entry"]
        arguments = "".join(f"{int(value, 16)}U, " for value in default["action_data"])
        yield f"constexpr uint64_t arguments[] = {{{arguments}0}};"
        yield "constexpr bool hit = false;"
        yield from self._run(table, default["action_id"])

    def _lookup(self, table: Json) -> Iterator[str]:
        if table["with_counters"] or table["direct_meters"] or table["support_timeout"]:
            raise UnsupportedError(f"direct counters, meters or timeouts, in {table['name']}")
        if len(table["key"]) > KEY_FIELDS:
            raise UnsupportedError(f"a key of more than {KEY_FIELDS} fields, in {table['name']}")
        key = ", ".join(self._key_field(field) for field in table["key"])
        found = f"table{table['id']}.lookup<{len(table['key'])}>({{{key}}})"
        yield f"const auto [hit, action, arguments] = {found};"
        for action in table["action_ids"]:
            yield from [f"if (action == {action}) {{", *self._run(table, action), "}"]
        yield self._go(table["base_default_next"])

    def _key_field(self, field: Json) -> str:
        if field["match_type"] not in _MATCH_KINDS:
            raise UnsupportedError(f"the match kind '{field['match_type']}'")
        code = self._expressions.index({"type": "field", "value": field["target"]})
        return f"{code} & {field['mask']}U" if field["mask"] else code

    def _run(self, table: Json, action: int) -> Iterator[str]:
        yield from self._actions.body(action)
        following = table["next_tables"]
        if "__HIT__" in following:
            yield f"if (hit) {self._go(following['__HIT__'])} {self._go(following['__MISS__'])}"
        else:
            yield self._go(following[table["actions"][table["action_ids"].index(action)]])

    def _go(self, node: str | None) -> str:
        return "return;" if node is None else f"goto {self._labels[node]};"
