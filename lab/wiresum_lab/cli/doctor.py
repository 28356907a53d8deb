"""`wiresum doctor`: it fails if no fabric can run on this machine."""

from ..inspect.doctor import examine
from ..terminal import console, table


def command() -> int:
    findings = list(examine())
    rows = [
        (f.what, "ok" if f.found else "MISSING" if f.required else "optional", f.found or f.remedy)
        for f in findings
    ]
    console().print(table(["needs", "state", "found, or how to get it"], rows))
    return 0 if all(finding.found for finding in findings if finding.required) else 1
