"""The answers that the server itself gives in place of a provider's."""

from aiohttp import web

from shim.guard.delivery import TRY_AGAIN
from shim.wire import Failure, error_json, format_of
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
    if "amz-sdk-request" in request.headers and not format_of(request.raw_path):
        return dumps({"message": failure.message})  # AWS's SDKs show no other field
    return error_json(request.raw_path, failure)


def try_again(request: web.BaseRequest, failure: Failure) -> web.Response:
    """For trouble of the proxy's own."""
    response = refusal(request, failure)
    response.headers.update(TRY_AGAIN)
    response.force_close()  # the retry may then reach another proxy, and this one gets a descriptor back
    return response
