"""The live page under traffic, with a real mouse."""

import json
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from shim.pages.live import CALLS
from tests.pages.browser import DESK, PHONE, call, live, send, serving

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

NAMES = [f"agent-{number:02}" for number in range(30)]
EMPTY = {"text": ""}
PRESS_AGAIN_AT_ONCE = """button => new MutationObserver((_, observer) => {
  if (button.dataset.verb !== "resume") return;
  observer.disconnect();
  button.click();
}).observe(button, {attributes: true})"""


@pytest.fixture(scope="module")
def served(tab):
    with serving("--attempts", "1", "--log", "text", TZ="Asia/Tokyo") as process:
        process.log = []
        threading.Thread(target=process.log.extend, args=[process.stderr], daemon=True).start()
        yield process


@pytest.fixture
def shim(served):
    yield served
    send(f"{served.url}/_shim/resume", b"")


def paused(shim):
    return json.loads(send(f"{shim.url}/_shim/health")[1])["paused"]


def middle(button):
    button.evaluate("button => button.scrollIntoView({block: 'center'})")
    box = button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def refresh(page):
    """As the page's timer does each second."""
    page.evaluate("refresh()")


@contextmanager
def unreachable(page):
    page.route("**/_shim/**", lambda route: route.abort("timedout"))
    try:
        yield
    finally:
        page.unroute("**/_shim/**")


@contextmanager
def stalled(shim, conversation):
    over = threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(call, shim.url, over, conversation=conversation, model="the-slow-model", stream=True)
        try:
            yield
        finally:
            over.set()


@contextmanager
def traffic(shim):
    """Thirty conversations, which fail by turns, among new ones and new models."""
    done = threading.Event()

    def flow():
        chance = random.Random(7)
        while not done.wait(0.02):
            name = chance.choice([*NAMES, f"newcomer-{chance.randrange(30)}"])
            script = chance.choice([[], [], [EMPTY]])
            call(shim.url, *script, conversation=name, model=f"model-{chance.randrange(25)}")

    with ThreadPoolExecutor() as pool:
        flowing = pool.submit(flow)
        try:
            yield
        finally:
            done.set()
        flowing.result()


@pytest.mark.parametrize(
    ("viewport", "clicks", "moment"),
    [
        (DESK, 6, 0),
        (DESK, 30, 1100),
        (PHONE, 30, 0),
    ],
)
def test_pause_hits_the_row_that_was_meant(shim, visit, viewport, clicks, moment):
    for name in NAMES:
        call(shim.url, conversation=name)
    page = visit(live(shim), viewport)
    buttons = page.get_by_label("Pause agent-")
    expect(buttons.first).to_be_visible()
    chance = random.Random(1)
    meant, hit = [], []
    with traffic(shim):
        for turn in range(clicks):
            labels = buttons.evaluate_all("buttons => buttons.map(button => button.ariaLabel)")
            name = chance.choice(sorted(labels)).removeprefix("Pause ")
            before = paused(shim)
            aim = middle(page.get_by_label(f"Pause {name}"))
            call(shim.url, EMPTY, conversation=chance.choice(NAMES))
            if turn == 2:
                send(f"{shim.url}/v1/completions", b'{"prompt": "This one passes unjudged."}')
            page.wait_for_timeout(moment)
            refresh(page)
            page.mouse.click(*aim)
            page.wait_for_timeout(30)
            refresh(page)
            meant.append([name])
            hit.append(sorted({*paused(shim)} ^ {*before}))
    assert hit == meant


@pytest.mark.parametrize("viewport", [DESK, PHONE])
def test_nothing_above_the_table_moves_it(shim, visit, viewport):
    call(shim.url, conversation="steady")
    page = visit(live(shim), viewport)
    button = page.get_by_label("Pause steady")
    before = button.bounding_box()
    wordy = re.sub(r"(?<=>)(?=[^<]*\w)", "many more words " * 9, page.locator("#headline").inner_html())
    page.route(
        "**/page/view*",
        lambda route: route.fulfill(
            json=json.loads(send(f"{shim.url}/_shim/page/view")[1])
            | {"headline": wordy, "paused": ["*", "x"]}
        ),
    )
    refresh(page)
    expect(page.locator("h1")).to_contain_text("many more words")
    expect(page.get_by_role("alert")).to_be_visible()
    page.unroute("**/page/view*")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))")
    expect(page.locator("#link")).to_have_text("frozen while text is selected")
    assert button.bounding_box() == before
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#link")).to_have_text("live")


