"""The flags of the commands and the addons, each a field of Settings.

Help is made from this table, so pydantic is imported only once settings are loaded.
"""

import re
from typing import TYPE_CHECKING, Any

from shim.errors import UsageError

if TYPE_CHECKING:
    from pydantic import ValidationError

    from shim.config.settings import Settings

# Under each heading of `--help`, flag: (metavar, help).
# No metavar makes a switch; one that ends in … may be repeated.
GROUPS = {
    "Where calls go": {
        "upstream": (
            "[ROUTE=]URL…",
            "Send calls to this provider, or to `simulator`. With ROUTE, such as openai=URL, only that"
            " route's calls.",
        ),
        "upstream-ca": ("FILE", "Also trust this CA when connecting to an upstream."),
        "replay": ("FILE", "Answer calls from a file that --record wrote."),
    },
    "How calls reach shim": {
        "listen": (
            "HOST:PORT",
            "Where to listen. Default 127.0.0.1:8787. To listen beyond loopback, set $SHIM_TOKEN.",
        ),
        "intercept": (
            "",
            "Also act as an HTTPS_PROXY, to catch calls that go straight to a well-known provider.",
        ),
        "intercept-host": ("HOST…", "Intercept calls to this host too."),
    },
    "What counts as a failed call": {
        "min-chars": ("N", "Fail a reply with no tool call and under N characters of text."),
        "expect-json": ("", "Fail a reply whose text is not JSON."),
        "enforce": ("WARNING…", "Fail a call that has this warning, such as schema-violation."),
        "must-survive": (
            "TEXT…",
            "Warn if this field or phrase drops out of later requests. To fail them, add --enforce"
            " must-survive.",
        ),
    },
    "Retries and fallbacks": {
        "observe": ("", "Judge calls, but pass each reply on unchanged. Budgets still apply."),
        "attempts": ("N", "Try each call up to N times in all. Default 3."),
        "hold": (
            "first|calls|full",
            "How much of a stream to hold back, so that it can still be retried: until the first output,"
            " also each tool call (the default), or all of it.",
        ),
        "raise-limit": ("N", "If a reply is cut at its token limit, ask again with a higher limit, up to N."),
        "fallback": (
            "URL…",
            "Retry at this provider, which must have the same API. Attempts alternate between it and the"
            " upstream.",
        ),
        "fallback-key-env": ("NAME", "The environment variable with the fallback's API key."),
        "fallback-model": ("MODEL", "The model to ask the fallback for."),
    },
    "Time limits": {
        "stall": (
            "DURATION",
            "Fail an attempt whose stream makes no progress for this long, such as 20s. Default 360s.",
        ),
        "first-token": (
            "DURATION",
            "Fail an attempt with no output after this long. A reply that is not streamed must be"
            " complete by then.",
        ),
        "deadline": ("DURATION", "Fail a call that takes longer than this, retries included."),
    },
    "Budgets": {
        "max-calls": ("N", "Refuse calls after N in all, retries included."),
        "max-total-tokens": ("N", "Refuse calls after N tokens in all, retries included."),
        "max-conversation-calls": ("N", "Refuse a conversation's calls after N, retries included."),
        "max-conversation-tokens": ("N", "Refuse a conversation's calls after N tokens."),
        "state": (
            "URL",
            "A Redis or Valkey server, through which replicas share budgets, circuit breakers, pauses and"
            " usual reply sizes.",
        ),
    },
    "Records and alerts": {
        "journal": (
            "FILE",
            "Append a JSON line for each call: its verdict, times and tokens, but no bodies.",
        ),
        "record": ("FILE", "Like --journal, but with the prompts and replies."),
        "log": (
            "text|json|none",
            "How each call is logged on stderr. Default text for `serve`, and none for `run`.",
        ),
        "webhook": (
            "URL",
            "POST an alert here when calls keep failing, a budget is spent, or `run` exits 3.",
        ),
        "webhook-format": (
            "FORMAT",
            "slack, discord, teams, google-chat or json. By default, the webhook's host decides.",
        ),
        "alert-on": ("WARNING…", "Also send an alert for this warning."),
        "otel": ("", "Export OpenTelemetry spans. The OTEL_* variables say where to."),
    },
    "Injecting faults": {
        "scenario": ("NAME|FILE", "Inject this scenario's faults into calls. See `shim scenario list`."),
        "toxiproxy-api": (
            "HOST:PORT",
            "Serve Toxiproxy's HTTP API here, so that its clients can inject faults.",
        ),
    },
}
OPTIONS = {"config": ("FILE", "Read settings from this file, usually shim.yaml. Flags override it.")}
OPTIONS |= {flag: option for group in GROUPS.values() for flag, option in group.items()}


def load_settings(flags: dict[str, Any], **defaults: Any) -> "Settings":
    """Flags over the config file over `defaults`."""
    from pydantic import ValidationError

    from shim.config.file import read_config, read_upstreams
    from shim.config.settings import Settings

    given = {name: value for name, value in flags.items() if value not in (None, ())}
    stored = {}
    if "config" in given:
        stored = read_config(given.pop("config"))
    words = given.pop("upstream", ())
    if isinstance(words, str):
        words = [words]
    given |= read_upstreams(words, stored.get("upstreams", {}))
    try:
        settings = Settings.model_validate(defaults | stored | given)
    except ValidationError as error:
        raise UsageError(_complaint(error)) from None
    for name in ("alert_on", "webhook_format"):
        if name in given and not settings.webhook:
            raise UsageError(f"--{name.replace('_', '-')} needs --webhook URL, or nobody would be told")
    _refuse_unused_routes(settings)
    return settings


def _complaint(error: "ValidationError") -> str:
    first = error.errors()[0]
    flag = str(first["loc"][0]).replace("_", "-")
    why = first["msg"].removeprefix("Value error, ")
    value = str(first["input"])
    if type(first["input"]) is tuple:
        value = " ".join(map(str, first["input"]))
    may_hold_a_secret = re.search("[@?]", value) or flag == "webhook"
    if flag == "allow-host" and re.search("[^/]/[^/]", value):
        may_hold_a_secret = True  # a webhook's URL has it in its path
    if may_hold_a_secret:
        value = "…"
    return f"--{flag} {value}: {why[0].lower()}{why[1:]}"


def _refuse_unused_routes(settings: "Settings") -> None:
    """Offline, only a fallback is called."""
    from shim.config.settings import fallback_names, flagged

    fallbacks = fallback_names(settings)
    unused = [route for route in flagged(settings) if route not in fallbacks]
    if settings.offline and unused:
        cause = "--replay" if settings.replay else "--upstream simulator"
        raise UsageError(f"--upstream {unused[0]}=… would not be called: {cause} answers on every route")
