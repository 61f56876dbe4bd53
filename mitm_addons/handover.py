"""Hands a flow to the engine on loopback, and hides the detour afterwards.

mitmproxy's own stream callback cannot pause a stream, notice silence or retry, so the engine does.
"""

from mitmproxy import ctx, http
from yarl import URL

from shim.config.hosts import host_and_port
from shim.mitm_addons import internals
from shim.server.asks import MAX_BODY
from shim.server.engine import Engine
from shim.wire import Failure, error_json, format_of

_SMALL = 1 << 20  # up to here, a body is cheaper to pass in one piece
_ADDRESSED = "shim-addressed"
_LONGEST_SILENCE = 24 * 3600  # the guard decides what a stall is


def _declared(message: http.Message) -> int | None:
    length = message.headers.get("Content-Length", "")
    if not length.isdecimal():
        return None
    return int(length)


def may_be_large(message: http.Message) -> bool:
    if (length := _declared(message)) is not None:
        return length > _SMALL
    return isinstance(message, http.Response) or "Transfer-Encoding" in message.headers


def is_oversized_call(request: http.Request) -> bool:
    return (_declared(request) or 0) > MAX_BODY and request.method == "POST" and bool(format_of(request.path))


def passed_on(chunk: bytes) -> list[bytes]:
    """What a stream callback returns. An empty chunk marks the end, and must not be sent as one."""
    if not chunk:
        return []
    return [chunk]


def stream(message: http.Message) -> None:
    """A body that turns out to be small is kept on its flow too, to be read and saved."""
    kept = bytearray()

    def keep(chunk: bytes) -> list[bytes]:
        if len(kept) <= _SMALL:
            kept.extend(chunk)
            if not chunk:  # the end
                message.raw_content = bytes(kept)
        return passed_on(chunk)

    message.stream = message.stream or keep


def prepare() -> None:
    ctx.options.connection_strategy = "lazy"  # or CONNECT fails offline
    internals.allow_silence(_LONGEST_SILENCE)


def hand_over(flow: http.HTTPFlow, engine: Engine) -> None:
    if is_oversized_call(flow.request):  # the engine refuses it by its headers alone
        flow.request.stream = True
        flow.request.headers.pop("Expect", None)  # or mitmproxy asks for the body
    addressed = internals.address_of(flow.request)
    flow.metadata[_ADDRESSED] = tuple(addressed)
    origin = f"{flow.request.scheme}://{host_and_port(addressed.host, addressed.port)}"
    flow.request.headers.update(engine.access.hop_headers(origin))
    hop = addressed._replace(scheme=b"http", host=URL(engine.url).host or "", port=engine.port)
    internals.readdress(flow.request, hop)
    internals.skip_upstream_proxy(flow)  # which cannot reach our loopback


def is_handed_over(flow: http.HTTPFlow) -> bool:
    return _ADDRESSED in flow.metadata


def refuse(flow: http.HTTPFlow, failure: Failure) -> None:
    body = error_json(flow.request.path, failure)
    flow.response = http.Response.make(failure.status, body, {"Content-Type": "application/json"})


def restore(flow: http.HTTPFlow) -> bool:
    """Give a request its own address again. False if the flow is not in the engine's hands."""
    if not (addressed := flow.metadata.pop(_ADDRESSED, None)):
        return False
    request = flow.request
    internals.readdress(request, internals.RawAddress(*addressed))
    del request.headers["x-shim-hop"], request.headers["x-shim-origin"]
    return True


def take_back(flow: http.HTTPFlow) -> bool:
    """Call in `responseheaders` and in `error`. Gives what `restore` does."""
    if not restore(flow):
        return False
    if flow.response:
        flow.response.stream = flow.response.stream or may_be_large(flow.response)
    elif flow.killable:
        flow.kill()  # a broken connection must not turn into mitmproxy's 502 page
    return True
