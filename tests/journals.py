"""Journals of any period, made without waiting for it."""

import json
from datetime import UTC, datetime

import msgspec
from click.testing import CliRunner

from shim.cli.stats import stats as stats_command
from shim.judge import Signal, Verdict
from shim.records.record import Answered, Asked, Record, Tokens, Try

MARCH = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
DAY = 86_400
OPENAI = "https://api.openai.com/v1/chat/completions"
SOUND = Verdict("ok", "stop")
EMPTY = Verdict("empty", "stop", True, (Signal("no-output", "fault", "no text and no call"),))


def attempt(verdict=SOUND, *, upstream="openai", model="gpt-4o", tokens=None, chars=400, duration=1, **more):
    chars = chars if verdict.kind == "ok" else 0
    fields = {"start": 0, "first_token": duration / 4, "chars": chars, "answer_chars": chars} | more
    return Try(
        upstream, model, verdict, Answered(200), tokens or Tokens(1000, 100), duration=duration, **fields
    )


def call(*attempts, time=MARCH, url=OPENAI, id="0123456789abcdef", **more):
    attempts = list(attempts) or [attempt()]
    return Record(
        id=id,
        version=1,
        time=time,
        request=Asked(url),
        response=Answered(200),
        verdict=attempts[-1].verdict,
        action="forwarded",
        status=200,
        format="openai-chat",
        model=attempts[0].model,
        upstream=attempts[-1].upstream,
        duration=sum(each.duration for each in attempts),
        attempts=attempts,
        **more,
    )


def write(path, calls):
    path.write_bytes(b"".join(msgspec.json.encode(each) + b"\n" for each in calls))
    return path


def stats(*arguments, **options):
    """What `shim stats` prints."""
    options = {"catch_exceptions": False, "env": {"COLUMNS": "80"}} | options
    return CliRunner().invoke(stats_command, [*map(str, arguments)], **options)


def figures(*arguments, **options):
    return json.loads(stats(*arguments, "--json", **options).stdout)
