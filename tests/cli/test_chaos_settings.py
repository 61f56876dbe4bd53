"""What `shim chaos` makes of a shim.yaml that was written for production."""

import pytest

from shim.cli.chaos_options import chaos_settings
from shim.config.hosts import AllowedHosts
from shim.errors import UsageError
from shim.guard.routes import Routes
from shim.guard.target import SIMULATOR_URL

PRODUCTION = """
upstream: main
upstreams:
  main: {url: "https://main.invalid/v1", key_env: MAIN_KEY, fallback: spare}
  dearer: {url: "https://main.invalid/v2", key_env: DEARER_KEY}
  spare: {url: "https://spare.invalid", key_env: SPARE_KEY}
fallback: https://paid.invalid
fallback_key_env: PAID_KEY
rules: [{when: {model: big}, fallback: openai}]
journal: journal.jsonl
record: calls.jsonl
webhook: https://hooks.invalid/secret
state: redis://redis.invalid
allow_host: db.invalid:5432
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shim.yaml").write_text(PRODUCTION)
    return lambda **flags: chaos_settings({"config": "shim.yaml", **flags})


def live(settings):
    routes = Routes(settings, confined=True)
    targets = list(routes.all_fallbacks)
    if not settings.offline:
        targets += [*routes.named.values(), routes.intercepted("https://api.openai.com")]
    return {str(target.url) for target in targets if target.url is not SIMULATOR_URL}


def test_nothing_of_the_file_is_live_or_written_and_no_key_is_needed(read):
    settings, said = read()

    assert (live(settings), settings.allow_host) == (set(), ("db.invalid:5432",))
    assert [settings.journal, settings.record, settings.webhook, settings.state] == [None] * 4
    assert said == [
        "shim.yaml: chaos simulates its upstream and fallback,"
        " and does not use its journal, record, webhook, state"
    ]


@pytest.mark.parametrize(
    ("flags", "key", "url"),
    [
        ({"upstream": ("main",)}, "MAIN_KEY", "https://main.invalid/v1"),
        ({"upstream": ("spare=https://other.invalid",)}, "SPARE_KEY", "https://other.invalid"),
        ({"fallback": ("spare",)}, "SPARE_KEY PAID_KEY", "https://spare.invalid"),
        ({"fallback": ("https://mine.invalid",)}, "PAID_KEY", "https://mine.invalid"),
    ],
)
def test_only_what_the_command_line_names_is_live(read, monkeypatch, flags, key, url):
    for name in key.split():
        monkeypatch.setenv(name, "made-up")
    assert live(read(**flags)[0]) == {url}


def test_the_command_line_can_still_name_files(read):
    settings, said = read(journal="mine.jsonl", record="mine.jsonl")
    assert (str(settings.journal), str(settings.record)) == ("mine.jsonl", "mine.jsonl")
    assert said[0].endswith("does not use its webhook, state")


def test_without_a_file_nothing_is_said():
    assert chaos_settings({"fallback": ("https://mine.invalid",)})[1] == []


@pytest.mark.parametrize(
    ("given", "host", "port", "is_allowed"),
    [
        ("DB.example.com", "db.example.com.", 1, True),
        ("example.com", "db.example.com", 1, False),
        ("*.example.com:443", "db.example.com", 443, True),
        ("example.com:80", "example.com", 443, False),
        ("localhost:9000", "::1", 9000, True),
        ("::1", "127.0.0.1", 1, True),
        ("[::1]:9000", "0.0.0.0", 9000, True),
        ("/run/db.sock", "localhost", 1, False),
        ("*", "example.com", 1, True),
    ],
)
def test_what_a_host_allows(given, host, port, is_allowed):
    assert AllowedHosts([given]).includes(host, port) is is_allowed


@pytest.mark.parametrize("given", ["", "a b", "a,b", "db:port", "db:99999", "./db.sock", ":80"])
def test_what_is_no_host_is_refused(given):
    with pytest.raises(UsageError, match=r"^--allow-host .*: expected "):
        chaos_settings({"allow_host": (given,)})


def test_a_webhooks_url_is_refused_unquoted():
    with pytest.raises(UsageError, match=r"^--allow-host …: expected only HOST or HOST:PORT"):
        chaos_settings({"allow_host": ("https://hooks.invalid/secret",)})
