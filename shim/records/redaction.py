"""Remembers the credentials that pass, and takes them out of whatever is logged, stored or shown.

`credentials` says what a key is, `fragments` finds one in text, and `body_text` says what of a body is text.
Nothing else changes: a number stays a number, and JSON stays JSON. Whatever is judged is judged first.
"""

import asyncio
import logging
import re
from bisect import bisect_right
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import Any

from msgspec.structs import replace as changed
from multidict import MultiMapping

from shim.catalogue.keys import MARK, without_issued_keys, without_keys
from shim.judge import Signal, Verdict
from shim.process.waiting import settled
from shim.records import credentials
from shim.records.fragments import PIECE, FragmentRun, Fragments, Span
from shim.records.quotes import Quotes
from shim.records.record import LONGEST_MODEL, Answered, Asked, Record, Try
from shim.wire import Ask
from shim.wire.binary import with_text
from shim.wire.jsonish import as_text, loads

# A string, and the numbers and punctuation after it. A cut one ends with its line or its binary frame.
_STRING = re.compile(
    r'"([^"\\\n\uffff]*+(?:\\[^\n\uffff][^"\\\n\uffff]*+)*+)"?'
    r"((?:[\s0-9.eE+\-:,\[\]{}]*[:,\[\]{}]\s*|(?:true|false|null)\b|-?[0-9.]+\Z)*+)"
)
_BEFORE_VALUE = re.compile(r"\s*:\s*")
ROOM = 100_000  # characters of credentials that are remembered, and as many again of cookies
_LONGEST = 16_384
_IN_BODY = 10  # a body is long and must replay, so a chance match is likelier there and costs more
_AT_ONCE = 1 << 16  # bytes of bodies that are redacted in a few milliseconds
_BEFORE_CUT = re.compile(r"(?<![\w+/-])[\w+/-]{4,12}(?=[…';]|$)")
_JOINER = re.compile(r"(?:[-_.+=~]|\\*/|%\w\w|\\+u00(?:2[bBdDeEfF]|3[dD]|5[fF]))*")


def find_in_text(body: str, find: Callable[[str], list[FragmentRun]]) -> list[FragmentRun]:
    """What `find` finds in the strings of a body in any framing, and in whatever of it is not JSON."""
    members, others = _texts(body)
    runs = _find_in(body, others, '"', find)
    for spans in members.values():
        runs += _find_in(body, spans, "", find)  # a stream spells a word out over members of one name
    return runs


def _texts(body: str) -> tuple[dict[str, list[Span]], list[Span]]:
    """The strings that are members' values, by name; and all other text."""
    members: dict[str, list[Span]] = defaultdict(list)
    others = []
    done = 0
    name = ""
    for string in _STRING.finditer(body):
        if string.start() > done:
            others.append((done, string.start()))
            name = ""
        if name:
            members[name].append(string.span(1))
        else:
            others.append(string.span(1))
        done = string.end()
        name = string[1] if _BEFORE_VALUE.fullmatch(string[2]) else ""
    others.append((done, len(body)))
    return members, others


def _find_in(
    body: str, spans: list[Span], between: str, find: Callable[[str], list[FragmentRun]]
) -> list[FragmentRun]:
    found = find(between.join([body[start:end] for start, end in spans]))
    if not found:
        return []
    offsets = [0, *accumulate(end - start + len(between) for start, end in spans)]
    runs = []
    for run in found:
        places = []
        for start, end in run:
            index = bisect_right(offsets, start) - 1
            shift = spans[index][0] - offsets[index]
            if end + shift <= spans[index][1]:
                places.append((start + shift, end + shift))
        runs.append(places)
    return runs


