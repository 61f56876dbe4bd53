"""Remembers the credentials that pass, and takes them out of whatever is logged, stored or shown."""

import logging
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from msgspec.structs import replace as changed

from shim.judge import Signal, Verdict
from shim.records import credentials
from shim.records.fragments import PIECE, Fragments, Span, bare
from shim.records.record import Answered, Asked, Record
from shim.text import without_keys
from shim.wire import Ask
from shim.wire.binary import with_text
from shim.wire.jsonish import as_text, loads

MARK = "[redacted]"
ROOM = 100_000  # characters of credentials that are remembered, and as many again of cookies
_LONGEST = 16_384
_IN_BODY = 10  # a body is long and must replay, so a chance match is likelier there and costs more
_MEMBER = re.compile(r'"(\w{1,40})": ?"([^"\\]*+(?:\\.[^"\\]*+)*+)')
_BEFORE_CUT = re.compile(r"(?<![\w+/-])[\w+/-]{4,12}(?=[…';]|$)")
_JOINER = re.compile(r"(?:[-_.+=~]|\\*/|%\w\w|\\+u00(?:2[bBdDeEfF]|3[dD]|5[fF]))*")


class Redactor:
    """`own` are keys that are never forgotten. Of the rest, the one unused for longest goes first."""

    def __init__(self, own: Iterable[str] = ()) -> None:
        self._fragments = Fragments()
        self._short: Counter[str] = Counter()  # too short to be found by their parts
        # Apart, because some providers set a new cookie with every response.
        self._seen: dict[bool, OrderedDict[str, list[str]]] = {False: OrderedDict(), True: OrderedDict()}
        self._size: Counter[bool] = Counter()
        self._set_cookies: deque[str] = deque(maxlen=256)  # read only when there is something to redact
        self._own: set[str] = set()
        self.name = lru_cache(maxsize=256)(self._name)
        self.keep(own)

    @property
    def knows_any(self) -> bool:
        return bool(self._fragments or self._short or self._set_cookies)

    def keep(self, keys: Iterable[str]) -> None:
        for key in set(keys) - self._own:
            self._own.add(key)
            self._add([key])

    def learn(self, url: str, headers: Mapping[str, str]) -> None:
        """From a request. For one like an earlier one, this is a look-up for each header."""
        for name in filter(credentials.is_header, headers):
            for value in headers.getall(name) if hasattr(headers, "getall") else [headers[name]]:
                self._learn(name, value)
        if "?" in url or "@" in url:
            self._learn("", url)

    def learn_body(self, ask: Ask) -> None:
        for name, value in credentials.in_body(ask.body):
            self._learn(name, value)
        for value in ask.secrets:
            self._learn("authorization", value)

    def learn_cookies(self, set_cookies: Iterable[str]) -> None:
        self._set_cookies.extend(set_cookies)

    def _learn(self, name: str, value: str) -> None:
        """`name` is that of a header or a field, and empty for a URL."""
        is_cookie = name.lower().endswith("cookie")
        value = value[:_LONGEST]
        seen = self._seen[is_cookie]
        if value in seen:
            seen.move_to_end(value)
            return
        if name:
            seen[value] = self._add(credentials.in_header(name, value))
        else:
            seen[value] = self._add(credentials.in_url(value))
        self._size[is_cookie] += len(value)
        while self._size[is_cookie] > ROOM:
            oldest, keys = seen.popitem(last=False)
            self._size[is_cookie] -= len(oldest)
            self._remove(keys)

    def _add(self, offered: list[str]) -> list[str]:
        keys = [key for key in offered if not credentials.is_placeholder(key)]
        for key in keys:
            self._fragments.add(key)
            if len(bare(key)) < _IN_BODY:
                self._short[key] += 1
            self.name.cache_clear()
        return keys

    def _remove(self, keys: list[str]) -> None:
        for key in keys:
            self._fragments.remove(key)
            if key in self._short:
                self._short -= Counter([key])

    def _read_cookies(self) -> None:
        while self._set_cookies:
            self._learn("set-cookie", self._set_cookies.popleft())

    def _name(self, text: str) -> str:
        """A model, a conversation or a URL. Every call has them, so `name` caches this."""
        return self._without(text, self._fragments.find(text, _IN_BODY))

    def text(self, text: str) -> str:
        """Evidence, a log line or a program's output. Keys of well-known shapes go too, seen or not."""
        self._read_cookies()
        return without_keys(self._without(text, self._fragments.find(text, PIECE)))

    def body(self, body: str) -> str:
        """A body in any framing, whole or cut. JSON stays JSON, and all else stays as it was."""
        self._read_cookies()
        # First, while each delta is still whole enough to be joined with its neighbours.
        body = self._without(body, self._across_events(body))
        return self._without(body, self._fragments.find(body, _IN_BODY))

    def _across_events(self, body: str) -> list[list[Span]]:
        """A stream spells a key out over many events, in members of the same name."""
        members: dict[str, list[Span]] = defaultdict(list)
        for member in _MEMBER.finditer(body):
            members[member[1]].append(member.span(2))
        runs = []
        for spans in members.values():
            if found := self._fragments.find("".join([body[a:b] for a, b in spans]), _IN_BODY):
                origin = [at for a, b in spans for at in range(a, b)]
                places = [[(origin[a], origin[b - 1] + 1) for a, b in run] for run in found]
                runs += [[(a, b) for a, b in run if '"' not in body[a:b]] for run in places]
        return sorted(runs)

    def _without(self, text: str, runs: list[list[Span]]) -> str:
        """Each run becomes one mark. Its line breaks and the JSON around its parts stay."""
        cuts = sorted((a, b, (a, b) == run[0]) for run in runs for a, b in run if '"' not in text[a:b])
        kept = []
        done = 0
        for start, end, first in cuts:
            if first:
                kept += [text[done:start], MARK]
            else:
                kept.append(_between_parts(text[done:start]))
            done = end
        text = "".join(kept) + text[done:]
        for key in list(self._short):
            text = text.replace(key, MARK)
        return text

    def request(self, body: Any) -> Any:
        """A parsed body. It is the same object unless it held a key."""
        self._read_cookies()
        text = as_text(body)
        clean = self._without(text, self._fragments.find(text, _IN_BODY))
        if clean == text:
            return body
        if isinstance(body, str):
            return clean
        try:
            return loads(clean)
        except ValueError:  # the key stood there as a number
            return loads(re.sub(r"(?<=[:,\[])[-\d.]*\[redacted\][\d.]*(?=[,}\]])", "0", clean))

    def verdict(self, verdict: Verdict) -> Verdict:
        claimed = verdict.claimed and self.name(verdict.claimed)
        if not verdict.signals and claimed == verdict.claimed:
            return verdict
        signals = tuple(map(self._signal, verdict.signals))
        return replace(verdict, claimed=claimed, signals=signals)

    def _signal(self, signal: Signal) -> Signal:
        detail = self._evidence(signal.detail)
        texts = {name: self._evidence(fact) for name, fact in signal.facts.items() if isinstance(fact, str)}
        # A key may be known only by the words around it, which a fact does not have.
        if detail != signal.detail:
            texts = {name: text if text in detail else MARK for name, text in texts.items()}
        return replace(signal, detail=detail, facts=signal.facts | texts)

    def _evidence(self, detail: str) -> str:
        """The client is told the same sentence, so it comes already cut, perhaps just inside a key."""

        def hidden(stump: re.Match[str]) -> str:
            return MARK if self._fragments.starts_one(stump[0]) else stump[0]

        return _BEFORE_CUT.sub(hidden, self.text(detail))

    def response(self, response: Answered) -> Answered:
        if response.body_base64:
            return changed(response, body_base64=with_text(response.body_base64, self.body))
        if not response.body:
            return response
        return changed(response, body=self.body(response.body))

    def record(self, record: Record) -> Record:
        """For one that was made before all of its keys were known."""
        attempts = [
            changed(tried, verdict=self.verdict(tried.verdict), response=self.response(tried.response))
            for tried in record.attempts
        ]
        return changed(
            record,
            request=Asked(self.name(record.request.url), self.request(record.request.body)),
            response=self.response(record.response),
            verdict=self.verdict(record.verdict),
            attempts=attempts,
        )

    def filter(self, record: logging.LogRecord) -> bool:
        """Makes this a filter for loggers and their handlers. An exception's text can quote anything."""
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # logging would report that, and print the arguments
            message = f"{record.msg} {record.args}"
        record.msg = self.text(message)
        record.args = ()
        if record.exc_info:
            traceback = logging.Formatter().formatException(record.exc_info)
            if (clean := self.text(traceback)) != traceback:
                record.exc_info = None
                record.exc_text = clean
                record.fields = {**getattr(record, "fields", {}), "traceback": clean}
        return True


def _between_parts(gap: str) -> str:
    """What stands between two characters of a key, less the key's own punctuation at either end."""
    parts = gap.split('"')
    for end in (0, -1):
        if _JOINER.fullmatch(parts[end]):
            parts[end] = ""
    return '"'.join(parts)
