"""The answers that a request shows by example, in earlier turns or in its own text."""

import re
from itertools import pairwise
from typing import NamedTuple

from shim.offline.contracts.prompt import PromptText

_MOST = 20
_LONGEST = 4_000  # characters
_LABEL = re.compile(
    r"(?im)^[ \t#*-]*((?:example|expected|sample) (?:\w+ )?(?:output|answer|response|reply)|output|answer|a)"
    r"\**:\**[ \t]*\n?"
)
_END = re.compile(r"\n[ \t]*\n|\n[#=-]{4,}|\n\W{0,4}(?i:input|text|question|q|example)\b[^\n:]{0,12}:")
_CUE = re.compile(r"\n([A-Z][\w ]{0,30}:)\Z")
_MEMBER = re.compile(r'"(\w+)": ?"([^"\n]{2,})"')
_NEW_TASK = re.compile(
    r"(?i)^\W*(?:now|next|then|thanks?|ok|great|please|can you|could you|why|explain|write|tell"
    r"|summari[sz]e)\b"
)


class Example(NamedTuple):
    question: str
    answer: str


def shown_answers(prompt: PromptText) -> list[str]:
    return [example.answer for example in _examples(prompt)]


def quoting_fields(prompt: PromptText) -> set[str]:
    """The JSON fields whose values, in every example, are words of that example's question."""
    quoting = set()
    others = set()
    for question, answer in _examples(prompt):
        for name, value in _MEMBER.findall(answer):
            if value in question:
                quoting.add(name)
            else:
                others.add(name)
    return quoting - others


def _examples(prompt: PromptText) -> list[Example]:
    examples = _in_turns(prompt) or _in_text(prompt.text.strip())
    return [example for example in examples[-_MOST:] if 0 < len(example.answer) <= _LONGEST]


def _in_turns(prompt: PromptText) -> list[Example]:
    """In a chat, the last reply says nothing of the next one. It does if the user asks in the same way."""
    messages = prompt.ask.messages
    pairs = [pair for pair in pairwise(messages) if (pair[0].role, pair[1].role) == ("user", "assistant")]
    if not pairs or any(message.calls for message in messages) or messages[-1].role != "user":
        return []
    asked = messages[-1].text
    begins_alike = asked[:12] == pairs[-1][0].text[:12]
    has_standing_task = len(pairs) > 1 or bool(prompt.said("system"))
    if begins_alike or (has_standing_task and not _NEW_TASK.search(asked)):
        return [Example(question.text, answer.text.strip()) for question, answer in pairs]
    return []


def _in_text(text: str) -> list[Example]:
    """After a label such as "Output:", or after the one with which the prompt ends."""
    label = _LABEL
    if cue := _CUE.search(text[-40:]):
        label = re.compile(rf"(?m)^{re.escape(cue[1])}[ \t]*\n?")
    elif "example" not in text.lower():
        return []
    examples = []
    for found in [*label.finditer(text)][-_MOST:]:
        before = text[max(0, found.start() - _LONGEST) : found.start()]
        rest = text[found.end() : found.end() + _LONGEST].lstrip("\n")
        if rest.startswith("```"):
            answer = "```".join(rest.split("```")[:2]) + "```"
        else:
            answer = _before_the_next_question(_END.split(rest, maxsplit=1)[0], found[0].strip())
        examples.append(Example(before.rstrip().rpartition("\n\n")[2], answer))
    return examples


def _before_the_next_question(answer: str, label: str) -> str:
    """Examples with no blank line between them are a line each."""
    if f"\n{label}" in answer:
        return answer.partition("\n")[0].strip()
    return answer.strip()