def test_the_order_changes_only_when_asked_and_says_when_it_is_stale(shim, visit):
    call(shim.url, EMPTY, conversation="order-early")
    page = visit(live(shim))
    names = page.locator(".name button")
    page.fill("#conversation-search", "ORDER-")
    expect(names).to_have_text(["order-early"])
    for _ in range(2):
        call(shim.url, EMPTY, conversation="order-late")
    refresh(page)
    expect(page.locator("#misplaced")).to_have_text("Worse, further down: order-late")
    expect(names).to_have_text(["order-early", "order-late"])
    page.click("#sort")
    expect(names).to_have_text(["order-late", "order-early"])
    expect(page.locator("#misplaced")).to_have_text("Rows move only when you sort or filter.")


def test_a_double_click_pauses_once(shim, visit):
    call(shim.url, conversation="twice")
    page = visit(live(shim))
    aim = middle(page.get_by_label("Pause twice"))
    # The page makes the second press itself, since one sent from here can come late on a busy machine.
    page.get_by_label("Pause twice").evaluate(PRESS_AGAIN_AT_ONCE)
    page.mouse.click(*aim)
    expect(page.get_by_label("Resume twice")).to_be_enabled()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    refresh(page)
    assert paused(shim) == ["twice"]


def test_a_failed_press_is_shown_where_the_user_is(shim, visit):
    call(shim.url, conversation="twice")
    send(f"{shim.url}/_shim/pause?conversation=twice", b"")
    page = visit(live(shim))
    aim = middle(page.get_by_label("Resume twice"))
    page.route("**/resume*", lambda route: route.fulfill(status=502, body="Bad Gateway"))
    page.mouse.click(*aim)
    page.keyboard.press("End")
    expect(page.get_by_role("alert")).to_have_text("Could not resume twice: the proxy answered 502.")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    page.locator("#list button").first.press("Enter")
    page.get_by_role("dialog").get_by_label("Resume twice").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Could not resume twice")
    page.unroute("**/resume*")


def test_resume_all_says_what_it_leaves_paused(shim, visit):
    call(shim.url, conversation="held")
    call(shim.url, conversation="*")
    for name in ("held", "*"):
        send(f"{shim.url}/_shim/pause?conversation={name}", b"")
    page = visit(live(shim))
    expect(page.get_by_role("alert")).to_contain_text("Resume all lets through all but held, paused by name.")
    expect(page.locator("#conversation-list tr", has_text="*").get_by_role("button")).to_have_text(["*"])
    page.get_by_text("Resume all but 1 paused").click()
    expect(page.get_by_role("alert")).to_be_hidden()
    assert paused(shim) == ["held"]


def test_a_stall_is_seen_while_it_lasts_and_times_agree_with_the_log(shim, visit):
    page = visit(live(shim))
    row = page.locator("#flight-list tr")
    with stalled(shim, "stuck"):
        expect(row).to_contain_text(re.compile(r"stuck.*answering7.* m?s.* m?s"))
        expect(page.get_by_label("Pause stuck")).to_be_visible()
        began = row.locator("td").first.inner_text()
        id = row.get_attribute("title").removeprefix("Call ")
    refresh(page)
    expect(row).to_have_count(0)
    expect(page.locator(f"#list [title='{id}']")).to_have_text(began)
    assert began.endswith("Z") and [line.split()[0] for line in shim.log if id in line] == [began]


def test_a_press_with_no_answer_is_unknown_until_the_proxy_is_back(shim, visit):
    page = visit(live(shim))
    alert = page.get_by_role("alert")
    expect(page.locator("#link")).to_have_text("live")
    with unreachable(page):
        page.click("#everything")
        expect(alert).to_have_text(
            "The proxy did not answer, so it is unknown whether all traffic is paused."
        )
    expect(alert).to_have_text("The proxy is back, and all traffic is not paused.")
    page.get_by_text("Dismiss").click()
    expect(alert).to_be_hidden()


def test_a_pause_that_took_effect_unanswered_leaves_no_complaint(shim, visit):
    call(shim.url, conversation="unanswered")
    page = visit(live(shim))
    page.locator("#list button").first.press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_be_visible()
    with unreachable(page):
        dialog.get_by_label("Pause unanswered").click()
        expect(dialog.get_by_role("alert")).to_contain_text("unknown whether unanswered is paused")
        send(f"{shim.url}/_shim/pause?conversation=unanswered", b"")
    expect(dialog.get_by_label("Resume unanswered")).to_be_visible()
    expect(dialog.get_by_role("alert")).to_have_count(0)
    expect(page.locator("#notice")).to_be_hidden()