class Redactor:
    """`own` are keys that are never forgotten. Of the rest, the one unused for longest goes first."""

    def __init__(self, own: Iterable[str] = ()) -> None:
        self._fragments = Fragments()
        # Apart, because some providers set a new cookie with every response.
        self._seen: dict[bool, OrderedDict[str, list[str]]] = {False: OrderedDict(), True: OrderedDict()}
        self._size: Counter[bool] = Counter()
        self._set_cookies: deque[str] = deque(maxlen=256)  # read only when there is something to redact
        self._own: set[str] = set()
        self.name = lru_cache(maxsize=256)(self._name)
        self.keep(own)

    def keep(self, keys: Iterable[str]) -> None:
        for key in set(keys) - self._own:
            self._own.add(key)
            self._add([key])

    def learn(self, url: str, headers: MultiMapping[str]) -> None:
        """From a request. For one like an earlier one, this is a look-up for each credential."""
        for name in credentials.headers_among(tuple(headers)):
            for value in headers.getall(name):
                self._learn(name, value)
        if "?" in url or "@" in url:
            self._learn("", url)

    def learn_body(self, ask: Ask) -> None:
        for name, value in credentials.in_body(ask.body):
            self._learn("cookie" if name.lower() == "cookie" else "authorization", value)
        for value in ask.secrets:
            self._learn("authorization", value)

    def learn_cookies(self, set_cookies: Iterable[str]) -> None:
        self._set_cookies.extend(set_cookies)

    def _learn(self, name: str, value: str) -> None:
        """`name` is that of a header, and empty for a URL."""
        is_cookie = name.lower().endswith("cookie")
        value = value[:_LONGEST]
        seen = self._seen[is_cookie]
        entry = f"{name} {value}"  # what is a key under one name is a label under another
        if entry in seen:
            seen.move_to_end(entry)
            return
        if name:
            seen[entry] = self._add(credentials.in_header(name, value))
        else:
            seen[entry] = self._add(credentials.in_url(value))
        self._size[is_cookie] += len(entry)
        while self._size[is_cookie] > ROOM:
            oldest, keys = seen.popitem(last=False)
            self._size[is_cookie] -= len(oldest)
            self._remove(keys)

    def _add(self, offered: list[str]) -> list[str]:
        keys = [key for key in offered if not credentials.is_placeholder(key)]
        for key in keys:
            self._fragments.add(key)
            self.name.cache_clear()
        return keys

    def _remove(self, keys: list[str]) -> None:
        for key in keys:
            self._fragments.remove(key)

    def _read_cookies(self) -> None:
        while self._set_cookies:
            self._learn("set-cookie", self._set_cookies.popleft())

    def _find(self, text: str) -> list[FragmentRun]:
        """In what must stay as it is unless it holds a key."""
        return self._fragments.find(text, _IN_BODY) + _url_passwords(text, examples=False)

    def _name(self, text: str) -> str:
        """A model, a conversation or a URL. Every call has them, so `name` caches this."""
        return _without(text, self._find(text))

    def model(self, ask: Ask) -> str:
        """As it is stored and shown. A client can put anything there, and at any length."""
        return self.name(ask.model[:LONGEST_MODEL])

    def id(self, text: str) -> str:
        """A provider's id of a request. Each is new, so it would only crowd the cache of `name`."""
        if runs := self._find(text):
            return _without(text, runs)
        return text

    def text(self, text: str) -> str:
        """Evidence, a log line or a program's output. Keys of well-known shapes go too, seen or not."""
        self._read_cookies()
        runs = self._fragments.find(text, PIECE) + _url_passwords(text, examples=True)
        return without_keys(_without(text, runs))

    def body(self, body: str) -> str:
        """A body in any framing, whole or cut."""
        self._read_cookies()
        return self._body(body)

    def _body(self, body: str) -> str:
        if self._fragments or "@" in body:
            body = _without(body, find_in_text(body, self._find))
        return without_issued_keys(body)

    def request(self, body: Any) -> Any:
        """A parsed body. It is the same object unless it held a key."""
        self._read_cookies()
        return self._request(body)

    def _request(self, body: Any) -> Any:
        text = as_text(body)
        clean = self._body(text)
        if clean == text:
            return body
        if isinstance(body, str):
            return clean
        return loads(clean)

    def verdict(self, verdict: Verdict, ask: Ask | None = None) -> Verdict:
        """With `ask`, what the provider quoted of that request goes too."""
        claimed = verdict.claimed and self.name(verdict.claimed)
        if not verdict.signals and claimed == verdict.claimed:
            return verdict
        signals = tuple(map(self._signal, verdict.signals))
        if ask:
            signals = tuple(map(Quotes(ask).left_out, signals))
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

    def _response(self, response: Answered) -> Answered:
        if response.body_base64:
            return changed(response, body_base64=with_text(response.body_base64, self._body))
        if not response.body:
            return response
        return changed(response, body=self._body(response.body))

    def _bodies(self, record: Record) -> Record:
        """It only reads what is known, so any thread may run it."""
        return changed(
            record,
            request=Asked(record.request.url, self._request(record.request.body)),
            response=self._response(record.response),
            attempts=[changed(tried, response=self._response(tried.response)) for tried in record.attempts],
        )

    async def bodies(self, record: Record, request_size: int) -> Record:
        """The record with its bodies redacted. Large ones go to a thread, so that other calls flow on."""
        self._read_cookies()
        if request_size + _size_of_responses(record) <= _AT_ONCE:
            return self._bodies(record)
        return await settled(asyncio.get_running_loop().run_in_executor(None, self._bodies, record))

    def record(self, record: Record) -> Record:
        """For one that was made before all of its keys were known."""
        self._read_cookies()
        record = self._bodies(record)
        return changed(
            record,
            request=Asked(self.name(record.request.url), record.request.body),
            verdict=self.verdict(record.verdict),
            attempts=[self._attempt(tried) for tried in record.attempts],
        )

    def _attempt(self, tried: Try) -> Try:
        return changed(
            tried,
            verdict=self.verdict(tried.verdict),
            request_id=tried.request_id and self.id(tried.request_id),
            response_id=tried.response_id and self.id(tried.response_id),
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


def _size_of_responses(record: Record) -> int:
    responses = [record.response, *(tried.response for tried in record.attempts)]
    return sum(len(response.body or response.body_base64 or "") for response in responses)


def _url_passwords(text: str, examples: bool) -> list[FragmentRun]:
    """A password in a URL is known by its place, even if it was never seen before."""
    if "@" not in text:
        return []
    runs = []
    for url in credentials.URL_PASSWORD.finditer(text):
        if examples or not credentials.is_example_password(url[2]):
            runs.append([(at, at + 1) for at in range(*url.span(2))])
    return runs


def _without(text: str, runs: list[FragmentRun]) -> str:
    """Each run becomes one mark. Its line breaks and the JSON around its parts stay."""
    cuts = []
    for run in runs:
        places = [(start, end) for start, end in run if '"' not in text[start:end]]
        cuts += [(start, end, index > 0) for index, (start, end) in enumerate(places)]
    kept = []
    done = 0
    for start, end, goes_on in sorted(cuts):
        if start < done:  # two runs overlap
            pass
        elif goes_on:
            kept.append(_between_parts(text[done:start]))
        else:
            kept += [text[done:start], MARK]
        done = max(done, end)
    return "".join(kept) + text[done:]


def _between_parts(gap: str) -> str:
    """What stands between two characters of a key, less the key's own punctuation at either end."""
    parts = gap.split('"')
    for end in (0, -1):
        if _JOINER.fullmatch(parts[end]):
            parts[end] = ""
    return '"'.join(parts)
