"""Which requests a fault or a scripted reply is for."""

import re
from fnmatch import fnmatchcase

from pydantic import field_validator

from shim.config.values import Model, Sought
from shim.guard.upstream import Request
from shim.text import comparable


class When(Model):
    """All that are given must match. Letter case is ignored, and `*` stands for any text."""

    model: Sought | None = None
    """The model asked for, such as `glm-*`."""
    host: Sought | None = None
    """The provider's host, such as `api.openai.com`."""
    path: Sought | None = None
    """The URL's path, such as `*/chat/completions`."""
    tool: Sought | None = None
    """A tool that the request offers; `*` is any tool."""
    stream: bool | None = None
    """Only streamed requests, or only whole ones."""
    prompt: Sought | None = None
    """Text that occurs in the instructions or in any message."""
    last: Sought | None = None
    """Text that occurs in the last message of the user's or of a tool's."""
    regex: str | None = None
    """A Python regular expression that is found in the instructions or in any message."""

    @field_validator("regex")
    @classmethod
    def _compiles(cls, regex: str | None) -> str | None:
        try:
            re.compile(regex or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return regex

    def fits(self, request: Request) -> bool:
        ask = request.ask
        url = request.url
        return (
            self.stream in (None, ask.stream)
            and _any_fits(self.model, ask.model)
            and _any_fits(self.host, url.host or "", url.host_port_subcomponent or "")
            and _any_fits(self.path, url.path)
            and _any_fits(self.tool, *ask.tools)
            and (self.prompt is None or any(_holds(m.text, self.prompt) for m in ask.messages))
            and (self.last is None or _holds(ask.last.text if ask.last else "", self.last))
            and (self.regex is None or any(re.search(self.regex, m.text, re.I) for m in ask.messages))
        )


def _any_fits(pattern: str | None, *names: str) -> bool:
    return pattern is None or any(fnmatchcase(name.lower(), pattern.lower()) for name in names)


def _holds(text: str, pattern: str) -> bool:
    """Not fnmatch, because prompts are full of brackets and question marks."""
    text = comparable(text)
    at = 0
    for piece in comparable(pattern).split("*"):
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return True
