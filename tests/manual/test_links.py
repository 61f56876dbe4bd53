import re

import pytest

from tests.manual.pages import BLOCK, PAGES, ROOT


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", PAGES[page].read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], target
    assert page == "README" or f"](docs/{page}.md" in PAGES["README"].read_text()


@pytest.mark.parametrize("folder", ["shim", "faults", "mitm_addons", "scenarios", "examples", "tests/bench"])
def test_the_code_names_only_pages_that_exist(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".yaml", ".html")]
    named = {
        page for path in files for page in re.findall(r"(?<![\w/\"])docs/([\w/-]+)\.md", path.read_text())
    }
    assert named <= PAGES.keys()