def test_a_restart_says_which_pauses_it_ended_and_a_resume_elsewhere_does_not(shim, visit):
    for name in ("lost", "resumed"):
        send(f"{shim.url}/_shim/pause?conversation={name}", b"")
    page = visit(live(shim))
    page.fill("#conversation-search", "paused")
    expect(page.get_by_label("Resume resumed")).to_be_visible()
    send(f"{shim.url}/_shim/resume?conversation=resumed", b"")
    expect(page.get_by_label("Pause resumed")).to_be_visible()
    with serving("--log", "none") as fresh:
        view = json.loads(send(f"{fresh.url}/_shim/page/view")[1])
    page.route("**/page/view*", lambda route: route.fulfill(json=view))
    expect(page.get_by_role("alert")).to_have_text("The proxy restarted, and no longer pauses lost.")
    page.unroute("**/page/view*")
    expect(page.locator("#notice")).to_be_hidden()


def test_a_phone_shows_a_stall_at_once_and_nothing_in_flight_once_the_proxy_is_gone(shim, visit):
    call(shim.url, model="the-ended-model")
    page = visit(live(shim), PHONE)
    page.fill("#conversation-search", "hanging")
    with stalled(shim, "hanging"):
        flying = page.locator("#flying")
        expect(flying).to_have_text(re.compile(r"No output for [\d.]+ s; 1 in flight"))
        page.evaluate("scrollTo(0, 0)")
        expect(flying).to_be_in_viewport(ratio=1)
        assert flying.evaluate("node => node.scrollWidth <= node.clientWidth")
        for button in (page.get_by_label("Pause hanging"), page.locator("#everything")):
            assert button.bounding_box()["height"] >= 44
        expect(page.locator("#list tr").first).to_contain_text("the-ended-model", use_inner_text=True)
        flying.click()
        expect(page.locator("#flight-list tr")).to_be_in_viewport()
        expect(page.locator("#flight-list tr")).to_contain_text("the-slow-model", use_inner_text=True)
        with unreachable(page):
            expect(flying).to_have_text("In flight: unknown")
            expect(page.locator("#flight-list tr")).to_have_count(0)
            expect(page.locator("#conversation-list")).not_to_contain_text("no output")
        expect(page.locator("#flight-list tr")).to_have_count(1)


@pytest.mark.parametrize("viewport", [DESK, PHONE])
def test_the_call_under_the_pointer_stays_there_until_the_pointer_leaves(shim, visit, viewport):
    for _ in range(3):
        call(shim.url)
    page = visit(live(shim), viewport)
    # Not every browser has this, and it anchors whatever is at the top of the window.
    page.evaluate("document.documentElement.style.overflowAnchor = 'none'")
    newest, meant = page.locator("#list button").first, page.locator("#list button").nth(1)
    aim = middle(meant)
    page.mouse.move(*aim)
    ids = [button.get_attribute("title") for button in (newest, meant)]
    for number in range(3):
        # Each adds a row to the table of upstreams, above the list.
        call(shim.url, EMPTY, model=f"pointed-{viewport['width']}-{number}")
    expect(page.locator("#newer")).to_have_text("Show 3 newer")
    page.mouse.click(*aim)
    expect(page.locator("#call-title")).to_have_text(f"Call {ids[1]}")
    page.keyboard.press("Escape")
    page.click("#newer")
    expect(page.locator("#list button").nth(3)).to_have_attribute("title", ids[0])
    call(shim.url)
    expect(page.locator("#newer")).to_have_text("Show 1 newer")
    page.mouse.move(0, 0)
    expect(page.locator("#list button").nth(4)).to_have_attribute("title", ids[0])


def test_thousands_of_single_calls_hide_neither_the_failing_nor_the_paused(shim, visit):
    call(shim.url, conversation="long-ago")
    page = visit(live(shim))
    page.get_by_label("Pause long-ago").click()
    place = page.get_by_label("Resume long-ago").bounding_box()
    with ThreadPoolExecutor(4) as pool:
        assert {*pool.map(lambda n: call(shim.url, conversation=f"single-{n}"), range(CALLS))} == {200}
    call(shim.url, EMPTY, conversation="failing")
    expect(page.locator("#misplaced")).to_have_text("Worse, further down: failing")
    assert page.get_by_label("Resume long-ago").bounding_box() == place
    page.reload()
    names = page.locator(".name button")
    expect(page.locator("#conversation-count")).to_have_text("100 of 2,001")
    assert names.all_inner_texts()[:2] == ["failing", "long-ago"] and names.count() == 100
    page.get_by_text("Show more (1,901 left)").press("Enter")
    expect(names.nth(100)).to_be_focused()
    page.fill("#conversation-search", "paused")
    expect(names).to_have_text(["long-ago"])
