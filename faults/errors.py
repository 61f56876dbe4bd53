"""Faults that answer in the provider's place, so the provider is never called."""

from dataclasses import replace
from math import ceil
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from shim.faults.base import Call, Duration, Fault, Response, Skip, Status, content_type, usual_failure

_PAGE = b"""<!DOCTYPE html>
<html><head><title>Service unavailable</title></head>
<body><h1>We'll be right back</h1><p>The gateway could not reach the origin server.</p></body></html>
"""


class HttpError(Fault):
    """An error status, with a body in the provider's own shape and words."""

    kind = "error"
    damages = True
    on_embeddings = True

    fault: Literal["http_error"] = "http_error"
    status: Status = 503
    """The HTTP status."""
    retry_after: Duration | None = None
    """Send `Retry-After` in whole seconds, and `retry-after-ms` too if that had to be rounded up."""
    message: str | None = None
    """The error's message, in place of the provider's usual one."""
    code: str | None = None
    """The error's code, such as `insufficient_quota`."""

    async def apply(self, call: Call) -> Response:
        call.fire()
        failure = usual_failure(call.ask, self.status, self.message, self.code)
        if self.retry_after is not None:
            failure = call.ask.format.with_wait(failure, self.retry_after)
        response = Response.error(call.ask, failure)
        if self.retry_after is not None:
            response.headers["Retry-After"] = str(ceil(self.retry_after))
            if self.retry_after % 1:
                response.headers["retry-after-ms"] = str(round(self.retry_after * 1000))
        return response


class ContextOverflow(Fault):
    """The request is refused as too long, in the provider's own words. A shorter one is accepted.

    The first model that the fault meets gets a small context window for the rest of the run, and other
    models keep theirs. In embeddings the window holds for each input. Gemini's embeddings cut an input
    instead, and so does Ollama without `truncate: false`, so the fault skips those.
    """

    kind = "error"
    damages = True
    on_embeddings = True

    fault: Literal["context_overflow"] = "context_overflow"
    window: PositiveInt | None = None
    """The tokens that fit, at four characters each. By default, nine tenths of the first request."""

    async def apply(self, call: Call) -> Response:
        ask = call.ask
        tokens = ask.format.prompt_tokens(ask)
        if not ask.format.too_long(ask, tokens, 0):
            raise Skip("this provider cuts a request that is too long")
        model, first_tokens = call.first((_model(call), tokens))
        if model != _model(call):
            raise Skip("the request is for another model")
        window = self.window or first_tokens * 9 // 10
        failure = ask.format.too_long(ask, tokens, window)
        if tokens <= window or not failure:
            raise Skip("the request fits the context window")
        call.fire()
        if ask.stream and (stream := ask.format.refusal_in_stream(ask, failure)):
            return Response.of(200, content_type(ask), stream)
        return Response.error(ask, failure)


class RetiredModel(Fault):
    """The model is gone, in the provider's own words. Other models still answer.

    It is the first model that the fault meets in a run. Name one with `when.model`.
    """

    kind = "error"
    damages = True
    on_embeddings = True

    fault: Literal["retired_model"] = "retired_model"

    async def apply(self, call: Call) -> Response:
        if call.first(_model(call)) != _model(call):
            raise Skip("the request is for another model")
        call.fire()
        return Response.error(call.ask, call.ask.format.retired(call.ask, call.request.url.path))


def _model(call: Call) -> tuple[str | None, str]:
    """A fallback may be the same model at another host. On Azure, only the path need name it."""
    url = call.request.url
    return url.host, call.ask.model or url.path


class ErrorIn200(Fault):
    """Status 200, with an error as the whole body or as a stream's only event."""

    kind = "error"
    damages = True
    on_embeddings = True

    fault: Literal["error_in_200"] = "error_in_200"
    status: Status = 503
    """The HTTP status whose error the body carries."""
    message: str | None = None
    """The error's message, in place of the provider's usual one."""

    async def apply(self, call: Call) -> Response:
        call.fire()
        ask = call.ask
        failure = usual_failure(call.ask, self.status, self.message)
        if ask.stream:
            return Response.of(200, content_type(ask), ask.format.error_event(ask, failure, first=True))
        return replace(Response.error(ask, failure), status=200)


class HtmlPage(Fault):
    """A gateway's web page in place of the response. With an error status, the verdict is `error`."""

    kind = "malformed"
    damages = True
    on_embeddings = True

    fault: Literal["html_page"] = "html_page"
    status: Annotated[int, Field(ge=200, le=599)] = 200
    """The HTTP status."""

    async def apply(self, call: Call) -> Response:
        call.fire()
        return Response.of(self.status, "text/html; charset=utf-8", _PAGE)
