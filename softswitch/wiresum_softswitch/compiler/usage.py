"""Which parts of a program name which headers and fields."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

# Where p4c puts the program's own metadata, and its temporaries.
SCALARS = "scalars"


class Usage:
    """A *block* is the parser, ingress or egress."""

    def __init__(self, program: Json) -> None:
        self._calculations = {spec["name"]: spec for spec in program["calculations"]}
        actions = {spec["id"]: spec for spec in program["actions"]}
        blocks = {"parser": set(self._named(program["parsers"]))}
        for pipeline in program["pipelines"]:
            own = [actions[each] for table in pipeline["tables"] for each in table["action_ids"]]
            blocks[pipeline["name"]] = set(self._named([pipeline, own]))
        checksums = set(self._named(program["checksums"]))
        between = checksums.union(self._named(program["field_lists"]))
        users = Counter(name for names in [*blocks.values(), between] for name in names)

        # For each block, the scalars that nothing else names.
        self.private = {
            block: sorted(name[1] for name in names if name[0] == SCALARS and users[name] == 1)
            for block, names in blocks.items()
        }
        # No other header can change once ingress is over.
        self.late_headers = {header for header, _ in blocks["egress"] | checksums}

    def _named(self, node: object) -> Iterator[tuple[str, str]]:
        """Each header's name, with a field's or none."""
        match node:
            case {"type": "field", "value": [header, field]}:
                yield header, field
            case {"type": "header", "value": header}:
                yield header, ""
            case {"type": "calculation", "value": name}:
                yield from self._named(self._calculations[name])
            case dict():
                if "target" in node:
                    yield node["target"][0], node["target"][1]
                yield from self._named([self._calculations.get(node.get("calculation"))])
                yield from self._named(list(node.values()))
            case list():
                for child in node:
                    yield from self._named(child)
