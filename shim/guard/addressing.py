"""Turns a client's request into the one that a target gets."""

import re
from functools import lru_cache

from yarl import URL

from shim.config.settings import BUILT_IN
from shim.guard import azure
from shim.guard import headers as header
from shim.guard.target import SIMULATOR_URL, Target, same_origin
from shim.guard.upstream import Request, Response, Upstream
from shim.records.credentials import harmless_query

_VERSION = re.compile(r"/v\d+[a-z\d]*(?=/|$)")


@lru_cache(maxsize=256)
def joined(base: URL, rest: str) -> URL:
    """The request's path appended to a base URL, whose own path replaces the version segment."""
    path, _, query = rest.partition("?")
    if prefix := base.raw_path.rstrip("/"):
        if version := _VERSION.match(path):
            path = path[version.end() :]
        path = prefix + path
    own = [pair for pair in base.raw_query_string.split("&") if pair]
    names = {pair.partition("=")[0] for pair in own}
    query = "&".join(
        own + [pair for pair in query.split("&") if pair and pair.partition("=")[0] not in names]
    )
    return URL.build(
        scheme=base.scheme, authority=base.raw_authority, path=path, query_string=query, encoded=True
    )


def addressed(asked: Request, rest: str, target: Target, fallback: bool) -> Request:
    """The client's request as it goes to one target. Its credentials stay with the origin that it chose."""
    url = asked.url
    headers = asked.headers
    format = asked.ask.format
    model = target.model
    elsewhere = fallback and not same_origin(target.url, url)
    if fallback:
        path, _, query = rest.partition("?")
        if elsewhere:
            headers = header.for_another_origin(headers)
            query = harmless_query(query)
        url, model = _at_fallback(asked, path, query, target)
    if target.key and "key" in url.query and "key" not in target.url.query:
        url = url.without_query_params("key")
    request = Request(url, target.sign(headers, format.key_header), asked.body, asked.ask, target.route)
    request.resign = target.resigns(asked.headers, elsewhere)
    request.refusal = target.refusal
    if not (model and format.chat):  # an upstream's `model` is a chat model
        return request
    path, body = format.with_model(url.raw_path, asked.ask.body, model)
    if not azure.deployment(target.url):
        path = azure.with_deployment(path, model)
    return request.with_body(body, url.with_path(path, encoded=True, keep_query=True))


def sealing(upstream: Upstream) -> Upstream:
    """For faults in front of a live provider: tells them which requests they must not edit."""

    async def send(request: Request) -> Response:
        is_live = request.url.host != SIMULATOR_URL.host
        request.sealed = is_live and request.signed_by_client
        return await upstream(request)

    return send


def _at_fallback(asked: Request, path: str, query: str, target: Target) -> tuple[URL, str | None]:
    """The call's URL at a fallback, and the model to ask for there if the body's will not do."""
    base = target.url
    model = target.model
    endpoint = asked.ask.format.endpoint(path)
    if endpoint in azure.ENDPOINTS:
        deployment = azure.deployment(asked.url)
        from_azure = azure.is_azure(asked.url) or "api-key" in asked.headers
        wants_api_key = (target.key_header or "").lower() == "api-key"
        if azure.is_azure(base) or wants_api_key or (from_azure and same_origin(base, asked.url)):
            model = model or azure.deployment(base) or deployment
            return azure.fallback_url(base, asked.url, endpoint, model or asked.ask.model), model
        if from_azure:
            return joined(base, "/v1" + endpoint), model or asked.ask.model or deployment
    if base.raw_path != "/":
        path = endpoint
    elif str(base.origin()) in BUILT_IN.values() and path.endswith(endpoint) and not _VERSION.match(path):
        path = "/v1" + endpoint  # the client's path has its own provider's prefix
    return joined(base, f"{path}?{query}"), model
