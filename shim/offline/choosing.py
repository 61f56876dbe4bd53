"""Which tool the simulator calls next, so that an agent does some work and then ends."""

import re

from shim.offline.arguments import DESTRUCTIVE, Arguments, users_words, words_of_name
from shim.wire import Ask, PastCall
from shim.wire.jsonish import obj, parse

# Frameworks take their structured result through a tool: final_result, final_answer, or a class's name.
_OUTPUT = re.compile(
    r"final_?(result|answer|output|response)|structured_?output|^(json|submit|finish|attempt_completion)$",
    re.IGNORECASE,
)
_CLOSING = re.compile(r"(?i:finish|done|complet|submit|respon|answer|result|output|terminate)|^[A-Z][a-z]")
_MOST_CALLS = 4
_MOST_TRIES = 12  # with those that could not be run


def called(ask: Ask) -> list[str]:
    """The tools called since the user last spoke. One whose call the provider holds has no name.

    A call that could not be run does not count, so that it is made again, as a real model would.
    """
    calls: list[PastCall] = []
    answered = False
    for message in ask.messages:
        # Agents add reminders to their tool results, which is not the user speaking.
        if message.role == "user" and not answered:
            calls = []
        calls += message.calls
        answered = message.role == "tool" or (answered and message.role != "assistant")
        if answered and not calls:
            calls = [PastCall("", "", None)]
    if len(calls) >= _MOST_TRIES:
        return [call.name for call in calls]
    return [call.name for call in calls if not call.name or _could_run(ask, call)]


def _could_run(ask: Ask, call: PastCall) -> bool:
    tool = ask.tools.get(call.name)
    if tool is None:
        return ask.unlisted_tools or not ask.tools
    if tool.schema is None:
        return True
    arguments = parse(call.arguments or "{}")
    return arguments.state == "whole" and obj(arguments.value).keys() >= set(tool.required)


def offered(ask: Ask) -> list[str]:
    if ask.tool_choice == "none":
        return []
    return [name for name in ask.tools if not ask.allowed_tools or name in ask.allowed_tools]


def next_tool(ask: Ask) -> str | None:
    """Each tool that the prompt names, or else the likeliest one; then the tool that takes the result."""
    tools = offered(ask)
    done = called(ask)
    forced = ask.tool_choice in ("required", "named")
    closing = [name for name in tools if _OUTPUT.search(name)]
    if forced and not closing:
        closing = [name for name in tools if _CLOSING.search(name)][-1:]
    working = [name for name in tools if name not in closing and name not in done]
    prompt = users_words(ask).lower()
    # Some agents report results as user messages, so earlier turns are the only sign of progress.
    roles = {message.role for message in ask.messages}
    looping = bool(closing) and not done and "assistant" in roles and "tool" not in roles
    finished = looping or len(done) >= _MOST_CALLS or bool({"", *closing} & {*done})
    if working and not finished:
        if named := [name for name in working if re.search(rf"\b{re.escape(name.lower())}\b", prompt)]:
            return min(named, key=lambda name: prompt.index(name.lower()))
        if not done:
            return likeliest(working, ask)
    if closing and (forced or closing[0] not in done):
        return closing[0]
    if forced and tools:
        return (working or tools)[-1]
    return None


def takes_the_result(ask: Ask, tool: str) -> bool:
    """Whether a tool's arguments are the answer itself, as when a program forces its only tool."""
    is_forced = ask.tool_choice in ("required", "named")
    return bool(_OUTPUT.search(tool)) or (
        is_forced and (len(offered(ask)) == 1 or bool(_CLOSING.search(tool)))
    )


def likeliest(tools: list[str], ask: Ask) -> str:
    """The one whose name shares most words with the prompt.

    Among equals, one that destroys nothing, and then one for which the prompt names an argument.
    """
    prompt = users_words(ask).lower()

    def fit(name: str) -> tuple[int, bool, bool]:
        shared = sum(word in prompt for word in words_of_name(name) if len(word) > 2)
        return shared, not DESTRUCTIVE.search(name), _has_an_argument(ask, name)

    return max(tools, key=fit)


def _has_an_argument(ask: Ask, tool: str) -> bool:
    required = ask.tools[tool].required if tool in ask.tools else []
    arguments = Arguments(ask, tool)
    return any(any(arguments.named(name, {})) for name in required)
