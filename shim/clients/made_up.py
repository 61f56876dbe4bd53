"""Made-up cloud credentials, so that a client which no provider will hear looks for no real ones."""

import atexit
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

from aiohttp import web

KEY = "shim-offline-key"
GOOGLE_TOKEN_PATH = "/_shim/made-up-google-token"
_NO_GOOGLE_METADATA = {"NO_GCE_CHECK": "true", "METADATA_SERVER_DETECTION": "none"}  # for Python, and Node


def for_aws(environ: Mapping[str, str]) -> dict[str, str]:
    """Keys that are in the environment stay: nothing is looked up for them, and S3 may need them."""
    region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    variables = {name: environ.get(name) or region for name in ("AWS_REGION", "AWS_DEFAULT_REGION")}
    if not environ.get("AWS_ACCESS_KEY_ID"):
        variables |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": KEY}
    return variables | {"AWS_EC2_METADATA_DISABLED": "true"}


def for_google(proxy: str, environ: Mapping[str, str]) -> dict[str, str]:
    project = environ.get("GOOGLE_CLOUD_PROJECT") or "shim-offline"
    usual = {
        "GOOGLE_APPLICATION_CREDENTIALS": _google_file(proxy),
        "GOOGLE_CLOUD_PROJECT": project,
        "ANTHROPIC_VERTEX_PROJECT_ID": project,
        "CLOUD_ML_REGION": "global",
    }
    variables = {name: environ.get(name) or value for name, value in usual.items()}
    return variables | _NO_GOOGLE_METADATA


@cache
def _google_file(proxy: str) -> str:
    """AnthropicVertex always asks for a new token. This type can say where, with no private key."""
    credentials = {"type": "external_account_authorized_user", "token_url": proxy + GOOGLE_TOKEN_PATH}
    credentials |= dict.fromkeys(["client_id", "client_secret", "refresh_token"], KEY)
    with NamedTemporaryFile("w", prefix="shim-google-", suffix=".json", delete=False) as file:
        json.dump(credentials, file)
    atexit.register(Path(file.name).unlink, missing_ok=True)
    return file.name


async def google_token(request: web.BaseRequest) -> web.Response:
    return web.json_response({"access_token": KEY, "token_type": "Bearer", "expires_in": 3600})
