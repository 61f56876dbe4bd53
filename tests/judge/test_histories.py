"""Verdicts that depend on what the request's history holds."""

import pytest

import shim
from shim.wire import read_ask
from tests import builders
from tests.audit.sessions import planted


@pytest.mark.parametrize(
    ("summary", "is_empty"),
    [
        ("<summary></summary>", True),
        ("<summary/>", True),
        ("<analysis>\n</analysis>\n<summary>\n</summary>", True),
        ("<state_snapshot>\n<overall_goal></overall_goal>\n<plan> </plan>\n</state_snapshot>", True),
        ("Summary of the conversation so far:\n<goal></goal><files/>", True),
        ("The conversation was compacted. Summary:\n<analysis></analysis>\nGo on from there.", True),
        ("<conversation_summary><facts>None</facts></conversation_summary>", True),
        ("<state_snapshot><goal>Fix the pump.</goal><plan></plan></state_snapshot>", False),
        ("Summary of the conversation so far:\n<goal></goal><facts>The pump leaks.</facts>", False),
        (
            "The conversation was compacted. Summary:\n<analysis></analysis>\n<summary>It leaks.</summary>",
            False,
        ),
        ("Write the conversation up in <summary></summary> tags.", False),
        ("<details><summary></summary></details> does not open. Why?", False),
        ("<div></div>", False),
    ],
)
def test_a_summary_of_empty_tags(summary, is_empty):
    request = {"messages": [{"role": "user", "content": text} for text in (summary, "Carry on.")]}
    response = builders.body(read_ask("/chat/completions", request), "Gladly.")
    assert shim.classify("/chat/completions", request, response).has("empty-summary") == is_empty


FORCED = {
    "openai-chat": {"tool_choice": "required"},
    "openai-responses": {"tool_choice": "required"},
    "anthropic": {"tool_choice": {"type": "any"}},
    "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
}


@pytest.mark.parametrize("format", FORCED)
@pytest.mark.parametrize(
    ("call", "text", "kind", "signal"),
    [
        (0, "Done.", "malformed", "missing-call"),
        (1, "Done.", "ok", "forced-call-ignored"),
        (1, "", "malformed", "missing-call"),
    ],
)
def test_text_is_an_answer_to_a_forced_call_only_after_a_result(format, call, text, kind, signal):
    sent = planted(format).lines[call]["request"]
    request = sent["body"] | FORCED[format]
    verdict = shim.classify(sent["url"], request, builders.body(read_ask(sent["url"], request), text))
    assert (verdict.kind, verdict.signals[0].name) == (kind, signal)
