"""An event as the body that its receiver takes.

A sentence can hold names that a client chose, so each chat service gets it in a form that stays text.
"""

import html
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from yarl import URL

from shim.config.settings import WebhookFormat
from shim.text import printable
from shim.wire.jsonish import Json

# Bytes of a sentence. Discord refuses over 2,000 characters. Teams takes 28 KB, Google Chat 32,000 bytes and
# Slack 40,000 characters, which leaves room for escapes.
_DISCORD_ROOM = 1990
_ROOM = 4000
_ZERO_WIDTH = "\u200b"
_SUPPRESS_EMBEDS = 4
_CROWD = re.compile("@(?=all|channel|everyone|here)", re.IGNORECASE)

# A host, a path and their format. The first that fits wins.
_SERVICES: list[tuple[str, str, WebhookFormat]] = [
    ("slack.com", "/services/*", "slack"),  # its workflows, at other paths, read the event's own fields
    ("slack-gov.com", "/services/*", "slack"),
    ("discord.com", "*/slack", "slack"),
    ("discordapp.com", "*/slack", "slack"),
    ("discord.com", "*", "discord"),
    ("discordapp.com", "*", "discord"),
    ("chat.googleapis.com", "*", "google-chat"),
    ("api.powerplatform.com", "*", "teams"),
    ("logic.azure.com", "*", "teams"),
    ("webhook.office.com", "*", "teams"),
]


def format_for(url: URL) -> WebhookFormat:
    host = f".{url.host}".rstrip(".")
    for domain, path, format in _SERVICES:
        if host.endswith(f".{domain}") and fnmatchcase(url.path, path):
            return format
    return "json"


def body_of(event: Json, format: WebhookFormat) -> Json:
    if format == "json":
        return event
    return _CHAT_BODIES[format](printable(event["text"]))


def _slack(text: str) -> Json:
    text = html.escape(_shortened(text, _ROOM), quote=False)
    # Slack leaves a bare @channel alone, but Mattermost and Discord take this body too, and do not.
    return {"text": _CROWD.sub(f"@{_ZERO_WIDTH}", text), "mrkdwn": False, "unfurl_links": False}


def _discord(text: str) -> Json:
    content = _code_block(_shortened(text, _DISCORD_ROOM))
    return {"content": content, "allowed_mentions": {"parse": []}, "flags": _SUPPRESS_EMBEDS}


def _google_chat(text: str) -> Json:
    """It refuses any field that it does not know, and has no escape for <users/all>."""
    return {"text": _code_block(_shortened(text, _ROOM).replace("<", f"<{_ZERO_WIDTH}"))}


def _teams(text: str) -> Json:
    """A TextRun, because a TextBlock would be read as Markdown."""
    run = {"type": "TextRun", "text": _shortened(text, _ROOM)}
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [run]}],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


_CHAT_BODIES: dict[WebhookFormat, Callable[[str], Json]] = {
    "slack": _slack,
    "discord": _discord,
    "google-chat": _google_chat,
    "teams": _teams,
}


def _code_block(text: str) -> str:
    inside = text.replace("`", "'")
    return f"```\n{inside}\n```"


def _shortened(text: str, room: int) -> str:
    data = text.encode()
    if len(data) <= room:
        return text
    return data[: room - len("…".encode())].decode(errors="ignore") + "…"
