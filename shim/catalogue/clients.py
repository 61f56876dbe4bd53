"""Every client that shim knows by name: its variables, its files and its habits.

To add one, give it a row. `shim/clients/` sets a command up from these rows, and `guard/caller.py` reads a
request by them.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

Tree = dict[str, Any]

# wants-error-events   it decides by the code in a failed stream whether to retry, compact or stop, and the
#                      same error as a status misleads it
# retries-unannounced  it marks none of its tries as a retry
# falls-back-to-http   if a WebSocket for Responses gets a 426, it sends the same call over HTTP
Habit = Literal["wants-error-events", "retries-unannounced", "falls-back-to-http"]

_FROM_ZERO = r"^0*[1-9]"


@dataclass(frozen=True, kw_only=True)
class Home:
    """A client's folder of settings. A run gets a copy, so the user's own is only read."""

    variable: str  # that moves it
    usual: str  # the variable's value when it is not set
    file: str
    settings: Tree  # laid over the user's own
    copied: tuple[str, ...] = ()  # instructions and restrictions, but no logins or history


@dataclass(frozen=True)
class Roots:
    """The variable that names a client's file of trusted certificates."""

    variable: str
    outranks: str = ""  # the variable that the client reads without it, if any
    adds: bool = False  # its certificates join the client's own, and do not replace them


@dataclass(frozen=True, kw_only=True)
class KnownClient:
    # In a chaos run. In `forced` and in settings, `$FOLDER` is the client's folder, and `$NAME` a variable.
    key: str = ""  # without this variable, the client is left to its own login
    defaults: dict[str, str] = field(default_factory=dict)  # the user's own values win
    forced: dict[str, str] = field(default_factory=dict)
    home: Home | None = None

    # Under interception.
    roots: Roots | None = None
    proxied: dict[str, str] = field(default_factory=dict)  # what it needs besides $HTTPS_PROXY
    calls_providers: bool = True  # if not, it is set up only where all traffic is intercepted

    # In its requests.
    # By header, a regular expression for what it holds from the second try on.
    retry_counts: dict[str, str] = field(default_factory=dict)
    timeout_headers: tuple[str, ...] = ()  # in seconds
    unsent_timeout: float = 0.0  # its default, for a request that has its retry count
    session_headers: tuple[str, ...] = ()  # the narrowest first
    sub_agent_header: str = ""
    session_cache_keys: tuple[str, ...] = ()  # how a `prompt_cache_key` starts if it names a session
    user_agent: str = ""  # how that header, or `originator`, starts. Its habits go by this
    habits: tuple[Habit, ...] = ()


CLIENTS = {
    # Agents and frameworks.
    "aider": KnownClient(defaults={"AIDER_CHECK_UPDATE": "false", "AIDER_SHOW_RELEASE_NOTES": "false"}),
    "claude-code": KnownClient(
        session_headers=("x-claude-code-session-id",), sub_agent_header="x-claude-code-agent-id"
    ),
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
        roots=Roots("CODEX_CA_CERTIFICATE", outranks="SSL_CERT_FILE"),
        # Each sub-agent has a thread of its own, within its parent's session.
        session_headers=("thread-id", "session-id", "session_id"),
        user_agent="codex",
        # It never retries a 429, does retry a 403, and tries a failing server up to 30 times.
        habits=("wants-error-events", "retries-unannounced", "falls-back-to-http"),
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
    "openai-agents": KnownClient(
        defaults={"OPENAI_AGENTS_DISABLE_TRACING": "1"},
        # It also has keys for a group, which is wider, and for a run, which can be a single turn.
        session_cache_keys=("agents-sdk:session:", "agents-sdk:conversation:"),
    ),
    "opencode": KnownClient(
        defaults={"OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_MODELS_FETCH": "1"},
        # Crush sends the last one too.
        session_headers=("x-opencode-session-id", "x-opencode-session", "x-session-id"),
    ),
    # SDKs. Stainless generates those of OpenAI, Anthropic, Groq and others.
    "stainless": KnownClient(
        retry_counts={"x-stainless-retry-count": _FROM_ZERO, "x-retry-count": _FROM_ZERO},
        timeout_headers=("x-stainless-read-timeout", "x-stainless-timeout"),
    ),
    "google": KnownClient(
        retry_counts={"x-goog-api-client": r"\bgccl-attempt-count/(?![01]\b)\d"},
        timeout_headers=("x-server-timeout",),
    ),
    "boto3": KnownClient(
        roots=Roots("AWS_CA_BUNDLE", outranks="REQUESTS_CA_BUNDLE"),
        retry_counts={"amz-sdk-request": r"\battempt=(?![01]\b)\d"},
        unsent_timeout=60.0,
    ),
    # What they make their requests with.
    "openssl": KnownClient(roots=Roots("SSL_CERT_FILE")),
    "requests": KnownClient(roots=Roots("REQUESTS_CA_BUNDLE")),
    "curl": KnownClient(roots=Roots("CURL_CA_BUNDLE")),
    "node": KnownClient(roots=Roots("NODE_EXTRA_CA_CERTS", adds=True), proxied={"NODE_USE_ENV_PROXY": "1"}),
    # Tools that a command may run.
    "cargo": KnownClient(roots=Roots("CARGO_HTTP_CAINFO", outranks="SSL_CERT_FILE"), calls_providers=False),
    "deno": KnownClient(roots=Roots("DENO_CERT", outranks="SSL_CERT_FILE"), calls_providers=False),
    "git": KnownClient(roots=Roots("GIT_SSL_CAINFO", outranks="SSL_CERT_FILE"), calls_providers=False),
    "httplib2": KnownClient(
        roots=Roots("HTTPLIB2_CA_CERTS", outranks="SSL_CERT_FILE"), calls_providers=False
    ),
    "pip": KnownClient(roots=Roots("PIP_CERT", outranks="SSL_CERT_FILE"), calls_providers=False),
}
