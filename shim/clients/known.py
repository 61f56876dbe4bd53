"""What well-known programs need in order to call the proxy, and to call it again in every run."""

import json
import re
import shutil
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w

from shim.config.settings import Settings
from shim.text import decoded

Tree = dict[str, Any]
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
CODEX_NOTICE = "codex is given -c openai_base_url, so its calls go where openai's do"


@dataclass(frozen=True, kw_only=True)
class Home:
    """A client's folder of settings. A run gets a copy, so the user's own is only read."""

    variable: str  # that moves it
    usual: str  # the variable's value when it is not set
    file: str
    settings: Tree  # laid over the user's own
    copied: tuple[str, ...] = ()  # instructions and restrictions, but no logins or history


@dataclass(frozen=True, kw_only=True)
class KnownClient:
    """In `forced` and in settings, `$FOLDER` is the client's folder in this run, and `$NAME` a variable."""

    key: str = ""  # without this variable, the client is left to its own login
    defaults: dict[str, str] = field(default_factory=dict)  # the user's own values win
    forced: dict[str, str] = field(default_factory=dict)
    home: Home | None = None


CLIENTS = {
    "aider": KnownClient(defaults={"AIDER_CHECK_UPDATE": "false", "AIDER_SHOW_RELEASE_NOTES": "false"}),
    # It ignores $OPENAI_BASE_URL, and its built-in provider tries a WebSocket first.
    "codex": KnownClient(
        key="OPENAI_API_KEY",
        home=Home(
            variable="CODEX_HOME",
            usual="~/.codex",
            file="config.toml",
            settings={
                "model_provider": "shim",
                "model_providers": {
                    "shim": {"name": "shim", "base_url": "$OPENAI_BASE_URL", "env_key": "OPENAI_API_KEY"}
                },
                "check_for_update_on_startup": False,
                "analytics": {"enabled": False},
                "features": {"plugins": False},  # a new home would download them in every run
            },
            copied=("AGENTS.md", "rules", "*.config.toml"),
        ),
    ),
    "crewai": KnownClient(defaults={"CREWAI_DISABLE_TELEMETRY": "true", "CREWAI_TRACING_ENABLED": "false"}),
    # Its disk cache would answer every later run, and keep simulated replies for the user's real ones.
    "dspy": KnownClient(forced={"DSPY_CACHEDIR": "$FOLDER"}),
    # Given a base URL and no chosen login, it picks one that it then refuses as invalid.
    "gemini-cli": KnownClient(
        key="GEMINI_API_KEY",
        home=Home(
            variable="GEMINI_CLI_HOME",
            usual="~",
            file=".gemini/settings.json",
            settings={
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
                "privacy": {"usageStatisticsEnabled": False},
            },
            copied=(".gemini/GEMINI.md", ".gemini/policies", ".gemini/trustedFolders.json"),
        ),
    ),
    "litellm": KnownClient(defaults={"LITELLM_LOCAL_MODEL_COST_MAP": "True"}),
    # It would ask for a model and a key, and stop at a model whose price it does not know.
    "mini-swe-agent": KnownClient(
        defaults={"MSWEA_CONFIGURED": "true", "MSWEA_COST_TRACKING": "ignore_errors"}
    ),
    "openai-agents": KnownClient(defaults={"OPENAI_AGENTS_DISABLE_TRACING": "1"}),
    "opencode": KnownClient(
        defaults={"OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_MODELS_FETCH": "1"}
    ),
}


@contextmanager
def set_up(environment: Mapping[str, str], within: Path) -> Iterator[dict[str, str]]:
    """The environment for one run. Its files are not in $SHIM_RUN_DIR, where they would pass for output."""
    with TemporaryDirectory(prefix="clients-", dir=within, ignore_cleanup_errors=True) as root:
        variables = dict(environment)
        for name, client in CLIENTS.items():
            if client.key and not environment.get(client.key):
                continue
            folder = Path(root, name)
            known = {**environment, "FOLDER": str(folder)}
            variables = client.defaults | variables | _merged({}, client.forced, known)
            if client.home:
                _copy_home(client.home, folder, known)
                variables[client.home.variable] = str(folder)
        yield variables


def _copy_home(home: Home, folder: Path, known: Mapping[str, str]) -> None:
    original = Path(known.get(home.variable) or home.usual).expanduser()
    file = folder / home.file
    file.parent.mkdir(parents=True)
    read, write = _SYNTAX[file.suffix]
    own: Tree = {}
    # CMD may be no such client at all, so a file that cannot be read must not stop it.
    with suppress(OSError, ValueError, TypeError):
        own = dict(read(decoded((original / home.file).read_bytes())))
    file.write_text(write(_merged(own, home.settings, known)), "utf-8")
    for pattern in home.copied:
        with suppress(OSError):
            for path in original.glob(pattern):
                copy = shutil.copytree if path.is_dir() else shutil.copy
                copy(path, folder / path.relative_to(original))


def _merged(own: Tree, ours: Tree, known: Mapping[str, str]) -> Tree:
    merged = dict(own)
    for name, value in ours.items():
        if isinstance(value, dict):
            below = own.get(name)
            merged[name] = _merged(below if isinstance(below, dict) else {}, value, known)
        elif isinstance(value, str):
            merged[name] = Template(value).substitute(known)
        else:
            merged[name] = value
    return merged


def _json_with_comments(text: str) -> Any:
    return json.loads(_STRING_OR_COMMENT.sub(r"\1", text))


_SYNTAX: dict[str, tuple[Callable[[str], Any], Callable[[Tree], str]]] = {
    ".toml": (tomllib.loads, tomli_w.dumps),
    ".json": (_json_with_comments, json.dumps),
}


def is_codex(command: tuple[str, ...]) -> bool:
    return Path(command[0]).name == "codex"


def codex_needs_base_url(settings: Settings) -> bool:
    """Interception alone would leave its calls with OpenAI, though the user named another upstream."""
    return not settings.offline and bool(settings.upstream or "openai" in settings.upstreams)


def codex_with_base_url(command: tuple[str, ...], environment: Mapping[str, str]) -> tuple[str, ...]:
    """For `shim run`. No variable gives it a base URL, and a copy of its home would lose its sessions."""
    return command[0], "-c", f'openai_base_url="{environment["OPENAI_BASE_URL"]}"', *command[1:]
