import asyncio
import base64
import gzip
import json
import re
import stat

import pytest
from click.testing import CliRunner

from shim.cli.check import check
from shim.cli.report import report
from shim.errors import UsageError
from shim.pages import report as reports
from shim.pages.calls import MAX_TEXT
from tests.builders import PROSE, ask, body, cases, request
from tests.fake import HANG, HEALTHY, Answer, fails, says

EMPTY = says(text="", tokens=7)


def run(*arguments, command=report, **options):
    return CliRunner().invoke(command, [*map(str, arguments)], catch_exceptions=False, **options)


def headline(html):
    figures = dict(re.findall(r'<dd id="([\w-]+)">([^<]*)', html))
    return " ".join(re.sub("<.*?>", "", re.search("<h1>(.*?)</h1>", html, re.S)[1]).split()), figures


def details(html):
    packs = json.loads(re.search('id="packs">(.*?)</script>', html)[1])["packs"]
    return [call for pack in packs for call in json.loads(gzip.decompress(base64.b64decode(pack)))]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def traffic(fake, proxy, post, tmp_path):
    """Sends calls through a proxy, and gives the file that it wrote."""

    async def send(*answers, calls=1, to="journal", **options):
        path = tmp_path / f"{to}.jsonl"
        engine = await proxy(await fake(*answers), **{to: path}, **options)
        for number in range(calls):
            await post(engine, prompt=f"private question {number}")
        return path

    return send


async def test_the_headline_counts_calls_and_the_tokens_of_retries(traffic):
    await traffic(HEALTHY, EMPTY, HEALTHY, fails(503), HEALTHY, fails(400), EMPTY, calls=5)
    html = run(await traffic(EMPTY, observe=True)).stdout
    tokens = 2 * (20 + 40) + 2 * (20 + 7)
    assert headline(html) == (
        "3 silent failures in 6 calls",
        {
            "recovered": "2",
            "stopped": "1",
            "through": "1",
            "retried": "3",
            "retry-tokens": f"{tokens} tokens in 4 retries",
        },
    )
    assert "by a retry, 1 from a silent failure" in html
    assert "1 other call ended badly" in html
    assert re.findall(r'"n">([\d.]+%)', html) == ["33.3%", "0%"]  # three sound attempts of nine, and none


async def test_a_time_that_is_no_date_leaves_its_call_out(traffic):
    line = (await traffic()).read_text()
    result = run("-", input=line + json.dumps(json.loads(line) | {"time": 1e300}) + "\n")
    assert headline(result.stdout)[0] == "No silent failures in 1 call"
    assert "left out: a time or a count is out of range" in result.stderr


async def test_refused_calls_share_a_row(traffic):
    path = await traffic(calls=4, max_calls=1)
    html = run(path).stdout
    assert headline(html)[0] == "No silent failures in 1 call" and "refused 3 calls" in html
    assert [call["call"]["action"] for call in details(html)] == ["forwarded", "rejected"]
    refused = path.read_text().split("\n", 1)[1]
    assert headline(run("-", input=refused).stdout)[0] == "3 calls, all refused"


async def test_estimated_tokens_are_marked(traffic):
    html = run(await traffic(EMPTY, says(text=PROSE, tokens=None))).stdout
    assert headline(html)[1]["retry-tokens"].startswith("≈")


async def test_a_cancelled_call_is_not_held_against_the_upstream(fake, proxy, post, tmp_path):
    upstream = await fake(HEALTHY, Answer([HANG]))
    engine = await proxy(upstream, journal=tmp_path / "calls.jsonl")
    await post(engine)
    call = asyncio.create_task(post(engine))
    await upstream.called(2)
    call.cancel()
    await engine.settle(10)
    html = run(tmp_path / "calls.jsonl").stdout
    assert [call["kinds"] for call in details(html)] == [["ok"], ["cancelled"]]
    assert '<td class="n">100%</td>' in html and "ended badly" not in html


async def test_the_given_attempt_is_not_always_the_last(fake, traffic):
    path = await traffic(EMPTY, to="record", attempts=2, fallback=[(await fake(fails(401, "wrong key"))).url])
    [call] = details(run(path).stdout)
    bodies = dict(call["bodies"])
    assert (call["given"], call["kinds"]) == (0, ["empty", "error"])
    assert '"choices"' in bodies["Response of attempt 1"] and "wrong key" in bodies["Response of attempt 2"]


