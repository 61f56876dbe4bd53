"""Turns a client's request into the one that a target gets."""

import re
from functools import lru_cache
from urllib.parse import quote, unquote

from yarl import URL

from shim.config.settings import BUILT_IN
from shim.guard.headers import for_another_origin
from shim.guard.target import SIMULATOR_URL, Target, same_origin
from shim.guard.upstream import Request, Response, Upstream
from shim.records.credentials import harmless_query

_HOSTS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")
_DEPLOYMENT = re.compile(r"(?<=/openai)/deployments/([^/]+)")
_RESOURCE = re.compile(r"^$|/openai(/deployments/.+)?$")  # a base path that still lacks its API
_AZURE_VERSION = "api-version"
_STABLE_VERSION = "2024-10-21"  # a deployment's URL is a 404 without one
_CHAT = "/chat/completions"
_RESPONSES = "/responses"
ENDPOINTS = (_CHAT, _RESPONSES)
_VERSION = re.compile(r"/v\d+[a-z\d]*(?=/|$)")


def is_azure(url: URL) -> bool:
    by_path = url.raw_path.rstrip("/") == "/openai" or _deployment(url)
    return bool(by_path) or _AZURE_VERSION in url.query or (url.host or "").endswith(_HOSTS)


def _deployment(url: URL) -> str:
    if found := _DEPLOYMENT.search(url.raw_path):
        return unquote(found[1])
    return ""


def with_deployment(path: str, name: str) -> str:
    return _DEPLOYMENT.sub(f"/deployments/{quote(name, safe='')}", path, count=1)


def fallback_url(base: URL, asked: URL, endpoint: str, model: str) -> URL:
    """Where the Azure resource at `base` takes a call that was first sent to `asked`."""
    path = base.raw_path.rstrip("/")
    version = base.query.get(_AZURE_VERSION) or asked.query.get(_AZURE_VERSION, "")
    root = path.rpartition("/openai")[0] + "/openai"
    if not path and asked.raw_path == "/models" + endpoint:  # Foundry's API for other makers' models
        path = "/models"
    elif _deployment(base) and endpoint == _CHAT:
        path = path.removesuffix(_CHAT)  # the portal shows the whole URL
        if not _is_dated(version):
            version = _STABLE_VERSION
    elif _RESOURCE.search(path) and _is_dated(version):
        path = root
        if endpoint == _CHAT:
            path += f"/deployments/{quote(model, safe='')}"
    elif _RESOURCE.search(path):
        path = f"{root}/v1"
    if path.endswith("/v1") and _is_dated(version):
        version = ""
    url = base.with_path(path + endpoint, encoded=True, keep_query=True).without_query_params(_AZURE_VERSION)
    if version:
        return url.update_query({_AZURE_VERSION: version})
    return url


def _is_dated(version: str) -> bool:
    """The v1 API takes only `v1` and `preview`, and the older one only dates."""
    return version[:1].isdigit()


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
            headers = for_another_origin(headers)
            query = harmless_query(query)
        url, model = _at_fallback(asked, path, query, target)
    if target.key and "key" in url.query and "key" not in target.url.query:
        url = url.without_query_params("key")
    request = Request(url, target.sign(headers, format.key_header), asked.body, asked.ask, target.route)
    request.site = asked.site
    request.resign = target.resigns(asked.headers, elsewhere)
    request.refusal = target.refusal
    if not (model and format.traffic.takes_upstream_model):
        return request
    path, body = format.with_model(url.raw_path, asked.ask.body, model)
    if not _deployment(target.url):
        path = with_deployment(path, model)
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
    if endpoint in ENDPOINTS:
        deployment = _deployment(asked.url)
        from_azure = is_azure(asked.url) or "api-key" in asked.headers
        wants_api_key = (target.key_header or "").lower() == "api-key"
        if is_azure(base) or wants_api_key or (from_azure and same_origin(base, asked.url)):
            model = model or _deployment(base) or deployment
            return fallback_url(base, asked.url, endpoint, model or asked.ask.model), model
        if from_azure:
            return joined(base, "/v1" + endpoint), model or asked.ask.model or deployment
    if base.raw_path != "/":
        path = endpoint
    elif str(base.origin()) in BUILT_IN.values() and path.endswith(endpoint) and not _VERSION.match(path):
        path = "/v1" + endpoint  # the client's path has its own provider's prefix
    return joined(base, f"{path}?{query}"), model
