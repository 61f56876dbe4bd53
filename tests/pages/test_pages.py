"""All three pages in one real Chromium.

Playwright's synchronous API holds this thread's event loop until the module ends, so the proxy is a
subprocess and the provider a thread.
"""

import json
import os
import re
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import msgspec
import pytest
from playwright.sync_api import expect, sync_playwright

from shim.chaos.reports.html import html
from shim.chaos.result import Result, Run
from shim.mitm_addons.flows import read_flows
from shim.pages.report import Report
from shim.records.inputs import exchanges
from tests.builders import PROSE, ask, body, request
from tests.conftest import SHIM
from tests.tools import program

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=20_000)

TOKEN = "open-sesame"
MARKUP = "</script><!--<script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}"
HOSTILE, AS_SHOWN = MARKUP + "\u202e\ud800\x1b\x00", MARKUP + r"\u202e\ud800\x1b\x00"
PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 720}


class Provider(BaseHTTPRequestHandler):
    script = []

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        data = body(ask("openai-chat"), **self.script.pop(0) if self.script else {"text": PROSE})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def call(url, *script, conversation="", model="m", prompt="How do I plant?"):
    Provider.script[:] = script
    path, asked = request("openai-chat", prompt=prompt, tools=True)
    headers = {"x-shim-token": TOKEN, "x-shim-conversation": conversation}
    sent = Request(url + path, json.dumps(asked | {"model": model}).encode(), headers)
    try:
        response = build_opener(ProxyHandler({})).open(sent, timeout=30)
    except HTTPError as error:
        response = error
    with response:
        return response.status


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
        yield browser.new_page()


@pytest.fixture(scope="module")
def shim(tab, tmp_path_factory):
    """`shim serve`, after four calls: healthy, recovered, cut short, and hostile."""
    recording = tmp_path_factory.mktemp("pages") / "calls.jsonl"
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, args=[0.01], daemon=True).start()
        flags = ["--upstream", f"http://127.0.0.1:{provider.server_port}", "--record", recording]
        command = [*SHIM, "serve", "--listen", "127.0.0.1:0", "--attempts", "2", "--log", "none", *flags]
        environment = {"PATH": os.environ["PATH"], "SHIM_TOKEN": TOKEN}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            try:
                url = process.url = process.stderr.readline().split()[-1]
                call(url, conversation="orchard")
                call(url, {"text": ""}, conversation="orchard")
                call(url, *[{"call": '{"path": "no'}] * 2, model="other")
                hostile = {"text": HOSTILE, "claimed": HOSTILE}
                call(url, hostile, conversation=MARKUP, model=HOSTILE, prompt=HOSTILE)
                process.records = [
                    exchange.record for exchange in exchanges(recording, read_flows=read_flows)
                ]
                yield process
            finally:
                process.kill()
                provider.shutdown()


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
        tab.goto(target)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems


def report(records, name="calls.jsonl"):
    made = Report()
    for record in records:
        made.add(record)
    return made.html(name)


def live(shim):
    return shim.url.replace("//", f"//shim:{TOKEN}@") + "/_shim/"


def chaos(records, sweep=False, text="plain"):
    healthy, recovered, cut, hostile = records
    usual = Run(scenario="healthy", exit_code=0, duration=1, records=[healthy, hostile], output="")
    words = dict.fromkeys(["about", "summary", "fix", "reproduce", "output"], text)
    bare = replace(usual, scenario=text, records=[cut, hostile], evidence=[text], **words)
    runs = [
        replace(bare, outcome="silent-failure", passed=False),
        replace(bare, shield=True, records=[recovered, hostile]),
    ]
    if sweep:
        runs += [
            replace(bare, from_call=2, outcome="hung", passed=False, exit_code=None, records=[healthy] * 70),
            replace(bare, from_call=2, shield=True, outcome="failed-loudly", exit_code=1, records=[]),
        ]
    return html(Result(f"python {text}", text, usual, runs, sweep))


