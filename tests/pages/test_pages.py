"""All three pages in one real Chromium."""

import re
from dataclasses import replace

import msgspec
import pytest
from playwright.sync_api import expect

from shim.chaos.evidence import Evidence
from shim.chaos.reports.html import html
from shim.chaos.result import Result, StageSummary
from shim.chaos.run import RootCause, Run
from shim.chaos.sites import CallSite
from shim.judge import Signal, Verdict
from shim.mitm_addons.flows import read_flows
from shim.records.inputs import exchanges
from tests.pages.browser import PHONE, call, live, report, serving

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

MARKUP = "</script><!--<script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}"
HOSTILE, AS_SHOWN = MARKUP + "\u202e\ud800\x1b\x00", MARKUP + r"\u202e\ud800\x1b\x00"


@pytest.fixture(scope="module")
def shim(tab, tmp_path_factory):
    """`shim serve`, after four calls: healthy, recovered, cut short, and hostile."""
    recording = tmp_path_factory.mktemp("pages") / "calls.jsonl"
    with serving("--attempts", "2", "--log", "none", "--record", recording) as process:
        url = process.url
        call(url, conversation="orchard")
        call(url, {"text": ""}, conversation="orchard")
        call(url, *[{"call": '{"path": "no'}] * 2, model="other")
        hostile = {"text": HOSTILE, "claimed": HOSTILE}
        call(url, hostile, conversation=MARKUP, model=HOSTILE, prompt=HOSTILE)
        process.records = [exchange.record for exchange in exchanges(recording, read_flows=read_flows)]
        yield process


def chaos(records, sweep=False, text="plain"):
    healthy, recovered, cut, hostile = records
    usual = Run(scenario="healthy", exit_code=0, duration=1, records=[healthy, hostile], output="")
    words = dict.fromkeys(["about", "summary", "fix", "reproduce", "output"], text)
    bare = replace(
        usual, scenario=text, stage="ask", records=[cut, hostile], evidence=[Evidence(text)], **words
    )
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


def chaos_by_stage(records):
    """One scenario at three stages. Two of its runs fail, and for one reason."""
    usual = Run(scenario="healthy", exit_code=0, duration=1, records=records[:1], output="")
    evidence = Evidence("was never recovered", place="article.md", healthy=("A whole article.",))
    cause = RootCause("unchecked-reply", "Check it.", "draft", CallSite(), "empty", evidence)
    sound = replace(usual, scenario="blank", is_by_stage=True, records=records[2:3])
    failed = replace(sound, outcome="silent-failure", passed=False, causes=[cause], reproduce="shim chaos x")
    runs = [
        replace(failed, stage="plan"),
        replace(failed, stage="title"),
        *(replace(sound, stage=stage, shield=True) for stage in ("plan", "draft", "title")),
    ]
    stages = [StageSummary(name, 1, "") for name in ("plan", "draft", "title")]
    return html(Result("python job.py", "the simulator", usual, runs, stages=stages))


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
    expect(page.locator("h1")).to_contain_text("in 5 calls")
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
    expect(page.locator("h1")).not_to_contain_text("in 7 calls")
    page.click("#freeze")
    expect(page.locator("h1")).to_contain_text("in 7 calls")

    page.route("**/page/view*", lambda route: route.abort())
    expect(page.locator("#link")).to_have_text("disconnected")
    page.unroute("**/page/view*")
    expect(page.locator("#link")).to_have_text("live")


