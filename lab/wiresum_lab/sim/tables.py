"""The controller's entries in the switch runtime's form.

An emulated switch gets them as P4Runtime messages. For 1,024 hosts, those would take longer to
build than the run takes.
"""

from collections import defaultdict
from collections.abc import Iterable

from wiresum_controller.program import Entry, Program
from wiresum_softswitch._runtime import Pipeline
from wiresum_softswitch.compiler.layout import Layout
from wiresum_softswitch.compiler.translate import tables_of
from wiresum_softswitch.tables import Table

Call = tuple[int, list[int]]
Row = tuple[list[int], list[int], int, Call]  # values, masks, priority


class Tables:
    def __init__(self, program: Program) -> None:
        info, specs = program.p4info, {spec["name"]: spec for spec in tables_of(program.spec)}
        self._specs = {
            table.preamble.alias: specs.pop(table.preamble.name) for table in program.driven_tables
        }
        # The other tables keep what the program itself has given them.
        self._others = [Table(spec, Layout(program.spec)) for spec in specs.values()]
        self._fields = {
            table.preamble.alias: {field.name: field.bitwidth for field in table.match_fields}
            for table in info.tables
        }
        self._actions = {
            action.preamble.alias: (action.preamble.name, [each.name for each in action.params])
            for action in info.actions
        }

    def install(self, entries: Iterable[Entry], pipeline: Pipeline) -> None:
        for table in self.contents(entries):
            pipeline.set_table(*table)
        for other in self._others:
            other.commit(pipeline)

    def contents(self, entries: Iterable[Entry]) -> list[tuple[int, list[Row], Call]]:
        """Each table's id, rows and default."""
        rows: dict[str, list[Row]] = defaultdict(list)
        defaults = {}
        for entry in entries:
            if not entry.match:
                defaults[entry.table] = self._call(entry)
                continue
            fields = self._fields[entry.table]
            masks = [(1 << width) - 1 for width in fields.values()]
            rows[entry.table].append(
                ([entry.match[f] for f in fields], masks, 0, self._call(entry))
            )
        return [
            (spec["id"], rows[name], defaults.get(name, (spec["default_entry"]["action_id"], [])))
            for name, spec in self._specs.items()
        ]

    def _call(self, entry: Entry) -> Call:
        spec, (name, parameters) = self._specs[entry.table], self._actions[entry.action]
        action = spec["action_ids"][spec["actions"].index(name)]
        return action, [entry.parameters[parameter] for parameter in parameters]
