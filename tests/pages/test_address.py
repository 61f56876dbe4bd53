"""The filters and the open call, as the address holds them, on a report and on the live page."""

import re
from urllib.parse import quote

import msgspec
import pytest
from playwright.sync_api import expect

from shim.judge import Verdict
from shim.mitm_addons.flows import read_flows
from shim.records.inputs import exchanges
from tests.pages.browser import call, live, report, send, serving

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

EMPTY = {"text": ""}


@pytest.fixture(scope="module")
def shim(tab, tmp_path_factory):
    """`shim serve`, after a healthy call, two that were recovered, one that was stopped and one refused."""
    journal = tmp_path_factory.mktemp("address") / "calls.jsonl"
    with serving("--attempts", "2", "--log", "none", "--journal", journal) as process:
        call(process.url, conversation="pear")
        call(process.url, EMPTY, conversation="pear")
        call(process.url, EMPTY, conversation="plum", model="other")
        call(process.url, EMPTY, EMPTY, conversation="plum")
        send(f"{process.url}/_shim/pause?conversation=held", b"")
        call(process.url, conversation="held")
        process.records = [exchange.record for exchange in exchanges(journal, read_flows=read_flows)]
        yield process


@pytest.fixture(params=["report", "live"])
def page(request, shim, visit):
    page = visit(report(shim.records) if request.param == "report" else live(shim))
    expect(page.locator("#list tr")).to_have_count(5)
    return page


def paste(page, link):
    page.goto("about:blank")
    page.goto(link)


def test_back_reload_and_a_pasted_link_keep_the_filters_and_the_call(shim, page):
    def expect_filtered():
        expect(page.locator("#list button")).to_have_attribute("title", shim.records[1].id)
        expect(page.locator("#show")).to_have_value("recovered")
        expect(page.locator("#model")).to_have_value("m")
        expect(page.locator("#search")).to_have_value("attempt 2")
        expect(page.locator("#unfollow")).to_have_text("✕ Only pear")
        expect(page.locator(".chip[aria-pressed=true] .kind")).to_have_text("empty")
        expect(page.locator(".name button")).to_have_text(["pear"])

    dialog = page.get_by_role("dialog")
    page.fill("#conversation-search", "pear")
    page.click(".name button")
    page.select_option("#model", "m")
    page.locator("#kinds").get_by_text("empty").click()
    page.select_option("#show", "recovered")
    page.fill("#search", "attempt 2")
    page.click("#list button")
    expect(dialog).to_contain_text(shim.records[1].id)
    link = page.url

    page.go_back()
    expect(dialog).to_be_hidden()
    expect_filtered()
    page.go_forward()
    expect(dialog).to_be_visible()
    for arrive in (page.reload, lambda: paste(page, link)):
        arrive()
        expect(dialog).to_contain_text(shim.records[1].id)
        expect_filtered()
    page.keyboard.press("Escape")
    expect(page).to_have_url(re.compile(r"search=attempt\+2$"))
    expect_filtered()


def test_back_does_not_open_a_call_that_was_closed(page):
    page.select_option("#show", "stopped")
    page.click("#list button")
    page.get_by_role("button", name="Close").click()
    expect(page).to_have_url(re.compile("#show=stopped$"))
    page.go_back()
    expect(page.locator("#list tr")).to_have_count(5)
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_what_an_address_says_is_only_text(page):
    markup = "<img src=x onerror=alert(1)>"
    home = page.url
    names = (
        "show",
        "kind",
        "model",
        "conversation",
        "search",
        "names",
        "order",
        "axis",
        "zoom",
        "page",
        "call",
    )
    paste(page, home + "#" + "&".join(f"{name}={quote(markup)}" for name in names))
    expect(page.locator("#call-title")).to_have_text("Call not available")
    for part in ("#call", "#kinds", "#model", "#unfollow"):
        expect(page.locator(part)).to_contain_text(markup)
    assert page.locator("img").count() == 0
    paste(page, f"{home}#show=constructor&order=__proto__&zoom=9_1&page=-3&%")
    expect(page.locator("#list tr")).to_have_count(5)


def test_a_reload_keeps_the_zoom_and_the_page_and_tells_calls_with_one_id_apart(shim, visit):
    first = shim.records[0]
    calls = [msgspec.structs.replace(first, time=first.time + n, conversation=f"c{n}.") for n in range(200)]
    page = visit(report(calls))
    page.locator("#plots").press("+")
    page.click("#next")
    name = page.locator("#list .named").first.inner_text()
    page.locator("#list button").first.click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.reload()
    expect(page.locator("#position")).to_have_text("Page 2 of 3")
    expect(page.get_by_role("dialog")).to_contain_text(name)


def test_each_figure_of_the_headline_lists_as_many_calls_as_it_says(shim, visit):
    healthy, recovered, _, stopped, _ = shim.records
    replace = msgspec.structs.replace
    loud = replace(stopped.attempts[0], verdict=Verdict("error"))
    more = [
        replace(recovered, attempts=[loud, recovered.attempts[1]]),
        replace(healthy, attempts=[loud], verdict=loud.verdict),
        *[replace(stopped, attempts=stopped.attempts[:1], action="observed")] * 3,
    ]
    page = visit(report([*shim.records, *more]))
    expect(page.locator(".figures dt + dd")).to_have_text(["3", "1", "3", "4"])
    figures = {
        "6 silent failures": 6,
        "9 calls": 9,
        "1 other call ended badly": 1,
        "Recovered": 3,
        "Stopped": 1,
        "Got through": 3,
        "Retried": 4,
    }
    expect(page.locator("#headline a")).to_have_text(list(figures))
    for figure, count in figures.items():
        page.fill("#search", "a filter that the figure must clear")
        page.get_by_role("link", name=figure).click()
        expect(page.locator("#list button")).to_have_count(count)
        expect(page.locator("#list tr").first).to_be_in_viewport()