@pytest.mark.parametrize("options", [[], ["--min-chars", "200"]])
def test_plain_exchanges_are_judged_as_check_judges_them(options):
    lines = "\n".join(map(json.dumps, cases().values()))
    checked = [*map(json.loads, run("-", "--json", *options, command=check, input=lines).stdout.splitlines())]
    html = run("-", *options, input=lines).stdout
    assert [(c["call"]["id"], c["kind"]) for c in details(html)] == [(c["id"], c["kind"]) for c in checked]
    assert headline(html)[0] == f"{sum(c['silent'] for c in checked)} silent failures in {len(checked)} calls"


def test_plain_exchanges_are_compared_with_those_before_them():
    path, asked = request("openai-chat")
    replies = [body(ask("openai-chat"), text=text).decode() for text in [PROSE * 9] * 30 + ["Done."]]
    lines = [{"request": {"url": path, "body": asked}, "response": {"body": reply}} for reply in replies]
    last = details(run("-", input="\n".join(map(json.dumps, lines))).stdout)[-1]
    assert "output-shrank" in [signal["name"] for signal in last["call"]["verdict"]["signals"]]


async def test_only_a_page_with_bodies_is_private(traffic, tmp_path):
    page = tmp_path / "new" / "page.html"
    run(await traffic(), "-o", page)
    assert "private" not in str(details(page.read_text()))
    page.chmod(0o644)
    run(tmp_path / "journal.jsonl", "-o", page)
    assert mode(page) == 0o644
    recording = await traffic(to="record")
    assert "holds prompts and replies" in run(recording, "-o", page).stderr
    assert mode(page) == 0o600 and "private question 0" in str(details(page.read_text()))


async def test_a_redirected_page_with_bodies_is_private_too(traffic, tmp_path, command):
    page = tmp_path / "page.html"
    with page.open("wb") as out:
        page.chmod(0o644)
        assert await (await command("report", await traffic(to="record"), stdout=out)).wait() == 0
    assert mode(page) == 0o600 and page.read_text().endswith("</html>")


async def test_a_request_body_alone_is_a_body(traffic, tmp_path):
    line = json.loads((await traffic(to="record")).read_text())
    del line["response"]["body"]
    run("-", "-o", tmp_path / "page.html", input=json.dumps(line))
    [call] = details((tmp_path / "page.html").read_text())
    assert mode(tmp_path / "page.html") == 0o600 and "private" not in str(call["call"])
    assert [title for title, _ in call["bodies"]] == ["Request"]


async def test_failures_keep_their_bodies_when_healthy_calls_have_filled_the_page(traffic, monkeypatch):
    monkeypatch.setattr(reports, "ROOM_FOR_HEALTHY", MAX_TEXT)
    long = "".join(f"Line {number} of many. " for number in range(9000))
    result = run(await traffic(says(text=long), HEALTHY, EMPTY, calls=3, to="record"))
    first, second, third = (call["bodies"] for call in details(result.stdout))
    output = dict(first)["Output"]
    assert len(output) < MAX_TEXT + 50 and "characters left out" in output and output.endswith(long[-100:])
    assert second.startswith("Left out") and "Request" in dict(third)
    assert "left out the bodies of 1 call" in result.stderr


async def test_bad_lines_are_reported_and_the_rest_is_shown(traffic):
    line = (await traffic()).read_text().strip()
    unsaved = {"id": "bare", "request": {"url": request("anthropic")[0]}, "response": {}}
    lines = [line, json.dumps(json.loads(line) | {"time": float("nan")}), json.dumps(unsaved), line[:60]]
    result = run("-", input="\n".join(lines))
    assert headline(result.stdout)[0] == "No silent failures in 1 call"
    assert result.stderr.count("warning") == 3 and "bare: left out" in result.stderr


async def test_unusable_input_gives_one_error_and_loses_nothing(traffic, tmp_path):
    journal, page, other = await traffic(), tmp_path / "page.html", tmp_path / "other.jsonl"
    before = journal.read_bytes()
    page.write_text("yesterday's")
    other.write_text(json.dumps({"request": {"url": "https://host.invalid/v1/models"}, "response": {}}))
    for arguments, message in [
        ([tmp_path / "missing.jsonl", "-o", page], "cannot read"),
        ([other, "-o", page], "holds no usable"),
        ([journal, "-o", journal], "would overwrite the journal"),
        ([journal, "-o", tmp_path], "cannot write to"),
    ]:
        with pytest.raises(UsageError, match=message):
            run(*arguments)
    assert (journal.read_bytes(), page.read_text()) == (before, "yesterday's")