def test_a_report_shows_warnings_over_time_and_a_conversations_compactions(shim, visit):
    first = shim.records[0].without_bodies()
    looping = Verdict("ok", signals=(Signal("tool-loop", "warning", "the same call, again"),))
    calls = [
        msgspec.structs.replace(first, id=f"call-{n}", time=86_000 + n, prompt_chars=size, compacted=n == 3)
        for n, size in enumerate([1000, 2000, 4000, 500, 900])
    ]
    calls.append(msgspec.structs.replace(first, id="loop", time=86_009, conversation="pear", verdict=looping))
    page = visit(report(calls))
    expect(page.locator("#period")).to_have_text("Jan 1, 23:53 UTC")
    expect(page.locator("#warnings")).to_have_accessible_name("Warnings over time. tool-loop: 1 call")
    width = page.locator("#warnings").bounding_box()["width"]
    page.locator("#warnings").click(position={"x": width - 22, "y": 24})
    expect(page.locator("#call-title")).to_have_text("Call loop")
    expect(page.get_by_role("dialog")).to_contain_text("Jan 1, 23:53:29Z (15:53:29 GMT-8 here)")
    page.keyboard.press("Escape")
    expect(page.locator(".name button")).to_have_text(["pear", "orchard"])
    sizes = page.get_by_role("img", name="At most 4,000 characters, and 1 compaction")
    expect(sizes.locator(".compactions")).to_have_attribute("d", "M24 0V20")
    page.locator(".name button").first.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#matches")).to_have_text("5 of 6")
    expect(page.locator("#key")).to_contain_text("A triangle is a compaction.")
    expect(page.locator("#warnings")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(page.locator("#list tr")).to_have_count(6)


def test_a_journal_without_names_has_no_empty_table_or_column(shim, visit):
    page = visit(report([msgspec.structs.replace(record, conversation="") for record in shim.records]))
    expect(page.locator("#list tr")).to_have_count(4)
    assert "Conversation" not in page.locator("main").inner_text()


def test_a_reproducing_command_is_copied_by_keyboard(shim, visit):
    page = visit(chaos(shim.records, text="shim chaos 'a <b>'") + "<input>")
    page.locator("#run-1 > summary").press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#run-1 .copy")).to_have_text("Copied")
    page.locator("input").press("ControlOrMeta+v")
    expect(page.locator("input")).to_have_value("shim chaos 'a <b>'")
    page.evaluate("delete Navigator.prototype.clipboard")
    page.locator("#run-1 .copy").press("Enter")
    assert page.evaluate("String(getSelection())") == "shim chaos 'a <b>'"


def test_the_chaos_page_leads_from_the_matrix_to_a_timeline_beside_the_healthy_one(shim, visit):
    page = visit(chaos(shim.records, sweep=True))
    expect(page.locator("h1")).to_have_text("2 of 4 runs failed")
    expect(page.locator("#bare dd").first).to_have_text("2 of 2 failed")
    expect(page.locator("#scenarios .outcome")).to_have_text(["silent-failure", "survived"])
    marks = page.locator(".matrix a").evaluate_all("marks => marks.map(mark => mark.dataset.outcome)")
    assert marks == ["silent-failure", "hung", "survived", "failed-loudly"]
    page.get_by_label("plain from call 1 (ask), shielded").press("Enter")
    healthy, this = (page.locator("#run-2 .card").nth(n) for n in (0, 1))
    expect(healthy.locator(".kind")).to_have_text(["ok", "ok"])
    expect(this.locator(".kind")).to_have_text(["empty", "ok", "ok"])
    assert healthy.bounding_box()["y"] == this.bounding_box()["y"]
    this.get_by_text("retry").press("Enter")
    expect(page.locator("#call-title")).to_contain_text(shim.records[1].id)
    assert page.get_by_role("dialog").locator("pre").count() == 0
    page.keyboard.press("Escape")
    page.get_by_label("from call 2 (ask), bare").click()
    expect(page.locator("#run-3")).to_contain_text("had to be ended")
    page.get_by_text("Show all 70").click()
    expect(page.locator("#run-3 .card").nth(1).locator(".kind")).to_have_count(70)
    page.get_by_label("from call 2 (ask), shielded").click()
    expect(page.locator("#run-4")).to_contain_text("No calls.")


def test_the_chaos_page_leads_with_findings_that_fit_a_phone(shim, visit):
    page = visit(chaos_by_stage(shim.records), PHONE)
    expect(page.locator("h1")).to_have_text("1 finding; 2 of 5 runs failed")
    expect(page.locator(".finding .beside pre")).to_have_text(["A whole article.", "(nothing)"])
    assert_only_text(page)
    page.locator(".finding .copy").click()
    expect(page.locator(".finding .copy")).to_have_text("Copied")
    page.get_by_text("See the run").click()
    expect(page.locator("#run-1 > summary")).to_be_in_viewport()


def test_each_stages_run_is_reached_from_the_table_and_back_returns_there(shim, visit):
    page = visit(chaos_by_stage(shim.records))
    expect(page.locator(".stage th")).to_have_text(["at plan", "at draft", "at title"])
    reached = []
    for link in page.locator("#scenarios a").all():
        link.scroll_into_view_if_needed()
        link.focus()
        place = page.evaluate("scrollY")
        page.keyboard.press("Enter")
        title = page.locator(".run[open] > summary:focus b")
        expect(title).to_be_in_viewport()
        reached.append(title.inner_text().removeprefix("blank at "))
        page.go_back()
        expect(link).to_be_focused()
        expect(link).to_be_in_viewport()
        assert page.evaluate("scrollY") == place
    assert reached == ["plan, bare", "plan, shielded", "draft, shielded", "title, bare", "title, shielded"]


def test_a_pasted_link_opens_a_run_and_its_call(shim, visit):
    page = visit(chaos_by_stage(shim.records))
    page.locator("#scenarios a").last.click()
    page.locator("#run-5 .card").last.locator("button").first.click()
    expect(page.locator("#call-title")).to_have_text(f"Call {shim.records[2].id}")
    link = page.url
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator("#call-title")).to_have_text(f"Call {shim.records[2].id}")
    page.keyboard.press("Escape")
    expect(page.locator("#run-5 .timelines")).to_be_in_viewport()


@pytest.mark.parametrize("sweep", [False, True])
def test_hostile_text_stays_text_on_the_chaos_page(shim, visit, sweep):
    page = visit(chaos(shim.records, sweep, HOSTILE), PHONE)
    run = page.locator("#run-1")
    expect(run.locator(".card")).to_have_count(2)
    run.get_by_text("last output").click()
    for part in ("summary b", ".facts li", ".facts dd:nth-last-of-type(2)", ".command", "pre"):
        expect(run.locator(part)).to_contain_text(AS_SHOWN)
    assert_only_text(page)
