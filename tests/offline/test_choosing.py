import pytest

from shim.offline.choosing import next_tool
from tests import builders
from tests.builders import ARGUMENTS


def after(*calls):
    messages = [{"role": "user", "content": "Save a note."}]
    for name, arguments in calls:
        call = {"id": "c", "function": {"name": name, "arguments": arguments}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": "A result."})
    return builders.ask("openai-chat", tools=True, messages=messages)


@pytest.mark.parametrize("call", [("write_file", ARGUMENTS[:30]), ("write_file", "{}"), ("invalid", "{}")])
def test_a_call_that_could_not_run_is_made_again_but_not_for_ever(call):
    assert next_tool(after(call)) == "write_file"
    assert next_tool(after(call, ("write_file", ARGUMENTS))) is None
    assert next_tool(after(*[call] * 12)) is None
