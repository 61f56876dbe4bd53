"""Codex under `shim run`. No variable gives it a base URL, and a copy of its home would lose its sessions."""

from collections.abc import Mapping
from pathlib import Path

from shim.config.settings import Settings

NOTICE = "codex is given -c openai_base_url, so its calls go where openai's do"


def is_codex(command: tuple[str, ...]) -> bool:
    return Path(command[0]).name == "codex"


def needs_base_url(settings: Settings) -> bool:
    """Interception alone would leave its calls with OpenAI, though the user named another upstream."""
    return not settings.offline and bool(settings.upstream or "openai" in settings.upstreams)


def with_base_url(command: tuple[str, ...], environment: Mapping[str, str]) -> tuple[str, ...]:
    return command[0], "-c", f'openai_base_url="{environment["OPENAI_BASE_URL"]}"', *command[1:]
