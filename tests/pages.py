"""The README and the manual, as the tests read them."""

import re
from pathlib import Path

CLONE = Path(__file__).parents[1]
PAGES = [CLONE / "README.md", *sorted(CLONE.glob("docs/*.md"))]


def blocks(language):
    """The text of each fenced block, by its page and line."""
    return {
        f"{page.name}:{len(text[: match.end(1)].splitlines())}": match[2]
        for page in PAGES
        for text in [page.read_text()]
        for match in re.finditer(rf"^(```{language})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    }
