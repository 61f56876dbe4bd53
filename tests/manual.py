"""Reads the manual's tables, so that a name counts as documented only where a reader would look it up."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def section(page, heading):
    """The text under one `##` heading."""
    _, below = (DOCS / f"{page}.md").read_text().split(f"\n## {heading}\n")
    return below.partition("\n## ")[0]


def rows(text, first_heading):
    """The cells of each row of the first table whose first column has this heading."""
    table = re.search(rf"^\| {re.escape(first_heading)} \|.*\n\|-.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in table[1].splitlines()]


def names(text):
    """What stands in backticks."""
    return set(re.findall(r"`([^`]+)`", text))


def defined(text, first_heading):
    """The names that have a row of their own in that table."""
    return {name for row in rows(text, first_heading) for name in names(row[0])}
