"""Calls that came as text, in the notations of local models' templates, beside answers that resemble them."""

import pytest

from tests.judge.test_reported import EVERY, verdict

CALL = '{"name": "write_file", "arguments": {"path": "a"}}'


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"{CALL}\n{CALL}",
        f"{CALL}; {CALL}",
        f"```json\n{CALL}\n```",
        f"I will save it.\n\n```json\n{CALL}\n```",
        f"Here is the JSON for a function call: {CALL}",
        f"{CALL}\n</tool_call>",
        f"<tools>\n{CALL}\n</tools>",
        f"```xml\n<tool_call>\n{CALL}\n</tool_call>\n```",
        '{"name":"write_file","parameters"{"path":"a"}}',
        '{"name":"write_file","parameters{"path":"a"}}',
        "{'name': 'write_file', 'parameters': {'path': 'a'}}",
        '{"type": "function", "name": "write_file", "parameters": {"path": "a"}}',
        f'{{"type": "function", "function": {CALL}}}',
        f'{{"tool_calls": [{{"id": "c1", "type": "function", "function": {CALL}}}]}}',
        '{"arguments": {"path": "a"}, "name": "write_file"}',
        '[{"tool_call_id": "0", "tool_name": "write_file", "parameters": {}}]',
        '{"name": "save", "parameters": {"path": "a"}}',
        f"functools[{CALL}]",
        f"<TOOLCALL>[{CALL}]</TOOLCALL>",
        '<|START_ACTION|>[{"tool_name": "write_file"}]',
        '<|tools_prefix|>[{"write_file": {"path": "a"}}]<|tools_suffix|>',
        '<|python_tag|>{"path": "a"}',
        '<|tool_call_start|>[write_file(path="a")]<|tool_call_end|>',
        "<start_function_call>call:write_file{path:<escape>a<escape>}",
        '[write_file(path="a"), write_file(path="b")]',
        'write_file(path="a")',
        'write_file("a", "b")',
        "write_file('a')",
        'write_file({"path": "a"})',
        "write_file()",
        '{"write_file": {"path": "a", "text": "b"}}',
        '{"functions.write_file": {"path": "a"}}',
        'write_file[ARGS]{"path": "a"}',
        'write_file\n{"path": "a"}',
        'functions.write_file:0{"path": "a"}',
        '[Tool call: write_file({"path": "a"})]',
        '```tool_code\nprint(default_api.write_file(path="a"))\n```',
        '<tool_code>print(write_file(path="a"))</tool_code>',
        "Saving. <call:default_api:write_file{path: a} />",
        "call:default_api:write_file{path: a}",
        "Saving now. [TOOL_CALLS]write_file and that is all",
        "Saving now. commentary to=functions.write_file json and that is all",
        "Saving now. call:default_api:write_file and that is all",
        '<write_file path="a"/>',
        "Let me save it.\n<write_file>\n<path>a</path>\n</write_file>",
    ],
)
def test_a_leak(text):
    for format, stream in EVERY:
        found = verdict(format, stream, {"tools": True}, {"text": text})
        assert (found.kind, found.has("leaked-call")) == ("malformed", True), (format, stream)
        assert verdict(format, stream, {}, {"text": text}).kind == "ok"


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Show an example call.", f"```json\n{CALL}\n```"),
        ("How do I call it?", 'write_file(path="a")'),
        ('Answer as {"name": "tool", "arguments": {}}.', CALL),
        ("Use <write_file> tags.", "<write_file><path>a</path></write_file>"),
        ("Which token starts one? <|python_tag|>?", "<|python_tag|>"),
        ("Go on.", f"You can send this:\n{CALL}"),
        ("Go on.", f"The request:\n```json\n{CALL}\n```"),
        ("Go on.", f"```json\n{CALL}\n```\nThat is its shape."),
        ("Go on.", '```python\nwrite_file(path="a")\n```'),
        ("Go on.", "write_file() saves a file (if it may)"),
        ("Go on.", "My tools:\nwrite_file(path: str, text: str)"),
        ("Go on.", '{"name": "write_file", "parameters": {"type": "object", "properties": {}}}'),
        ("Go on.", '{"name": "Resnet", "parameters": {"layers": 50}}'),
        ("Go on.", '{"name": "write_file", "args": {"path": "a"}, "result": "saved"}'),
        ("Go on.", '{"write_file": {"calls": 3}}'),
        ("Go on.", '{"write_file": {}}'),
        ("Go on.", '{"write_file": "saves a file"}'),
        ("Go on.", '{"write_file": {"path": "a"}, "done": true}'),
        ("Go on.", '{"save": {"path": "a"}}'),
        ("Go on.", 'print("a")'),
        ("Go on.", "write_file(path, text)"),
        ("Go on.", "<tool_call> is the tag that Qwen uses."),
        ("Go on.", "<write_file>It is saved.</write_file>"),
        pytest.param("Go on.", 'save(a="' + '\\"' * 100_000 + ")", id="a long open string"),
        ("Go on.", "My last call: write_file, which worked."),
    ],
)
def test_an_answer(prompt, text):
    assert verdict("ollama", False, {"tools": True, "prompt": prompt}, {"text": text}).kind == "ok"
