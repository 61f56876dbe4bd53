"""Everything that can be set in shim.yaml or by a flag."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator
from yarl import URL

from shim.catalogue.providers import PROVIDERS
from shim.config.hosts import AllowedHosts, fits_host
from shim.config.values import Duration, Listed, Model, Names, Sought, invalid
from shim.judge import Contract, Kind
from shim.judge.table import WARNINGS

SIMULATOR = "simulator"
DEFAULT = "default"  # the route of a path that names none
STREAM_STALL = 360.0
# `patience` replaces both of these. HOLD leaves a margin under the 5 s that a client may be behind.
HOLD = 4.0  # how long what the provider has sent may be kept from the client
SILENCE = 60.0  # how long a stream's client hears nothing when the provider says nothing
_LONGEST_PERIOD = 366 * 86400
BUILT_IN = {provider.name: provider.url for provider in PROVIDERS if provider.url}  # routes

Hold = Literal["first", "calls", "full"]
Reaction = Literal["retry", "error", "forward"]
WebhookFormat = Literal["slack", "discord", "teams", "google-chat", "json"]


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:8787")
    return host.strip("[]") or "127.0.0.1", int(port)


def _address(value: Any) -> str:
    address(str(value))
    return str(value)


def _url(text: str) -> str:
    if text != SIMULATOR and not (URL(text).scheme in ("http", "https") and URL(text).host):
        raise ValueError(f"expected an http or https URL, or {SIMULATOR}")
    return text


def _warnings(names: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(name.lower().replace("_", "-") for name in names)
    if unknown := [name for name in names if name not in WARNINGS]:
        raise ValueError(f"{unknown[0]} is not a warning; the warnings are {', '.join(WARNINGS)}")
    return names


def _phrases(phrases: tuple[str, ...]) -> tuple[str, ...]:
    if not all(phrase.strip() for phrase in phrases):
        raise ValueError("it cannot be blank")
    return phrases


def _patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        try:
            if re.compile(pattern).match(""):
                raise ValueError(f"{pattern} matches any text")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{pattern} is not a regular expression: {error}") from None
    return patterns


def _period(seconds: float) -> float:
    if not (1 <= seconds <= _LONGEST_PERIOD and seconds.is_integer()):
        raise ValueError("expected whole seconds from 1s to 366d, such as 1h, 1d or 1w")
    return seconds


def _allowed_host(text: str) -> str:
    AllowedHosts([text])
    return text


def _actions(actions: dict[Kind, Reaction]) -> dict[Kind, Reaction]:
    if "ok" in actions:
        raise ValueError("an ok response is always forwarded")
    return actions


Address = Annotated[str, BeforeValidator(_address)]
Phrases = Annotated[Listed[Sought], AfterValidator(_phrases)]
RouteName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_.-]*$")]


class NamedUpstream(Model):
    url: Annotated[str, AfterValidator(_url)]
    """The base URL, or `simulator`."""
    key_env: str | None = None
    """The environment variable with its API key, which is sent in place of the client's."""
    key_header: str | None = None
    """The header that carries that key, if it is not the API's usual one. Azure needs `api-key`."""
    forward_login: bool = False
    """If true, it is sent a subscription's login token, such as Claude Code's or Codex's. Default false."""
    model: str | None = None
    """The model to ask for in place of the client's."""
    fallback: Names | None = None
    """Where to retry its failed calls: names or URLs of providers with the same API."""

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value


class Flagged(NamedUpstream):
    """One that `--upstream ROUTE=URL` gave. It wins over the environment and the plain upstream."""


class Policy(Model):
    """How one call is guarded. A rule can override any of it."""

    attempts: Annotated[int, Field(ge=1, le=100)] = 3
    backoff: Duration = 0.5
    """The wait before the first retry. It doubles with each retry, up to 8s. Default 500ms."""
    hold: Hold = "calls"
    stall: Annotated[Duration, Field(gt=0)] | None = None
    first_token: Annotated[Duration, Field(gt=0)] | None = None
    deadline: Annotated[Duration, Field(gt=0)] | None = None
    raise_limit: NonNegativeInt = 0
    min_chars: NonNegativeInt = 0
    expect_json: bool = False
    observe: bool = False
    fallback: Names = ()
    actions: Annotated[dict[Kind, Reaction], AfterValidator(_actions)] = {}
    """What to do on a verdict, as in `{empty: error}`: `retry`, `error` at once, or `forward` unchanged."""
    enforce: Annotated[Names, AfterValidator(_warnings)] = ()
    must_survive: Phrases = ()
    compression_markers: Annotated[Names, AfterValidator(_patterns)] = ()
    """Regular expressions for your context compressor's placeholders. Those of Headroom are built in."""
    retrieval_tools: Phrases = ()
    """Names or glob patterns of the tools that fetch compressed content, besides `headroom_retrieve`."""

    def action(self, kind: Kind) -> Reaction:
        if kind in self.actions:
            return self.actions[kind]
        if kind in ("ok", "refused"):
            return "forward"
        return "retry"


class Match(Model):
    """Shell-style patterns. All that are given must match."""

    model: Sought = "*"
    host: Sought = "*"

    def fits(self, model: str, host: str) -> bool:
        return fnmatchcase(model.lower(), self.model.lower()) and fits_host(self.host, host)


class Rule(Policy):
    when: Match


class BreakerSettings(Model):
    failures: PositiveInt = 5
    cooldown: Duration = 30.0


