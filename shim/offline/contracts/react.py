"""Turns of Thought, Action and Observation in plain text: one action, and then the final answer."""

import json
import re

from shim.offline.choosing import likeliest
from shim.offline.contracts import json_value
from shim.offline.contracts.prompt import PromptText
from shim.offline.contracts.writer import Answer, Writer
from shim.wire import Json

# A scratchpad can be pasted into the prompt's own text. These words tell it from the prompt's examples.
_ACTING = "My first step is to use"
_LINE = r"(?m)^[ \t]*{}:"
_FINAL = re.compile(r"(?m)^[ \t]*Thought:.*\n[ \t]*(?!Action|Observation|Thought)([A-Z][\w ]{0,20}):")
_NAMES = re.compile(
    r"""(?im)^[ \t]*Action:.*?\b(?:one (?:name )?of|name from) \[?([^\])\n]+)"""
    r"""|"action" (?:values|field are): (?:"Final Answer" or )?(.+)"""
)
_LISTED = re.compile(r"(?m)^\W*(?:Tool Name: )?([a-z_]\w*)(?:$|[:(\[])")
_DESCRIPTION = 3000  # characters after a tool's name


def read(prompt: PromptText) -> Answer | None:
    text = prompt.text
    shows_turns = all(re.search(_LINE.format(label), text) for label in ("Thought", "Action"))
    if not shows_turns or not prompt.order(r"\b(?:format|loop|structure|pattern)\b"):
        return None
    tools = _tools(text)
    if not tools or _has_acted(prompt):
        return lambda writer: _final(prompt, writer)
    tool = likeliest(tools, prompt.ask)
    return lambda writer: _action(text, tool, writer.calling(prompt.ask, tool))


def _has_acted(prompt: PromptText) -> bool:
    turns = prompt.ask.messages
    observed = turns[-1].text.startswith("Observation")
    return observed or any(_ACTING in turn.text for turn in turns[-3:])


def _tools(text: str) -> list[str]:
    if found := _NAMES.search(text):
        names = [name.strip(" '\"`.") for name in (found[1] or found[2]).split(",")]
        return [name for name in names if name]
    return _LISTED.findall(text)


def _action(text: str, tool: str, writer: Writer) -> str:
    thought = f"Thought: {_ACTING} {tool}."
    schema = _arguments(text, tool)
    if '"action_input"' in text:
        return f"{thought}\n{_blob(tool, json.loads(writer.json(schema, tool)))}"
    if "Action Input:" in text:
        return f"{thought}\nAction: {tool}\nAction Input: {writer.plain(schema, tool)}"
    return f"{thought}\nAction: {tool}[{writer.plain(schema, tool)}]"


def _arguments(text: str, tool: str) -> Json:
    """The schema beside the tool's name. Without one, a tool takes a string, unless JSON is ordered."""
    if found := re.search(rf"(?m)^\W*(?:Tool Name: )?{re.escape(tool)}\b", text):
        about = text[found.end() : found.end() + _DESCRIPTION].split("Tool Name:")[0]
        if shown := re.search(r"(?is)\barg(?:ument)?s: (\{.*)", about):
            value = next(json_value.objects(shown[1]), {})
            if "properties" not in value:  # only the properties are shown
                value = {"properties": value, "required": [*value]}
            return {"type": "object", **value}
    if re.search(r"Action Input:.*JSON", text):
        return {"type": "object", "properties": {"input": {}}, "required": ["input"]}
    return {"type": "string"}


def _final(prompt: PromptText, writer: Writer) -> str:
    task = "".join(prompt.said("user")[:1])
    answer = writer.share(2).prose()
    if "Action:" not in task and (inner := json_value.read(PromptText(prompt.ask, task))):
        answer = inner(writer)
    thought = "Thought: I can answer."
    if re.search(r'"action": "Final Answer"', prompt.text):
        return f"{thought}\n{_blob('Final Answer', answer)}"
    if "Finish[" in prompt.text:
        return f"{thought}\nAction: Finish[{writer.sentence()}]"
    labels = _FINAL.findall(prompt.text) or re.findall(_LINE.format("(Answer)"), prompt.text)
    return f"{thought}\n{next(iter(labels), 'Final Answer')}: {answer}"


def _blob(action: str, value: object) -> str:
    return f"Action:\n```\n{json.dumps({'action': action, 'action_input': value})}\n```"
