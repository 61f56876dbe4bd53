"""Azure OpenAI's URLs, which name the model in the path and the API's version in the query."""

import re
from urllib.parse import quote, unquote

from yarl import URL

_HOSTS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")
_DEPLOYMENT = re.compile(r"(?<=/openai)/deployments/([^/]+)")
_RESOURCE = re.compile(r"^$|/openai(/deployments/.+)?$")  # a base path that still lacks its API
_VERSION = "api-version"
_STABLE_VERSION = "2024-10-21"  # a deployment's URL is a 404 without one
_CHAT = "/chat/completions"
_RESPONSES = "/responses"
ENDPOINTS = (_CHAT, _RESPONSES)


def is_azure(url: URL) -> bool:
    by_path = url.raw_path.rstrip("/") == "/openai" or deployment(url)
    return bool(by_path) or _VERSION in url.query or (url.host or "").endswith(_HOSTS)


def deployment(url: URL) -> str:
    if found := _DEPLOYMENT.search(url.raw_path):
        return unquote(found[1])
    return ""


def with_deployment(path: str, name: str) -> str:
    return _DEPLOYMENT.sub(f"/deployments/{quote(name, safe='')}", path, count=1)


def fallback_url(base: URL, asked: URL, endpoint: str, model: str) -> URL:
    """Where the Azure resource at `base` takes a call that was first sent to `asked`."""
    path = base.raw_path.rstrip("/")
    version = base.query.get(_VERSION) or asked.query.get(_VERSION, "")
    root = path.rpartition("/openai")[0] + "/openai"
    if not path and asked.raw_path == "/models" + endpoint:  # Foundry's API for other makers' models
        path = "/models"
    elif deployment(base) and endpoint == _CHAT:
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
    url = base.with_path(path + endpoint, encoded=True, keep_query=True).without_query_params(_VERSION)
    if version:
        return url.update_query({_VERSION: version})
    return url


def _is_dated(version: str) -> bool:
    """The v1 API takes only `v1` and `preview`, and the older one only dates."""
    return version[:1].isdigit()
