"""A nightly job in three stages, on the OpenAI SDK. It knows nothing of shim, and has two common bugs."""

import json
from pathlib import Path

import openai

client = openai.OpenAI(api_key="unused")  # the simulator needs no key
CHANGES = ["Cache the price list", "Fix rounding in refunds", "Drop the old export"]


def run_checks():
    return {"passed": 212, "failed": 0}


def list_changes():
    return CHANGES


def agent(task, *functions):
    """Runs the model's tool calls until it answers in text. The first bug: nothing bounds that."""
    by_name = {function.__name__: function for function in functions}
    empty = {"type": "object", "properties": {}}
    tools = [{"type": "function", "function": {"name": name, "parameters": empty}} for name in by_name]
    messages = [{"role": "user", "content": task}]
    while True:
        completion = client.chat.completions.create(
            model="gpt-4o-mini", messages=messages, tools=tools or openai.NOT_GIVEN
        )
        reply = completion.choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            function = by_name.get(call.function.name, lambda: "no such tool")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(function())})


def stage(name, task, *functions):
    try:
        return f"## {name}\n\n{agent(task, *functions)}\n"
    except openai.APIError as error:  # "one bad stage should not cost us the report"
        print(f"skipped {name}: {type(error).__name__}")
        return ""


sections = [
    # The second bug: the model's word is taken for it.
    stage("Checks", "Call run_checks, and say whether the build is fit to ship.", run_checks),
    stage("Release notes", "Call list_changes, and write the release notes.", list_changes),
    stage("Tomorrow", "Remind the team of tomorrow's code freeze."),
]
Path("out").mkdir(exist_ok=True)
Path("out/report.md").write_text("\n".join(sections))
print("nightly: done")
