"""What a request's wording shows of the place in the program that made it."""

import re
from typing import NamedTuple

from shim.chaos.sites import CallSite, site_in
from shim.chaos.words import Words
from shim.text import WORD
from shim.wire import Ask
from shim.wire.jsonish import obj

_READ = 300  # characters at an end of a prompt
_OPENING = 8  # words
_CLOSING = 3
_NAMED = 3
_LONGEST_NAME = 32
# A template's own words tend to end where its first slot begins.
_SLOT = re.compile(r"""[:\n"“`{\[]|(?<!\w)'|[.!?](?:\s|$)""")
_FILLERS = frozenset(
    """a an the this that these those following you your are is be please
    about and for in into of on s to with""".split()
)


class Wording(NamedTuple):
    """Numbers, dates and ids are left out of each part, since they tell items apart and not places."""

    fixed_name: str = ""  # of a call that is known by its kind, whatever it says
    instructions: Words = ()
    contract: Words = ()  # its tools and the fields of its schema
    opening: Words = ()
    closing: Words = ()
    site: CallSite = CallSite()  # where the program has said so itself

    @property
    def follows_a_tool(self) -> bool:
        return self.fixed_name.startswith("after-")

    @classmethod
    def of(cls, ask: Ask | None, site: str = "") -> "Wording":
        """`site` is the request's x-shim-site."""
        return _in_words(ask)._replace(site=site_in(site))


def _in_words(ask: Ask | None) -> Wording:
    if not (ask and ask.last):
        return Wording("call")
    if not ask.traffic.is_in_words:
        return Wording(ask.traffic.name)
    instructions = _opening(ask.instructions[:_READ].replace("\n", " "))
    contract = (*sorted(ask.tools), *sorted(obj(obj(ask.schema).get("properties"))))
    if tool := _answered_tool(ask):
        return Wording(f"after-{slug(tuple(WORD.findall(tool.lower())))}", instructions)
    text = ask.last.text
    closing = _own_words(text[-_READ:])[-_CLOSING:]
    return Wording("", instructions, contract, _opening(text[:_READ]), closing)


def slug(words: Words) -> str:
    return re.sub(r"[\W_]+", "-", "-".join(words[:_NAMED]))[:_LONGEST_NAME].strip("-") or "call"


def _answered_tool(ask: Ask) -> str:
    """Agents add reminders after their tools' results, so the result need not be the last message."""
    has_result = False
    for message in reversed(ask.messages):
        has_result |= message.role == "tool"
        if message.role == "assistant":
            if has_result and message.calls:
                return message.calls[0].name or "tool"
            break
    return "tool" if has_result else ""


def _opening(text: str) -> Words:
    """Up to the first slot. A heading of one word, on a line of its own, is not the end."""
    for slot in _SLOT.finditer(text):
        words = _own_words(text[: slot.start()])
        if len(words) > (slot[0] == "\n"):
            return words[:_OPENING]
    return _own_words(text)[:_OPENING]


def _own_words(text: str) -> Words:
    words = WORD.findall(text.lower())
    return tuple(word for word in words if word not in _FILLERS and not any(map(str.isdigit, word)))
