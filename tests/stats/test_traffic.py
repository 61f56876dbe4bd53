import gzip
import json
import random

import pytest

from shim.errors import UsageError
from shim.pages.report import Report
from shim.stats import traffic
from shim.stats.spread import Spread
from tests.builders import PROSE
from tests.cli.test_report import headline
from tests.fake import HEALTHY, fails, says
from tests.journals import DAY, EMPTY, MARCH, attempt, call, figures, stats, write
from tests.manual.test_tables import keys
from tests.telemetry.test_metrics import Scrape


async def test_the_totals_agree_with_the_metrics_and_the_pages(fake, proxy, post, http, tmp_path):
    empty = says(text="")
    cut = says(call='{"path": "a')
    upstream = await fake(empty, HEALTHY, says(text=PROSE, tokens=None), cut, fails(503), fails(400), empty)
    spare = await fake(HEALTHY, HEALTHY, fails(503), empty)
    journal = tmp_path / "calls.jsonl"
    shim = await proxy(
        upstreams={"main": upstream.url, "spare": {"url": spare.url, "model": "other"}},
        upstream="main",
        fallback="spare",
        attempts=2,
        max_calls=12,
        actions={"truncated": "forward"},
        journal=journal,
    )
    for _ in range(10):
        await post(shim, stream=True)
    metric = Scrape(await (await http.get(f"{shim.url}/_shim/metrics")).text())
    found = figures(journal)

    total = found["total"]
    assert all(total[name] for name in ["failed", "recovered", "got_through", "rejected", "warnings"])
    assert total["calls_by_verdict"] == metric("calls_total", "kind")
    assert total["attempts_by_verdict"] == metric("attempts_total", "kind")
    assert total["warnings"] == metric("warnings_total", "signal")
    assert total["rejected"] == sum(metric("rejected_calls_total", "reason").values())
    for row in found["models"]:
        counted = {
            "failed_calls_total": row["failed"],
            "recovered_calls_total": row["recovered"],
            "silent_failures_total": row["silent_attempts"],
            "tokens_total": row["tokens"]["input"] + row["tokens"]["output"],
            "output_chars_count": (row["chars"] or {}).get("count", 0),
            "call_duration_seconds_count": (row["duration"] or {}).get("count", 0),
            "time_to_first_token_seconds_count": (row["first_token"] or {}).get("count", 0),
        }
        for name, count in counted.items():
            assert metric(name, "model", upstream=row["upstream"]).get(row["model"], 0) == count, name
    page = Report()
    for record in shim.records:
        page.add(record)
    title, shown = headline(page.html("calls"))
    assert title.startswith(f"{total['silent']} silent failures")
    assert shown["through"] == str(total["got_through"])
    assert shown["recovered"] == str(total["recovered"])


def test_the_screen(tmp_path):
    calls = [call(conversation="brief"), call(attempt(EMPTY), attempt(duration=2), time=MARCH + 60)]
    assert stats(write(tmp_path / "j", calls)).stdout.splitlines()[:7] == [
        "2 calls, 2026-03-01T00:00:00Z to 2026-03-01T00:01:00Z",
        "",
        "Upstream and model  calls  failed  recovered  silent  got through",
        "openai gpt-4o           2       0          1       1            0",
        "",
        "Failed attempts",
        "openai gpt-4o: 1 empty (of 3)",
    ]


def test_names_stay_text_and_leave_the_numbers_in_80_columns(tmp_path):
    names = ["[bold]x\x1b[2J", "m" * 60]
    calls = [call(attempt(EMPTY, model=name), conversation=name) for name in names]
    screen = stats(write(tmp_path / "j", calls), color=True).stdout

    assert "openai [bold]x\\x1b[2J" in screen
    assert "\x1b[2J" not in screen
    assert max(map(len, stats(tmp_path / "j").stdout.splitlines())) <= 80


def test_percentiles_are_within_one_percent():
    values = sorted(random.Random(1).sample(range(1, 10**6), 1000))
    spread = Spread()
    for value in values:
        spread.add(value)

    for percent in 1, 50, 95, 99:
        assert spread.percentile(percent) == pytest.approx(values[percent * 10 - 1], rel=0.0101)
    assert spread.percentile(100) == values[-1]
    assert (spread.above(0), spread.above(values[-1])) == (1000, 0)


def test_gzip_standard_input_an_empty_file_and_a_torn_line(tmp_path):
    line = write(tmp_path / "j", [call()]).read_bytes()
    (tmp_path / "old.gz").write_bytes(gzip.compress(line * 2))
    (tmp_path / "new").touch()
    result = stats(tmp_path / "old.gz", "-", tmp_path / "new", input=line + line[:50])

    assert result.stdout.startswith("2 calls")
    assert "left out 1 call that an earlier file has too" in result.stderr
    assert "stdin:2: the journal was cut off in this line" in result.stderr


def test_a_number_out_of_range_leaves_its_call_out(tmp_path):
    result = stats(write(tmp_path / "j", [call(), call(time=1e300), call(attempt(duration=-1))]))

    assert result.stdout.startswith("1 call,")
    assert result.stderr.count("a time or a count is out of range") == 2


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "there is no call in"),
        ("hello", "j:1: not JSON"),
        (json.dumps({"request": {"url": "/x"}, "response": {}}), "is not a journal"),
    ],
)
def test_a_file_that_is_no_journal(tmp_path, text, complaint):
    (tmp_path / "j").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        stats(tmp_path / "j")


def test_pairs_past_the_limit_count_as_other(tmp_path, monkeypatch):
    monkeypatch.setattr(traffic, "MAX_PAIRS", 2)
    found = figures(write(tmp_path / "j", [call(attempt(model=name)) for name in "abcde"]))

    assert {row["model"]: row["calls"] for row in found["models"]} == {"a": 1, "b": 1, "other": 3}


def test_the_manual_names_the_keys_of_the_json(tmp_path):
    calls = [call(attempt(EMPTY))] * 100 + [call(time=MARCH + DAY, conversation="c")] * 100
    found = figures(write(tmp_path / "j", calls), "--against", "..2026-03-02", "--deadline", "1s")

    assert keys("reference/stats", "JSON") == {
        "Top level": set(found),
        "Total, and each model": set(found["models"][0]),
        "Percentiles": set(found["total"]["chars"]),
        "Cost": set(found["total"]["cost"]),
        "Conversation": set(found["conversations"][0]),
        "Threshold": set(found["thresholds"][0]),
        "Would fail": set(found["would_fail"]),
        "Against": set(found["against"]),
        "Change": set(found["against"]["changes"][0]),
    }
