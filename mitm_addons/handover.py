"""Hands a flow to the engine on loopback, and hides the detour afterwards.

mitmproxy's own stream callback cannot pause a stream, notice silence or retry, so the engine does.
"""

from mitmproxy import connection, ctx, http
from yarl import URL

from shim.mitm_addons import bodies, internals
from shim.server.engine import Engine
from shim.wire import Failure, error_json

_ADDRESSED = "shim-addressed"
_LONGEST_SILENCE = 24 * 3600  # the guard decides what a stall is


def prepare() -> None:
    ctx.options.connection_strategy = "lazy"  # or CONNECT fails offline
    internals.allow_silence(_LONGEST_SILENCE)


def hand_over(flow: http.HTTPFlow, engine: Engine) -> None:
    if bodies.is_oversized_call(flow.request):  # the engine refuses it by its headers alone
        flow.request.stream = True
        flow.request.headers.pop("Expect", None)  # or mitmproxy asks for the body
    data = flow.request.data  # the properties would rewrite the Host header
    flow.metadata[_ADDRESSED] = (data.scheme, data.host, data.port, data.authority)
    origin = f"{flow.request.scheme}://{f'[{data.host}]' if ':' in data.host else data.host}:{data.port}"
    flow.request.headers.update(engine.access.hop_headers(origin))
    data.scheme, data.host, data.port = b"http", URL(engine.url).host or "", engine.port
    if flow.server_conn.via:  # an upstream proxy cannot reach our loopback
        flow.server_conn = connection.Server(address=(data.host, data.port))
        if not (flow.request.is_http2 or flow.request.is_http3):
            data.authority = b""  # or plain HTTP is sent as to a proxy, with its whole URL


def is_handed_over(flow: http.HTTPFlow) -> bool:
    return _ADDRESSED in flow.metadata


def refuse(flow: http.HTTPFlow, failure: Failure) -> None:
    body = error_json(flow.request.path, failure)
    flow.response = http.Response.make(failure.status, body, {"Content-Type": "application/json"})


def restore(flow: http.HTTPFlow) -> bool:
    """Give a request its own address again. False if the flow is not, or no longer, handed over."""
    if not (addressed := flow.metadata.pop(_ADDRESSED, None)):
        return False
    request = flow.request
    request.data.scheme, request.data.host, request.data.port, request.data.authority = addressed
    del request.headers["x-shim-hop"], request.headers["x-shim-origin"]
    return True


def take_back(flow: http.HTTPFlow) -> bool:
    """Call in `responseheaders` and in `error`. Gives what `restore` does."""
    if not restore(flow):
        return False
    if flow.response:
        flow.response.stream = flow.response.stream or bodies.may_be_large(flow.response)
    elif flow.killable:
        flow.kill()  # a broken connection must not turn into mitmproxy's 502 page
    return True