class Settings(Policy):
    version: Literal[1] = 1
    """The version of the file's format, which is 1."""
    listen: Address = "127.0.0.1:8787"
    token_env: str = "SHIM_TOKEN"
    """The environment variable with the token that clients must send. Default SHIM_TOKEN."""
    upstream: str | None = None
    upstreams: dict[RouteName, NamedUpstream] = {}
    """Providers by name. Each is served at /NAME, and `upstream` and `fallback` can name it."""
    upstream_ca: Path | None = None
    fallback_key_env: str | None = None
    fallback_model: str | None = None
    rules: tuple[Rule, ...] = ()
    """Settings that apply only to some models or hosts."""
    breaker: BreakerSettings = BreakerSettings()
    """The circuit breaker opens after `failures` in a row (5), and then probes once per `cooldown` (30s)."""
    patience: Annotated[Duration, Field(gt=0)] | None = None
    """Replaces two times: how long output may be held back (4s), and the wait before keep-alives (60s)."""
    drain: Duration = 30.0
    """At shutdown, how long to wait for calls in flight. Default 30s."""
    max_calls: NonNegativeInt | None = None
    max_total_tokens: NonNegativeInt | None = None
    budget_period: Annotated[Duration, AfterValidator(_period)] | None = None
    """How often `max_calls` and `max_total_tokens` reset, such as 1h, 1d or 1w. Default never."""
    max_conversation_calls: NonNegativeInt | None = None
    max_conversation_tokens: NonNegativeInt | None = None
    journal: Path | None = None
    record: Path | None = None
    replay: Path | None = None
    scenario: str | None = None
    side_call: Phrases = ()
    """A call whose prompt contains one of these texts may fail without failing `shim run` or chaos."""
    expect_call: Phrases = ()
    """Names or glob patterns of tools. A run fails unless each is called and its result is sent back."""
    min_calls: NonNegativeInt = 0
    """`shim run` fails if fewer calls than this reach shim."""
    intercept: bool = False
    intercept_host: Listed[Sought] = ()
    allow_host: Listed[Annotated[Sought, AfterValidator(_allowed_host)]] = ()
    """Hosts that a chaos run may really reach: HOST, HOST:PORT, a Unix socket's path, or `*` for all."""
    toxiproxy_api: Address | None = None
    log: Literal["text", "json", "none"] = "text"
    webhook: Annotated[str, Field(pattern="^https?://.")] | None = None
    webhook_format: WebhookFormat | None = None
    alert_on: Annotated[Names, AfterValidator(_warnings)] = ()
    """The warnings that the webhook is told of."""
    otel: bool = False
    state: Annotated[str, Field(pattern="^(rediss?|valkeys?|unix)://")] | None = None

    @property
    def offline(self) -> bool:
        """Whether a stand-in answers on every route, so that nothing may reach a provider."""
        return self.upstream == SIMULATOR or self.replay is not None

    @property
    def intercepting(self) -> bool:
        return self.intercept or bool(self.intercept_host)

    def policy_for(self, model: str, host: str) -> Policy:
        """The settings with every rule that fits laid over them, in order."""
        changes: dict[str, Any] = {}
        for rule in self.rules:
            if rule.when.fits(model, host):
                actions = changes.get("actions", self.actions) | rule.actions
                changes |= {name: getattr(rule, name) for name in rule.model_fields_set - {"when"}}
                changes["actions"] = actions
        if self.observe:
            changes.pop("observe", None)  # --observe promises that nothing is changed
        if not changes:
            return self
        values = {name: getattr(self, name) for name in Policy.model_fields} | changes
        return Policy.model_construct(set(changes), **values)

    def ruled(self, policy: Policy, name: str) -> bool:
        """Whether a rule gave this field of a `policy_for` its value."""
        return policy is not self and name in policy.model_fields_set

    def contract_for(self, policy: Policy, floor: int | None = None) -> Contract:
        return Contract(
            policy.min_chars if floor is None else floor,
            policy.expect_json,
            frozenset(policy.enforce),
            policy.must_survive,
            self.ruled(policy, "must_survive"),
            tuple(map(re.compile, policy.compression_markers)) if policy.compression_markers else (),
            policy.retrieval_tools,
        )

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        places: list[tuple[tuple[str | int, ...], str]] = []
        if self.upstream:
            places.append((("upstream",), self.upstream))
        places += [(("fallback", n), name) for n, name in enumerate(self.fallback)]
        for key, upstream in self.upstreams.items():
            places += [
                (("upstreams", key, "fallback", n), name) for n, name in enumerate(upstream.fallback or ())
            ]
        for index, rule in enumerate(self.rules):
            places += [(("rules", index, "fallback", n), name) for n, name in enumerate(rule.fallback)]
        known = [*self.upstreams, *BUILT_IN, SIMULATOR]
        problems = [(place, name) for place, name in places if name not in known and not _is_url(name)]
        if problems:
            raise invalid(problems, f"expected an http or https URL, or one of {', '.join(known)}")
        return self


def flagged(settings: Settings) -> list[str]:
    return [name for name, upstream in settings.upstreams.items() if isinstance(upstream, Flagged)]


def fallback_names(settings: Settings) -> list[str]:
    chains = [settings.fallback, *(rule.fallback for rule in settings.rules)]
    chains += [upstream.fallback or () for upstream in settings.upstreams.values()]
    return list(dict.fromkeys(name for chain in chains for name in chain))


def _is_url(text: str) -> bool:
    try:
        return bool(_url(text))
    except ValueError:
        return False