def painted(page, kind):
    """The mean position of a verdict's colour on the output chart, in pixels from its corner."""
    return page.evaluate(
        """kind => {
          const canvas = document.getElementById("output"), {width, height} = canvas;
          const colour = getComputedStyle(canvas).getPropertyValue(`--${kind}`);
          const wanted = colour.match(/\\w\\w/g).map(pair => parseInt(pair, 16));
          const {data} = canvas.getContext("2d").getImageData(0, 0, width, height), found = [];
          for (let at = 0; at < data.length; at += 4)
            if (data[at + 3] > 200 && wanted.every((part, n) => Math.abs(data[at + n] - part) < 4))
              found.push(at / 4);
          const mean = value => found.reduce((sum, at) => sum + value(at), 0) / found.length;
          return found.length ? {x: mean(at => at % width), y: mean(at => Math.floor(at / width))} : null;
        }""",
        kind,
    )


def assert_only_text(page):
    assert page.locator("img").count() == 0
    assert not re.search("[\u202e\x1b\x00\ufffd]", page.evaluate("document.title + document.body.innerText"))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_report_is_filtered_and_read_by_keyboard(shim, visit):
    page = visit(report(shim.records))
    rows, dialog = page.locator("#list tr"), page.get_by_role("dialog")
    expect(page.locator("h1")).to_have_text("2 silent failures in 4 calls")
    page.select_option("#show", "recovered")
    expect(rows).to_have_text([re.compile("recovered on attempt 2 from empty")])
    page.select_option("#show", "silent")
    page.locator("#plots").focus()
    page.keyboard.type("/nowhere")
    expect(rows).to_have_text(["No call matches."])
    page.fill("#search", "")
    for key in ("Tab", "Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(dialog.locator(".claimed").first).to_have_text("HTTP 200, tool_calls")
    expect(dialog.locator(".found").first).to_have_text("truncated silent")
    expect(dialog.locator(".signals").first).to_contain_text(shim.records[2].verdict.evidence)
    expect(dialog.locator(".attempts .tag:not(.alarm, .fault)")).to_have_text(["discarded", "used"])
    expect(dialog.locator("pre").first).to_have_text('[call write_file] {"path": "no')
    page.keyboard.press("Escape")
    expect(rows.nth(1).locator("button")).to_be_focused()


def test_a_small_output_is_drawn_low_in_its_verdicts_colour_in_light_and_dark(shim, visit):
    page, backgrounds = visit(report(shim.records[:3])), set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        # The page hears of the change some frames later.
        assert any(
            page.evaluate("new Promise(requestAnimationFrame)") and painted(page, "ok") for _ in range(300)
        )
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert painted(page, "ok")["y"] < painted(page, "truncated")["y"] < painted(page, "empty")["y"]
    assert len(backgrounds) == 2
    page.locator("#kinds").get_by_text("truncated").click()
    assert painted(page, "ok") is None
    page.locator("#output").click(position=painted(page, "truncated"))
    expect(page.locator("#call-title")).to_contain_text(shim.records[2].id)


def test_a_long_journal_is_paged_zoomed_and_unpacked_on_demand(shim, visit):
    first = shim.records[0].without_bodies()
    calls = [msgspec.structs.replace(first, id=f"call-{n}", time=first.time + n) for n in range(1200)]
    page = visit(report(calls[::-1]))
    page.click("#next")
    expect(page.locator("#position")).to_have_text("Page 2 of 24")
    expect(page.locator("#list button").first).to_have_attribute("title", "call-50")
    page.locator("#plots").press("+")
    expect(page.locator("#matches")).to_have_text(re.compile(r"6\d\d of 1,200"))
    page.click("#unzoom")
    chart = page.locator("#output")
    chart.drag_to(chart, source_position={"x": 100, "y": 99}, target_position={"x": 220, "y": 99})
    expect(page.locator("#matches")).to_have_text(re.compile(r"^1\d\d of 1,200"))
    page.fill("#search", "CALL-123")
    page.click("#list tr")
    expect(page.locator("#call-title")).to_have_text("Call call-123")


@pytest.mark.parametrize("which", ["report", "live"])
def test_hostile_text_stays_text_and_fits_a_phone(shim, visit, which):
    page = visit(report(shim.records, HOSTILE) if which == "report" else live(shim), PHONE)
    expect(page.locator("#upstreams")).to_contain_text(AS_SHOWN)
    expect(page.locator("#conversations")).to_contain_text(MARKUP)
    page.select_option("#model", label=AS_SHOWN)
    assert_only_text(page)
    page.click("#list tr")
    expect(page.locator(".claimed")).to_contain_text(AS_SHOWN)
    expect(page.locator("pre").first).to_have_text(AS_SHOWN)
    page.locator("summary", has_text="Request").click()
    expect(page.locator("pre").nth(1)).to_contain_text("</script><!--<script><img")
    assert_only_text(page)
    assert page.get_by_role("dialog").evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")


def test_the_live_page_follows_traffic_and_pauses_one_conversation(shim, visit):
    page = visit(live(shim))
    page.get_by_label(f"Pause {MARKUP}").press("Enter")
    expect(page.get_by_label(f"Resume {MARKUP}")).to_be_focused()
    assert [call(shim.url, conversation=name) for name in (MARKUP, "orchard")] == [429, 200]
    expect(page.locator("h1")).to_contain_text("in 6 calls")
    page.locator("#list tr").nth(1).click()
    expect(page.get_by_role("dialog")).to_contain_text("refused the call")
    page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    expect(page.get_by_role("dialog").get_by_role("button", name="Pause")).to_be_visible()
    page.keyboard.press("Escape")
    assert call(shim.url, conversation=MARKUP) == 200

    page.get_by_text("Pause all traffic").click()
    expect(page.get_by_role("alert")).to_contain_text("All traffic is paused")
    assert call(shim.url) == 429
    page.get_by_text("Resume all traffic").click()
    expect(page.get_by_role("alert")).to_be_hidden()

    page.click("#freeze")
    expect(page.locator("#link")).to_have_text("frozen")
    assert call(shim.url) == 200
    page.evaluate("refresh()")
    expect(page.locator("h1")).not_to_contain_text("in 9 calls")
    page.click("#freeze")
    expect(page.locator("h1")).to_contain_text("in 9 calls")

    page.route("**/page/view*", lambda route: route.abort())
    expect(page.locator("#link")).to_have_text("disconnected")
    page.unroute("**/page/view*")
    expect(page.locator("#link")).to_have_text("live")


def test_the_chaos_page_leads_from_the_matrix_to_a_timeline_beside_the_healthy_one(shim, visit):
    page = visit(chaos(shim.records, sweep=True))
    expect(page.locator("h1")).to_have_text("2 of 4 runs failed")
    expect(page.locator("#bare dd").first).to_have_text("2 of 2 failed")
    expect(page.locator("#scenarios .outcome")).to_have_text(["silent-failure", "survived"])
    marks = page.locator(".matrix a").evaluate_all("marks => marks.map(mark => mark.dataset.outcome)")
    assert marks == ["silent-failure", "hung", "survived", "failed-loudly"]
    page.get_by_label("plain from call 1, shielded").press("Enter")
    healthy, this = (page.locator("#run-2 .card").nth(n) for n in (0, 1))
    expect(healthy.locator(".kind")).to_have_text(["ok", "ok"])
    expect(this.locator(".kind")).to_have_text(["empty", "ok", "ok"])
    assert healthy.bounding_box()["y"] == this.bounding_box()["y"]
    this.get_by_text("retry").press("Enter")
    expect(page.locator("#call-title")).to_contain_text(shim.records[1].id)
    assert page.get_by_role("dialog").locator("pre").count() == 0
    page.keyboard.press("Escape")
    page.get_by_label("from call 2, bare").click()
    expect(page.locator("#run-3")).to_contain_text("had to be ended")
    page.get_by_text("Show all 70").click()
    expect(page.locator("#run-3 .card").nth(1).locator(".kind")).to_have_count(70)
    page.get_by_label("from call 2, shielded").click()
    expect(page.locator("#run-4")).to_contain_text("No calls.")


@pytest.mark.parametrize("sweep", [False, True])
def test_hostile_text_stays_text_on_the_chaos_page(shim, visit, sweep):
    page = visit(chaos(shim.records, sweep, HOSTILE), PHONE)
    run = page.locator("#run-1")
    expect(run.locator(".card")).to_have_count(2)
    run.get_by_text("last output").click()
    for part in ("summary b", ".facts li", ".facts dd:nth-last-of-type(2)", ".command", "pre"):
        expect(run.locator(part)).to_contain_text(AS_SHOWN)
    assert_only_text(page)
