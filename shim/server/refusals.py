"""The answers that the server itself gives in place of a provider's."""

from aiohttp import web

from shim.guard.delivery import TRY_AGAIN
from shim.wire import FORMATS, Failure, Format, format_of
from shim.wire.formats import DEFAULT
from shim.wire.formats.side import side_of
from shim.wire.jsonish import dumps

DRAINING = Failure(503, "shim: the proxy is shutting down; the request was not sent", "shim_shutdown")


def challenge(status: int) -> dict[str, str]:
    """The headers that let a browser or curl offer the token."""
    if status == 401:
        return {"WWW-Authenticate": 'Basic realm="shim"'}
    return {}


def refusal(request: web.BaseRequest, failure: Failure) -> web.Response:
    response = web.Response(
        status=failure.status,
        body=_error_body(request, failure),
        content_type="application/json",
    )
    # Elsewhere a login cannot work, and a browser that tries its own on /favicon.ico would then forget it.
    if request.raw_path.startswith("/_shim"):
        response.headers.update(challenge(failure.status))
    if not request.content.is_eof():
        response.force_close()  # the rest of the request is still to come, and will not be read
    return response


def _error_body(request: web.BaseRequest, failure: Failure) -> bytes:
    return dumps(_expected_format(request).error_body(failure))


def _expected_format(request: web.BaseRequest) -> Format:
    """The one whose errors the client can read."""
    url = request.raw_path
    if format := format_of(url) or side_of(request.method, url, request.headers):
        return format
    for format in FORMATS.values():
        if format.is_providers(request.path, request.headers):
            return format
    return DEFAULT


def try_again(request: web.BaseRequest, failure: Failure) -> web.Response:
    """For trouble of the proxy's own."""
    response = refusal(request, failure)
    response.headers.update(TRY_AGAIN)
    response.force_close()  # the retry may then reach another proxy, and this one gets a descriptor back
    return response
