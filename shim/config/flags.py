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
        "upstream": ("[ROUTE=]URL…", "The provider behind /, or behind one route. Or `simulator`."),
        "upstream-ca": ("FILE", "Also trust this CA for upstream certificates."),
        "replay": ("FILE", "Answer from a recording."),
    },
    "How calls reach shim": {
        "listen": ("HOST:PORT", "Any address but loopback needs $SHIM_TOKEN. Default 127.0.0.1:8787."),
        "intercept": ("", "Also act as an HTTPS_PROXY for the well-known providers."),
        "intercept-host": ("HOST…", "Intercept this host too."),
    },
    "What counts as a failed call": {
        "min-chars": ("N", "Text shorter than this is a failure."),
        "expect-json": ("", "Text that is not JSON is a failure."),
        "enforce": ("WARNING…", "Treat this warning as a failure."),
        "must-survive": ("TEXT…", "A field or phrase that must not go missing from requests."),
    },
    "Retries and fallbacks": {
        "observe": ("", "Judge and record, but change nothing."),
        "attempts": ("N", "The most attempts for one call. Default 3."),
        "hold": ("first|calls|full", "What a stream holds back, and so can recover. Default calls."),
        "raise-limit": ("N", "Ask again for a reply cut at its limit, with up to N output tokens."),
        "fallback": ("URL…", "A provider of the same format. Attempts alternate with the upstream."),
        "fallback-key-env": ("NAME", "The variable that holds the fallback's key."),
        "fallback-model": ("MODEL", "The model to ask the fallback for."),
    },
    "Time limits": {
        "stall": ("DURATION", "Longest time that a stream makes no progress, such as 2s. Default 360s."),
        "first-token": ("DURATION", "Longest wait for a whole reply, or a stream's first output."),
        "deadline": ("DURATION", "Longest time for a whole call, with its retries."),
    },
    "Budgets": {
        "max-calls": ("N", "A budget of attempts, for all calls together."),
        "max-total-tokens": ("N", "A budget of tokens, retries included."),
        "max-conversation-calls": ("N", "A budget of attempts for each conversation."),
        "max-conversation-tokens": ("N", "A budget of tokens for each conversation."),
        "state": ("URL", "Share budgets, breakers, pauses and baselines through Redis or Valkey."),
    },
    "Records and alerts": {
        "journal": ("FILE", "Append each call's verdict."),
        "record": ("FILE", "Append each call's verdict and bodies."),
        "log": ("text|json|none", "How each call is logged. Default text."),
        "webhook": ("URL", "Gets a POST for failing calls, a spent budget, or exit status 3 of `run`."),
        "webhook-format": (
            "FORMAT",
            "slack, discord, teams, google-chat or json. Default by its host.",
        ),
        "alert-on": ("WARNING…", "Also tell the webhook of this warning."),
        "otel": ("", "Export OpenTelemetry spans, as the OTEL_* variables direct."),
    },
    "Injecting faults": {
        "scenario": ("NAME|FILE", "Inject a scenario's faults into the upstream."),
        "toxiproxy-api": ("HOST:PORT", "Control faults through Toxiproxy's HTTP API."),
    },
}
OPTIONS = {"config": ("FILE", "Read settings from this file, usually shim.yaml. Flags win over it.")}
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
