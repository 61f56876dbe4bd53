import pytest
from playwright.sync_api import sync_playwright

from tests.pages.browser import DESK, live
from tests.tools import program


@pytest.fixture(scope="module")
def tab():
    """One for all tests, because a new window costs Chromium more than a test does."""
    chromium, flags = (
        program("chromium"),
        ["--disable-gpu", "--disable-quic", "--disable-software-rasterizer"],
    )
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=flags) as browser,
    ):
        yield browser.new_page(timezone_id="America/Los_Angeles")


@pytest.fixture
def visit(tab, shim, tmp_path):
    """Opens a URL or some HTML. Any script error, policy violation or outside request fails the test."""
    file, problems = tmp_path / "page.html", []
    home = (file.as_uri(), f"{shim.url}/_shim/", live(shim))
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda said: "Content Security Policy" in said.text and problems.append(said.text),
        "request": lambda sent: sent.url.startswith(home) or problems.append(sent.url),
    }

    def open(target, viewport=DESK):
        if not target.startswith("http"):
            file.write_text(target, "utf-8")
            target = file.as_uri()
        tab.set_viewport_size(viewport)
        tab.mouse.move(0, 0)
        tab.goto(target)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems
