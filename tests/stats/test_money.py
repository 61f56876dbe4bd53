import json
import re
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from shim.errors import UsageError
from shim.records.record import Tokens
from shim.stats import money
from shim.wire.jsonish import loads
from tests import builders
from tests.fake import Answer
from tests.journals import EMPTY, MARCH, OPENAI, attempt, call, figures, stats, write
from tests.telemetry.test_metrics import Scrape

LOCAL = "http://127.0.0.1:11434/v1/chat/completions"
CHAT = {"prompt_tokens": 1000, "completion_tokens": 50}
USAGES = [
    (
        "openai-chat",
        CHAT
        | {
            "prompt_tokens_details": {"cached_tokens": 900},
            "completion_tokens_details": {"reasoning_tokens": 9},
        },
        Tokens(1000, 50, cache_read=900, reasoning=9),
    ),
    ("openai-chat", CHAT | {"prompt_cache_hit_tokens": 900}, Tokens(1000, 50, cache_read=900)),
    ("openai-chat", CHAT | {"prompt_tokens_details": "none", "cached_tokens": None}, Tokens(1000, 50)),
    (
        "openai-responses",
        {
            "input_tokens": 1000,
            "output_tokens": 50,
            "input_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 60},
            "output_tokens_details": {"reasoning_tokens": 9},
        },
        Tokens(1000, 50, cache_read=900, cache_write=60, reasoning=9),
    ),
    (
        "anthropic",
        {
            "input_tokens": 40,
            "output_tokens": 50,
            "cache_read_input_tokens": 900,
            "cache_creation_input_tokens": 60,
            "cache_creation": {"ephemeral_1h_input_tokens": 20},
            "output_tokens_details": {"thinking_tokens": 9},
        },
        Tokens(1000, 50, cache_read=900, cache_write=60, cache_write_1h=20, reasoning=9),
    ),
    (
        "anthropic",
        {
            "input_tokens": 40,
            "output_tokens": 50,
            "iterations": [
                {
                    "type": "compaction",
                    "input_tokens": 60,
                    "output_tokens": 5,
                    "cache_read_input_tokens": 900,
                },
                {"type": "message", "input_tokens": 40, "output_tokens": 50},
            ],
        },
        Tokens(1000, 55, cache_read=900),
    ),
    (
        "gemini",
        {
            "promptTokenCount": 1000,
            "cachedContentTokenCount": 900,
            "candidatesTokenCount": 41,
            "thoughtsTokenCount": 9,
        },
        Tokens(1000, 50, cache_read=900, reasoning=9),
    ),
    (
        "bedrock-converse",
        {
            "inputTokens": 40,
            "outputTokens": 50,
            "cacheReadInputTokens": 900,
            "cacheWriteInputTokens": 60,
            "cacheDetails": [{"ttl": "1h", "inputTokens": 20}, {"ttl": "5m", "inputTokens": 40}],
        },
        Tokens(1000, 50, cache_read=900, cache_write=60, cache_write_1h=20),
    ),
]


@pytest.mark.parametrize(("format", "usage", "tokens"), USAGES)
async def test_cached_and_reasoning_tokens_are_recorded_apart(fake, proxy, post, http, format, usage, tokens):
    def answer(ask):
        body = loads(builders.body(ask, text=builders.PROSE))
        return json.dumps(body | {"usageMetadata" if format == "gemini" else "usage": usage}).encode()

    shim = await proxy(await fake(Answer(answer)))
    await post(shim, format)
    metric = Scrape(await (await http.get(f"{shim.url}/_shim/metrics")).text())

    assert shim.records[0].attempts[0].tokens == tokens
    assert metric("cache_tokens_total", "use") == {"read": tokens.cache_read, "write": tokens.cache_write}
    assert sum(metric("reasoning_tokens_total", "model").values()) == tokens.reasoning


