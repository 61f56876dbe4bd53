"""Tool calls that came as text, because the server did not parse what the model wrote.

A chat template's own token beside a tool's name is a leak wherever it stands unquoted. Plain JSON,
Python or XML may be an answer, so it has to end the reply, and the request must not have asked for it.
"""

import re

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading, follows_a_result, given, task, unfenced, unquoted
from shim.wire import Ask
from shim.wire.jsonish import obj, parse

_MARKUP = re.compile(
    # Hermes, Qwen, DeepSeek, Kimi and others. Models drift, so a tag may have a prefix, bars or spaces.
    r"<[^<>/\w]{0,4}(?:\w{1,12}[:_|｜]+ ?)?"
    r"(?i:(?:tool|function)[_▁-]?(?:calls?|use|code)(?:[ |｜]*>|[_▁]| name=)"
    r"|(?:invoke|function|tool) +name ?=|function ?=)"
    r"|\[TOOL_(?:CALLS?|REQUEST)\]"  # Mistral, LM Studio
    r"|<\|(?:python_tag|python_start|action_start|START_ACTION|tools_prefix)\|>"  # Llama, Cohere and more
    r"|<TOOLCALL>|\bfunctools(?=\[\s*\{)"  # Nemotron; Phi-4-mini and FireFunction
    r"|\bto=functions\."  # gpt-oss
    r"|<call:|(?<![\w.])call:(?=default_api[:.]|[\w.:-]{1,80}\{)|<ctrl\d\d>call"  # Gemini and Gemma
)
_MARKUP_SIGNS = ("<", "[", "to=", "call:")  # each kind has one, and the search for them is far quicker
_NAME_WITHIN = 120  # characters after the markup
_WORD = re.compile(r"[\w-]+(?:\.[\w-]+)*")

_NAME = r"""["'](?:name|tool|tool_name|function|function_name|recipient_name)["']\s*:\s*["']([\w.:-]+)["']"""
_ARGUMENTS = r"""["'](?:arguments|parameters|params|args|input|tool_input)\b"""
_LABELS = r"""(?:["'](?:type|id|tool_call_id)["']\s*:\s*["'][\w-]*["']\s*,\s*){0,2}"""
_WRAPPER = r"""["'](?:function|function_?[cC]all|tool_calls?|tool_uses)["']\s*:\s*\[?\s*"""
_OPENING = rf"(?:\{{\s*{_LABELS}{_WRAPPER}){{0,2}}\{{\s*{_LABELS}"
# The arguments need not parse: that is often why the server gave up on the call.
_JSON_CALL = re.compile(rf"(?:\[\s*)?{_OPENING}{_NAME}\s*,\s*{_ARGUMENTS}")
_JSON_CALL_NAME_LAST = re.compile(rf"(?:\[\s*)?\{{\s*{_ARGUMENTS}.*{_NAME}\s*\}}[\s\]]*\Z", re.DOTALL)
_NAMED_CALL = re.compile(
    r"""(?:print\()?default_api\.([\w.-]+)\(  # Gemini
    | \[\s*([\w.-]+)\(  # Llama 3.2 and 4, LFM2, OLMo
    | (?:print\()?([\w.-]+)\(\s*(?:\w+\s*=|[{)"'])
    | (?:>>>)?([\w.-]+)(?::\d+|\[ARGS\])?\s*\{\s*["}]  # GLM; Mistral and Kimi without their tokens
    | \[(?i:tool[ _]call|calling\ tool|calling\ function):?\ ([\w.-]+)  # as clients write past calls
    """,
    re.VERBOSE,
)
_STRING = re.compile(r"""(["'])(?:\\.|(?!\1).)*+(?:\1|\Z)""", re.DOTALL)
_WORDS_AFTER = re.compile(r"[)}\]][\s.,:-]++[^\W\d]++ ++[^\W\d]")
# Qwen's coders wrap a call in whatever tag comes to mind.
_WRAPPING = re.compile(r"\A<\w+>\s*(?=[\[{])")
_TAG = re.compile(r"""<([\w.:-]+)(?:\s+|>\s*<|>?\s*\{\s*"?)(\w+)""")
_FENCED_END = re.compile(r"```(?:json|xml|tool_\w+|function\w*|python(?=\s+(?:print\()?default_api))?\s")
_LINE_OR_OBJECT = re.compile(r"\n[ \t]*(?=\S)|(?<=[.:!]) +(?=\[?\{)")
_LONGEST_LEAD = 600  # characters of words before a call

_ANNOUNCES = re.compile(
    r"\b(?:I(?:['\u2019]ll| will| need to|['\u2019]m going to| am going to)"
    r"|let me|let['\u2019]s|function call)\b",
    re.IGNORECASE,
)
_ILLUSTRATES = re.compile(r"\b(?:example|e\.g|would|could|you can|like this|such as|called|used)\b", re.I)
_WANTS_NOTATION = re.compile(
    r"(?<![.\w/])(?:json|xml|examples?|syntax|payload|snippet|schema|verbatim|dry[- ]run|as text)\b"
    r"|\b(?:how|what)\b[^.?\n]{0,40}\b(?:call(?:ed)?|invoke)\b"
    r"|\b(?:write|show|print|output|repeat)\b[^.?\n]{0,40}\b(?:calls?|code|expression|exactly)\b"
    r"|\b(?:without|not|don't|never)\b[^.?\n]{0,12}\b(?:call|run|execut|invok)",
    re.IGNORECASE,
)


