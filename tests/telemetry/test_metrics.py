import asyncio
import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from shim.telemetry.metrics import MAX_PAIRS
from tests.builders import PROSE
from tests.fake import HANG, HEALTHY, Answer, fails, says
from tests.tools import program, until

RULES = Path(__file__).parents[2] / "examples" / "prometheus-alerts.yaml"


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def __call__(self, name, by, **labels):
        """The sums of a metric by one label."""
        sums = {}
        for sample in self.samples:
            if sample.name == f"shim_{name}" and labels.items() <= sample.labels.items():
                sums[sample.labels[by]] = sums.get(sample.labels[by], 0) + sample.value
        return sums


@pytest.fixture
def scrape(http):
    async def get(shim, **headers):
        async with http.get(f"{shim.url}/_shim/metrics", headers=headers) as response:
            assert (response.status, response.content_type) == (200, "text/plain")
            return Scrape(await response.text())

    return get


def promtool(*arguments, input=None):
    done = subprocess.run([program("promtool"), *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_a_morning_of_calls_is_counted(fake, proxy, post, scrape):
    empty = says(text="")
    upstream = await fake(empty, HEALTHY, says(text=PROSE, tokens=None), empty, fails(503), fails(400))
    shim = await proxy(upstream, attempts=2, max_calls=6)
    assert [(await post(shim, stream=True)).status for _ in range(5)] == [200, 200, 503, 400, 429]
    got = await scrape(shim)
    assert got("calls_total", "kind") == {"ok": 2, "error": 3}
    assert got("calls_total", "upstream", model="m") == {f"127.0.0.1:{upstream.port}": 5}
    assert got("attempts_total", "kind") == {"empty": 2, "ok": 2, "error": 2}
    assert got("silent_failures_total", "model") == {"m": 2}
    assert got("recovered_calls_total", "model") == {"m": 1}
    assert got("failed_calls_total", "model") == {"m": 2}
    assert got("rejected_calls_total", "reason") == {"budget": 1, "paused": 0, "enforced": 0}
    assert got("warnings_total", "signal") == {"usage-missing": 1}
    assert got("tokens_total", "estimated", direction="output") == {"false": 120, "true": -(-len(PROSE) // 4)}
    sizes = got("output_chars_bucket", "le")
    assert (sizes["0.0"], sizes["64.0"], sizes["256.0"], sizes["+Inf"]) == (2, 2, 4, 4)
    assert got("output_chars_sum", "model") == {"m": 2 * len(PROSE)}
    assert got("time_to_first_token_seconds_count", "model") == {"m": 2}
    assert got("call_duration_seconds_count", "model") == {"m": 4}


async def test_the_breaker_shows_and_a_fallback_is_counted_apart(fake, proxy, post, scrape):
    upstream = await fake(fails(503), HEALTHY)
    upstreams = {"main": upstream.url, "spare": (await fake()).url}
    shim = await proxy("main", upstreams=upstreams, fallback="spare", breaker={"failures": 1, "cooldown": 0})
    await post(shim)
    got = await scrape(shim)
    assert got("breaker_open", "upstream") == {"main": 1, "spare": 0}
    assert got("attempts_total", "upstream", kind="error") == {"main": 1}
    assert got("calls_total", "upstream") == {"spare": 1}
    await post(shim)
    assert (await scrape(shim))("breaker_open", "upstream") == {"main": 0, "spare": 0}


async def test_a_client_that_leaves_is_not_the_providers_failure(fake, proxy, post, scrape):
    upstream = await fake(Answer([HANG]))
    shim = await proxy(upstream)
    call = asyncio.create_task(post(shim))
    await upstream.called()
    call.cancel()
    await until(lambda: shim.records)
    got = await scrape(shim)
    assert got("calls_total", "kind") == got("attempts_total", "kind") == {"cancelled": 1}
    assert got("failed_calls_total", "model") == {"m": 0}


async def test_refusals_are_counted_by_reason(fake, proxy, post, http, scrape):
    shim = await proxy(await fake(), enforce="orphaned-tool-result")
    await post(shim, messages=[{"role": "tool", "tool_call_id": "call_1", "content": "42"}])
    await http.post(f"{shim.url}/_shim/pause")
    await post(shim)
    got = await scrape(shim)
    assert got("rejected_calls_total", "reason") == {"budget": 0, "paused": 1, "enforced": 1}
    assert got("failed_calls_total", "model") == {"m": 0} and "\nshim_pauses 1.0" in got.text


async def test_labels_are_bounded_and_safe_and_typos_leave_room(fake, proxy, post, scrape):
    upstream = await fake(fails(404))
    shim = await proxy(upstream)
    odd = ['a"} 1\nshim_fake{b="', "\\", "\n", "\ud800<script>", "x" * 5000, "x" * 5001, "", "other"]
    for model in [*odd, *(f"typo-{n}" for n in range(MAX_PAIRS))]:
        await post(shim, model=model)
    upstream.answers = [HEALTHY]
    for n in range(MAX_PAIRS):
        await post(shim, model=f"real-{n}")
    got = await scrape(shim)
    calls = got("calls_total", "model")
    assert len(calls) <= MAX_PAIRS + 1 and sum(calls.values()) == len(shim.records)
    assert calls["real-0"] == 1 and calls["other"] > MAX_PAIRS
    assert all(re.fullmatch(r"[\w-]{1,100}", model, re.ASCII) for model in calls)
    series = [(sample.name, *sample.labels.items()) for sample in got.samples]
    assert len(series) == len(set(series))


async def test_a_scrape_needs_the_token_as_prometheus_sends_it(proxy, http, scrape, monkeypatch):
    monkeypatch.setenv("SHIM_TOKEN", "sesame")
    shim = await proxy()
    assert (await http.get(f"{shim.url}/_shim/metrics")).status == 401
    assert (await scrape(shim, Authorization="Bearer sesame")).samples


async def test_promtool_accepts_the_page_and_the_rules_use_its_names(fake, proxy, post, scrape):
    shim = await proxy(await fake())
    await post(shim, stream=True)
    got = await scrape(shim)
    used = set(re.findall(r"shim_\w+", RULES.read_text())) - {"shim_shared_state_up"}  # in test_shared.py
    assert used and used <= {sample.name for sample in got.samples}
    promtool("check", "metrics", input=got.text)


def test_each_example_rule_fires_when_it_should_and_only_then():
    cases = Path(__file__).with_name("alerts_test.yaml")
    promtool("check", "rules", RULES)
    promtool("test", "rules", cases)
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(
        re.findall(r"Shim\w+", cases.read_text())
    )