@pytest.mark.parametrize("input", [110_000, 300_000])
@pytest.mark.parametrize(
    ("url", "model"),
    [
        (OPENAI, "gpt-4o-2024-08-06"),
        ("https://api.anthropic.com/v1/messages", "claude-sonnet-4-5"),
        ("https://generativelanguage.googleapis.com/v1beta/models/m:generateContent", "gemini-2.5-pro"),
        ("https://api.deepseek.com/chat/completions", "deepseek-chat"),
    ],
)
def test_a_cost_is_what_the_price_list_itself_works_out(tmp_path, url, model, input):
    tokens = Tokens(input, 700, cache_read=100_000, cache_write=500)
    usage = Usage(input_tokens=input, output_tokens=700, cache_read_tokens=100_000, cache_write_tokens=500)
    when = datetime.fromtimestamp(MARCH, UTC)
    listed = calc_price(usage, model, provider_api_url=url, genai_request_timestamp=when).total_price
    found = figures(write(tmp_path / "j", [call(attempt(model=model, tokens=tokens), url=url)]))

    assert found["total"]["cost"]["usd"] == pytest.approx(float(listed))


def test_an_unknown_price_is_never_zero(tmp_path):
    local = call(attempt(upstream="local"), url=LOCAL)  # a name that the list has, on a host that it has not
    journal = write(tmp_path / "j", [local, call(attempt(model="no-such-model"))])
    assert figures(journal)["total"]["cost"] == {"usd": None, "priced": 0, "unpriced": 2}
    assert re.search(r"^all +unknown ", stats(journal).stdout, re.MULTILINE)

    screen = stats(write(journal, [local, call()])).stdout
    assert "$0.0035 + unknown" in screen
    assert "No price is known for 1 attempt. Give one with --prices FILE." in screen


def test_a_fallback_is_priced_by_its_own_provider(tmp_path):
    names = ["openai", "api.openai.com", "spare"]
    calls = [call(attempt(upstream=name, fallback=True), url=LOCAL) for name in names]
    found = figures(write(tmp_path / "j", calls))

    costs = {row["upstream"]: row["cost"]["usd"] for row in found["models"]}
    assert costs == {"openai": 0.0035, "api.openai.com": 0.0035, "spare": None}


def test_own_prices_in_all_on_failures_and_by_conversation(tmp_path, monkeypatch):
    monkeypatch.setattr(money, "_HELD", 2)
    prices = tmp_path / "prices.yaml"
    prices.write_text(
        "prices:\n"
        "  - {upstream: gateway, provider: openai}\n"
        "  - {upstream: local, input: 0, output: 0}\n"
        "  - {model: GPT-*, input: 10, output: 20, cache_read: 1, cache_write_1h: 30}\n"
    )
    tokens = Tokens(
        4_000_000, 1_000_000, cache_read=1_000_000, cache_write=2_000_000, cache_write_1h=1_000_000
    )
    calls = [
        call(attempt(EMPTY, tokens=tokens), attempt(tokens=tokens), conversation="a"),
        call(attempt(upstream="gateway"), url=LOCAL, conversation="b"),
        call(attempt(upstream="local"), url=LOCAL, conversation="c"),
        call(attempt(tokens=tokens), conversation="a"),
    ]
    found = figures(write(tmp_path / "j", calls), "--prices", prices, "--top", 2)

    assert found["total"]["cost"] == {"usd": 213.0035, "priced": 5, "unpriced": 0}
    assert found["total"]["cost_of_failures"]["usd"] == 71
    assert [(row["name"], row["cost"]["usd"]) for row in found["conversations"]] == [
        ("a", 213),
        ("b", 0.0035),
    ]


def test_a_cost_says_what_it_rests_on(tmp_path):
    calls = [call(attempt(tokens=Tokens(9, 9, estimated=True))), call(attempt(answer_chars=None))]
    screen = stats(write(tmp_path / "j", calls)).stdout

    assert "Usage was missing from 1 attempt, and is estimated." in screen
    assert "An older shim wrote 1 attempt, where any cached tokens are priced as fresh." in screen


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("{input: 1}", "give both input and output"),
        ("{input: -1, output: 1}", "input"),
        ("{provider: nobody}", "expected one of anthropic"),
        ("{provider: openai, input: 1}", "not both"),
    ],
)
def test_a_mistake_in_the_prices_has_its_line(tmp_path, entry, complaint):
    (tmp_path / "prices.yaml").write_text(f"prices:\n  - {entry}\n")
    with pytest.raises(UsageError, match=rf"prices.yaml:2:\d+: .*{complaint}"):
        stats(write(tmp_path / "j", [call()]), "--prices", tmp_path / "prices.yaml")