def leaked_call(reading: Reading) -> Finding | None:
    """A tool call comes as text in the reply, so the client will not run it."""
    ask = reading.ask
    if not ask.tools or ask.tool_choice == "none" or reading.owes_json:
        return None
    if not reading.answer:
        return _marked_up(ask, reading.reply.reasoning, "reasoning")
    return (
        _marked_up(ask, unquoted(reading.answer), "text")
        or _opens_with_markup(ask, reading.answer)
        or _written_out(ask, reading.answer)
    )


def _marked_up(ask: Ask, text: str, place: str) -> Finding | None:
    if not any(sign in text for sign in _MARKUP_SIGNS):
        return None
    for markup in _MARKUP.finditer(text):
        for word in _WORD.findall(text, markup.end(), markup.end() + _NAME_WITHIN):
            if tool := _offered(ask, word):
                wording = "a call to {tool} came as {place}: {markup}"
                return Finding(wording, tool=tool, place=place, markup=markup[0])
    return None


def _opens_with_markup(ask: Ask, answer: str) -> Finding | None:
    """Small models forget the tool's name, make one up, or give it after long arguments."""
    markup = _MARKUP.match(answer)
    if not markup or re.match(r" [a-z]+ ", answer[markup.end() :]):
        return None  # a sentence about the token
    if any(markup[0] in text for text in given(ask)):
        return None
    return Finding("a call came as {place}: {markup}", place="text", markup=markup[0])


def _written_out(ask: Ask, answer: str) -> Finding | None:
    if not answer.endswith(("}", "]", ")", ">", "```", '"', ";")) and not _JSON_CALL.match(answer):
        return None
    for start in _starts(answer):
        written = answer[start:]
        fenced = bool(_FENCED_END.match(written))
        if fenced:
            written = unfenced(written)
        as_json = _json_call(ask, _WRAPPING.sub("", written))
        tool = as_json or _keyed_call(ask, written) or _named_call(ask, written) or _tag_call(ask, written)
        if not tool or not _leads_to_a_call(ask, answer[:start], bare_json=bool(as_json) and not fenced):
            continue
        if _WANTS_NOTATION.search(task(ask)) or _is_taught(ask, tool, written):
            return None
        return Finding("a call to {tool} came as {place}", tool=tool, place="text")
    return None


def _starts(answer: str) -> list[int]:
    """Where a call could begin: outside fences, after a few words at most."""
    starts = [0]
    for gap in _LINE_OR_OBJECT.finditer(answer, 0, _LONGEST_LEAD):
        if "```" in answer[: gap.start()]:
            break
        starts.append(gap.end())
    return starts


def _leads_to_a_call(ask: Ask, lead: str, bare_json: bool) -> bool:
    """Words before a call may present it as an example, or report one that was made."""
    if not lead:
        return True
    if _ILLUSTRATES.search(lead) or lead.lstrip().startswith(("{", "[", "<")):
        return False
    return bool(_ANNOUNCES.search(lead)) or (bare_json and not follows_a_result(ask))


def _is_taught(ask: Ask, tool: str, written: str) -> bool:
    """Some apps describe a notation in their prompt, and parse it themselves."""
    if _JSON_CALL.search(written):
        return bool(_JSON_CALL.search(ask.instructions) or _JSON_CALL.search(task(ask)))
    opening = written[: written.find(tool) + len(tool) + 1]
    return opening in ask.instructions or opening in task(ask)


def _json_call(ask: Ask, written: str) -> str | None:
    found = _JSON_CALL.match(written) or _JSON_CALL_NAME_LAST.match(written)
    if not found:
        return None
    value = parse(written).value
    if type(value) is list:
        value = value[0]
    call = obj(value)
    arguments = obj(call.get("arguments") or call.get("parameters"))
    if call.keys() & {"description", "result", "output"} or "properties" in arguments:
        return None  # a tool's definition, or the report of a call
    if tool := _offered(ask, found[1]):
        return tool
    if arguments and any(arguments.keys() <= _parameters(ask, name) for name in ask.tools):
        return found[1][:80]  # an offered tool's arguments, under a name that the model made up
    return None


def _keyed_call(ask: Ask, written: str) -> str | None:
    """An object whose only key is a tool, and holds that tool's parameters."""
    value = obj(parse(written).value) if written.startswith("{") else {}
    if len(value) != 1:
        return None
    [(name, arguments)] = value.items()
    tool = _offered(ask, name)
    if tool and obj(arguments) and arguments.keys() <= _parameters(ask, tool):
        return tool
    return None


def _named_call(ask: Ask, written: str) -> str | None:
    found = _NAMED_CALL.match(written)
    if not found or not written.endswith((")", "]", "}")):
        return None
    if _WORDS_AFTER.search(_STRING.sub('""', written)):
        return None  # prose that happens to end in a bracket
    return _offered(ask, found[found.lastindex or 0])


def _tag_call(ask: Ask, written: str) -> str | None:
    """An element that is named after a tool, and starts with one of its parameters."""
    found = _TAG.match(written)
    if not found or not written.endswith(">"):
        return None
    tool = _offered(ask, found[1])
    if tool and found[2] in _parameters(ask, tool):
        return tool
    return None


def _offered(ask: Ask, name: str) -> str | None:
    """Templates put tools in a namespace, such as `functions.` or `default_api:`."""
    for candidate in (name, *re.split(r"[.:]", name)):
        if candidate in ask.tools:
            return candidate
    return None


def _parameters(ask: Ask, tool: str) -> set[str]:
    return set(obj(obj(ask.tools[tool].schema).get("properties")))
