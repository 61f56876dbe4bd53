"""Reads the manual's pages, with their blocks and tables."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = {"README": ROOT / "README.md"} | {
    str(path.relative_to(DOCS).with_suffix("")): path for path in sorted(DOCS.rglob("*.md"))
}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language and the text of each fenced block."""
    return BLOCK.findall(PAGES[page].read_text())


def section(page, heading):
    """The text under one `##` heading."""
    _, below = PAGES[page].read_text().split(f"\n## {heading}\n")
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
