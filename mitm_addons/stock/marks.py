"""Writes verdicts on flows, where mitmweb and the mitmproxy console show them."""

import logging

from mitmproxy import http
from multidict import CIMultiDict

from shim.config.settings import Settings
from shim.guard.attempt.saved import read_saved
from shim.guard.recorded import Past
from shim.records.phrase import in_words
from shim.records.record import Record
from shim.records.redaction import Redactor
from shim.text import printable
from shim.wire import End, read_ask

_PREFIX = "shim: "
_RECOVERED = ":warning:"
_DEGRADED = ":red_circle:"

log = logging.getLogger("shim")


def mark(flow: http.HTTPFlow, kind: str, detail: str, degraded: bool) -> None:
    verdict = _PREFIX + kind
    if detail:
        verdict += printable(f": {detail}")
    theirs = [line for line in flow.comment.splitlines() if not line.startswith(_PREFIX)]
    if _PREFIX in flow.comment and flow.marked in (_RECOVERED, _DEGRADED):
        flow.marked = ""  # a replayed flow gets a new verdict
    flow.comment = "\n".join([*theirs, verdict])
    if degraded:
        if not flow.marked:
            flow.marked = _RECOVERED if kind == "ok" else _DEGRADED
        log.warning("%s [%s]", verdict, printable(flow.request.host + flow.request.path.partition("?")[0]))


def mark_live(flow: http.HTTPFlow, record: Record) -> None:
    mark(flow, record.kind, in_words(record), record.kind not in ("ok", "cancelled") or record.recovered)


def mark_saved(flow: http.HTTPFlow, settings: Settings, past: Past) -> None:
    request = flow.request
    response = flow.response
    if not response or response.raw_content is None:
        return mark(flow, "unjudged", "the flow holds no response body", bool(flow.error))
    try:
        ask = read_ask(request.path, request.content or b"")
        body = response.content or b""
    except ValueError:
        return mark(flow, "unjudged", "a body cannot be read", False)
    assert ask
    end: End = "aborted" if flow.error else "complete"
    contract = settings.contract_for(settings.policy_for(ask.model, request.host))
    verdict = past.judge(ask, read_saved(ask, body, response.status_code, end), contract)
    redactor = Redactor()
    redactor.learn(request.url, CIMultiDict(request.headers.items(multi=True)))
    redactor.learn_body(ask)
    redactor.learn_cookies(response.headers.get_all("Set-Cookie"))
    verdict = redactor.verdict(verdict)
    detail = verdict.evidence
    if verdict.silent:
        detail = f"silent: {detail}"
    return mark(flow, verdict.kind, detail, degraded=verdict.kind != "ok")
