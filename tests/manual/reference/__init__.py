"""Generates the reference from the code. `make docs` writes it.

In a page, the text between `<!-- generated: NAME -->` and `<!-- end -->` is what the
function NAME of the module with the page's name returns.
"""

import re
from importlib import import_module

from tests.manual.pages import DOCS

PAGES = [*sorted((DOCS / "reference").glob("*.md")), DOCS / "evidence.md"]
_GENERATED = re.compile(r"^<!-- generated: (\w+) -->\n.*?^<!-- end -->", re.MULTILINE | re.DOTALL)


def current(page):
    """The page as it should be."""

    def generated(match):
        generate = getattr(import_module(f"{__name__}.{page.stem}"), match[1])
        return f"<!-- generated: {match[1]} -->\n{generate().strip()}\n<!-- end -->"

    return _GENERATED.sub(generated, page.read_text())


def table(headings, rows):
    lines = [_row(headings), "|---" * len(headings) + "|", *map(_row, rows)]
    return "\n".join(lines)


def _row(cells):
    return "| " + " | ".join(" ".join(str(cell).split()).replace("|", r"\|") for cell in cells) + " |"
