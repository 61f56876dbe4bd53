"""Reads recorded traffic in whichever format a file turns out to be, with its credentials taken out."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from multidict import CIMultiDict

from shim.errors import UsageError
from shim.records.captures import Capture, CapturedMessage, cassette, from_har, from_vcr, interactions
from shim.records.credentials import harmless_query
from shim.records.exchanges import (
    Exchange,
    OnProblem,
    Problem,
    converted,
    from_json,
    not_json,
    read_lines,
    request_body,
    warn,
)
from shim.records.input_file import GZIP_MAGIC, InputFile, opened
from shim.records.redaction import Redactor
from shim.wire import format_of, read_ask
from shim.wire.binary import with_text
from shim.wire.compression import TooLarge, decompressed
from shim.wire.formats.side import side_of
from shim.wire.framing.eventstream import is_sound_start
from shim.wire.jsonish import loads, obj

_FLOWS = re.compile(rb"\d{2,12}:\d+:")
_CASSETTE = re.compile(rb"^(http_)?interactions:", re.MULTILINE)
_DOCUMENT = re.compile(
    rb'\s*(\[\s*\{|\{[ \t\r]*\n\s*"|\{\s*("version":\s*1,\s*)?"(log|(http_)?interactions)":\s*[\[{])'
)

# Only mitmproxy can read its flow files, and it belongs to a higher layer.
FlowReader = Callable[[Iterator[bytes]], Iterator[Capture]]


def exchanges(
    path: Path | str, on_problem: OnProblem = warn, *, read_flows: FlowReader
) -> Iterator[Exchange]:
    """Raises UsageError if the file cannot be read or holds no exchange."""
    with opened(path) as source:
        yield from read(source, on_problem, read_flows)


def read(source: InputFile, on_problem: OnProblem, read_flows: FlowReader) -> Iterator[Exchange]:
    found = False
    redactor = Redactor()
    for item in _items(source, on_problem, read_flows, redactor):
        if isinstance(item, Problem):
            on_problem(item)
        else:
            found = True
            yield _without_keys(item, redactor)
    if not found:
        raise UsageError(f"{source.name} holds no exchanges")


def _items(
    source: InputFile, on_problem: OnProblem, read_flows: FlowReader, redactor: Redactor
) -> Iterator[Exchange | Problem]:
    if _FLOWS.match(source.head):
        return _numbered(source, read_flows(source.chunks), partial(_imported, redactor))
    if _CASSETTE.search(source.head):
        return _numbered(source, cassette(source.name, source.whole()), partial(_through, redactor, from_vcr))
    if _DOCUMENT.match(source.head):
        return _document(source, redactor)
    return read_lines(source, on_problem)


def _document(source: InputFile, redactor: Redactor) -> Iterator[Exchange | Problem]:
    try:
        document = loads(source.whole())
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"{source.name}:{getattr(error, 'lineno', 1)}: {not_json(error)}") from None
    log = obj(obj(document).get("log"))
    if type(log.get("entries")) is list:
        importer = partial(from_har, by_mitmproxy="mitmproxy" in str(log.get("creator")))
        return _numbered(source, log["entries"], partial(_through, redactor, importer))
    if (recorded := interactions(document)) is not None:
        return _numbered(source, recorded, partial(_through, redactor, from_vcr))
    if type(document) is not list:
        document = [document]
    return _numbered(source, document, from_json)


def _numbered(
    source: InputFile, entries: Iterable[Any], convert: Callable[[Any, str], Exchange]
) -> Iterator[Exchange | Problem]:
    number = 0
    try:
        for number, entry in enumerate(entries, 1):
            yield converted(f"{source.name}#{number}", convert, entry)
    except UsageError:
        raise
    except ValueError as error:
        yield Problem(f"{source.name}#{number + 1}", str(error))


def _through(redactor: Redactor, importer: Callable[[Any], Capture], entry: Any, id: str) -> Exchange:
    return _imported(redactor, importer(entry), id)


def _imported(redactor: Redactor, capture: Capture, id: str) -> Exchange:
    url = capture.url
    redactor.learn(url, CIMultiDict(capture.request.headers))
    redactor.learn_cookies(CIMultiDict(capture.response.headers).getall("Set-Cookie", ()))
    skipped = Exchange(id, "", None, capture.status)
    if capture.method.upper() != "POST":
        return skipped  # a preflight or a listing can share an LLM call's URL
    if side_of("POST", url):
        with suppress(ValueError):  # only a replay has a use for it
            if request := request_body(url, _plain(capture.request)):
                return Exchange(id, url, request, capture.status, "", _plain(capture.response), capture.end)
    format = format_of(url)
    if not format:
        return skipped
    request = request_body(url, _plain(capture.request))
    body = _plain(capture.response)
    if request and not format.recognises(request):
        return skipped
    content_type = CIMultiDict(capture.response.headers).get("Content-Type", "")
    return Exchange(id, url, request, capture.status, content_type, body, capture.end)


def _plain(message: CapturedMessage) -> bytes | None:
    """Some tools decompress a body and keep its Content-Encoding, and some do the opposite."""
    body = message.body
    if not body or re.match(rb'\s*(\{\s*["}]|\[\s*[{\]]|data:|event:)', body):
        return body
    if is_sound_start(body):
        return body
    encoding = CIMultiDict(message.headers).get("Content-Encoding", "").strip()
    if body.startswith(GZIP_MAGIC):
        encoding = "gzip"
    try:
        return decompressed(body, encoding) or body
    except TooLarge as error:
        raise ValueError(f"a body {error}") from None
    except ValueError:
        if re.search(rb"[\x00-\x08]", body):
            raise
        return body


def _without_keys(exchange: Exchange, redactor: Redactor) -> Exchange:
    """A provider's error can quote the key that it rejected, and so can any later exchange."""
    redactor.learn(exchange.url, CIMultiDict())
    if exchange.request and (ask := read_ask(exchange.url, exchange.request)):
        redactor.learn_body(ask)
    base, _, query = exchange.url.partition("?")
    url = f"{re.sub('(?<=//)[^/]*@', '', base)}?{harmless_query(query)}".removesuffix("?")
    exchange = replace(exchange, url=url)
    clean = replace(
        exchange,
        url=redactor.name(url),
        request=redactor.request(exchange.request),
        body=exchange.body and with_text(exchange.body, redactor.body),
        record=exchange.record and redactor.record(exchange.record),
    )
    if clean == exchange:
        return exchange
    return replace(clean, original=(exchange, redactor.verdict))
