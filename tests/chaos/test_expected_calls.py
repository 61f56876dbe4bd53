"""--expect-call as a condition of intact work."""

import pytest

AGENT = """
tools = [{"type": "function", "function": {"name": name}} for name in ("look", "run_tests")]
messages = [{"role": "user", "content": sys.argv[1]}]
while True:
    body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    messages.append(json.load(urllib.request.urlopen(url, body))["choices"][0]["message"])
    if not (calls := messages[-1].get("tool_calls")):
        break
    messages += [{"role": "tool", "tool_call_id": call["id"], "content": "fine"} for call in calls]
"""


async def test_a_claimed_check_is_a_silent_failure_whatever_verify_says(chaos, pipeline, scenario):
    claim = scenario("claim", {"fault": "claimed_call"})
    quirk = scenario("quirk", {"fault": "drop_usage"})
    flags = ["--expect-call", "run_*", "--verify", "true", "--no-intercept"]
    ran = await chaos(claim, quirk, *flags, *pipeline(AGENT), "Use run_tests.")
    assert (ran.status, ran.outcomes) == (1, ["silent-failure", "survived"])
    failed = ran.runs[0]
    assert failed["evidence"][:2] == [
        "exit 0, but run_* was never called, though it was offered",
        "no tool was called",
    ]
    assert failed["basis"] == "calls" and "--expect-call 'run_*'" in failed["reproduce"]


@pytest.mark.slow
async def test_a_healthy_run_that_misses_it_gives_a_script_that_meets_it(chaos, pipeline, scenario, tmp_path):
    quirk = scenario("quirk", {"fault": "drop_usage"})
    arguments = ["--expect-call", "run_*", "--no-intercept", *pipeline(AGENT), "Have a look."]
    ran = await chaos(quirk, *arguments)
    said = " ".join(ran.err.split())
    assert ran.status == 2 and "run_* was never called, though it was offered; tools called: look (1)" in said
    (tmp_path / "replies.yaml").write_text(said.partition("with this in the file: ")[2])
    assert (await chaos(quirk, "--replies", "replies.yaml", *arguments)).outcomes == ["survived"]
