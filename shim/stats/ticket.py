"""One call, as a provider's support desk needs it."""

import json
import shlex
from urllib.parse import urlsplit

from shim.catalogue.keys import MARK
from shim.guard.addressing import with_deployment
from shim.records.record import Record, Try, stamp
from shim.text import counted, printable, wrapped
from shim.wire import Json, format_of
from shim.wire.format import Format

_LABEL = 15  # columns
_BODY_WIDTH = 72  # mail and ticket systems fold longer lines
_ANTHROPIC_VERSION = "2023-06-01"


def is_named(record: Record, id: str) -> bool:
    """By shim's id for the call, or the provider's for one of its attempts."""
    return id == record.id or any(id in (each.request_id, each.response_id) for each in record.attempts)


def ticket(record: Record, width: int) -> str:
    facts = [
        ("Began", stamp(record.time, "milliseconds")),
        ("Request", f"POST {record.request.url}"),
        ("Format", f"{record.format}, {'streamed' if record.stream else 'not streamed'}"),
    ]
    if not record.attempts:
        facts.append(("Not sent", record.verdict.evidence))
    sections = [_section(f"Call {record.id}", facts, width)]
    for number, attempt in enumerate(record.attempts, 1):
        title = f"Attempt {number} of {len(record.attempts)}"
        sections.append(_section(title, _facts(record, attempt), width))
    if record.attempts:
        sections.append(_repetition(record, width))
    return "\n\n".join(sections) + "\n"


def _section(title: str, facts: list[tuple[str, str]], width: int) -> str:
    lines = [printable(title)]
    for name, text in facts:
        value = wrapped(printable(text), max(width - _LABEL, _LABEL), "")
        lines.append(f"  {name}".ljust(_LABEL) + value.replace("\n", "\n" + " " * _LABEL))
    return "\n".join(lines)


def _facts(record: Record, attempt: Try) -> list[tuple[str, str]]:
    verdict = attempt.verdict
    facts = [("Sent", stamp(record.time + attempt.start, "milliseconds"))]
    facts.append(("To", f"{attempt.upstream}, model {attempt.model}"))
    if attempt.response_id:
        facts.append(("Response id", attempt.response_id))
    else:
        facts.append(("Request id", attempt.request_id or "none was recorded"))
    facts.append(("Took", _times(attempt)))
    facts.append(("Claimed", _claim(attempt)))
    found = f"{attempt.kind}, {counted(attempt.chars, 'character')} of output"
    if verdict.silent:
        found += "; nothing in the response admits the failure"
    facts.append(("Found", found))
    facts += [("", signal.detail) for signal in verdict.signals if signal.level != "note"]
    if attempt.raised_limit:
        facts.append(("Changed", f"shim raised the limit on output to {attempt.raised_limit:,} tokens"))
    if attempt.faults:
        facts.append(("Injected", f"{', '.join(attempt.faults)}: by shim, and not by the provider"))
    return facts


def _times(attempt: Try) -> str:
    took = f"{attempt.duration:.3f}s"
    if attempt.first_token is None:
        return took
    return f"{took}, first output after {attempt.first_token:.3f}s"


def _claim(attempt: Try) -> str:
    if not attempt.response.status:
        return "nothing: no response came"
    parts = [f"HTTP {attempt.response.status}"]
    if attempt.verdict.claimed:
        parts.append(f"ending {attempt.verdict.claimed}")
    tokens = attempt.tokens
    if not tokens.estimated and (tokens.input or tokens.output):  # an estimate is ours, and no claim
        parts.append(f"{counted(tokens.input, 'token')} in and {tokens.output:,} out")
    return ", ".join(parts)


def _repetition(record: Record, width: int) -> str:
    if not isinstance(record.request.body, dict):
        return wrapped(
            "The request's body was not kept. With --record, a curl command repeats it.", width, ""
        )
    url, body = _as_sent(record)
    text = json.dumps(body, separators=(",", ":"))
    intro = "To repeat the request, set API_KEY and run the command below. It holds the prompt."
    if MARK in text:
        intro += f" {MARK} stands for a credential that was taken out."
    return f"{wrapped(intro, width, '')}\n\n{_curl(url, text)}"


def _as_sent(record: Record) -> tuple[str, Json]:
    """A record has the client's request, and an upstream may have a model of its own."""
    url = record.request.url
    body: Json = record.request.body
    first = record.attempts[0]
    if first.fallback or first.model == record.model:
        return url, body
    parts = urlsplit(url)
    path = parts.path
    if format := format_of(url):
        path, body = format.with_model(path, body, first.model)
    else:
        body = body | {"model": first.model}
    return parts._replace(path=with_deployment(path, first.model)).geturl(), body


def _curl(url: str, body: str) -> str:
    """The body is ASCII in short lines, which no shell expands. `--data` joins the lines again."""
    lines = [f"curl -sS -i -N --globoff --url {shlex.quote(printable(url))}"]
    lines += [f'  -H "{header}"' for header in _headers(url)]
    lines.append("  --data @- <<'END_OF_BODY'")
    folded = [_unpadded(body[start : start + _BODY_WIDTH]) for start in range(0, len(body), _BODY_WIDTH)]
    return "\n".join([" \\\n".join(lines), *folded, "END_OF_BODY"])


def _unpadded(line: str) -> str:
    """Editors strip the spaces at a line's ends. In compact JSON, each is in a string and can be escaped."""
    if line.startswith(" "):
        line = "\\u0020" + line[1:]
    if line.endswith(" "):
        line = line[:-1] + "\\u0020"
    return line


def _headers(url: str) -> list[str]:
    """No request's headers are recorded, so these are the ones that its provider needs."""
    format = format_of(url)
    host = urlsplit(url).hostname or ""
    name, template = format.key_header if format else Format.key_header
    headers = ["Content-Type: application/json"]
    if name == "x-api-key":
        headers.append(f"anthropic-version: {_ANTHROPIC_VERSION}")
    elif host.endswith(".azure.com"):
        name, template = "api-key", "{}"
    elif host.endswith("aiplatform.googleapis.com"):
        name, template = Format.key_header
    return [*headers, f"{name}: {template.format('$API_KEY')}"]
