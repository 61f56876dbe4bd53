"""`shim pause` and `shim resume`."""

import json
import os
from collections.abc import Callable
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import click

from shim.config.flags import load_settings
from shim.config.settings import address
from shim.errors import UsageError
from shim.text import printable


def _command(function: Callable[..., None]) -> click.Command:
    function = click.option("--config", metavar="FILE", help="Take the address from the proxy's settings.")(
        function
    )
    function = click.option(
        "--listen", metavar="HOST:PORT", help="The proxy's address. Default 127.0.0.1:8787."
    )(function)
    return click.command()(click.argument("conversation", required=False)(function))


@_command
def pause(conversation: str | None, **flags: Any) -> None:
    """Refuse further calls of one conversation (its name in the log), or of all."""
    _tell("pause", conversation, flags)


@_command
def resume(conversation: str | None, **flags: Any) -> None:
    """Lift the pause on one conversation, or every pause."""
    _tell("resume", conversation, flags)


def _tell(verb: str, conversation: str | None, flags: dict[str, Any]) -> None:
    settings = load_settings(flags)
    host, port = address(settings.listen)
    if ":" in host:
        host = f"[{host}]"
    where = f"{host}:{port}"
    url = f"http://{where}/_shim/{verb}?{urlencode({'conversation': conversation or ''})}"
    request = Request(url, b"", {"x-shim-token": os.environ.get(settings.token_env, "")})
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=10) as response:
            answer = json.load(response)
            paused = answer["paused"]
    except HTTPError as error:
        message = f"the proxy at {where} answered {error.code}"
        if error.code == 401:
            message += f"; set ${settings.token_env} to its token"
        raise UsageError(message) from None
    except (OSError, ValueError, KeyError):
        raise UsageError(f"no proxy answers at {where}; name its address with --listen") from None
    names = ["all traffic" if name == "*" else name for name in paused]
    click.echo(printable(f"paused: {', '.join(names) or 'nothing'}"), err=True)
    if answer.get("seen") is False:
        click.echo(printable(_never_seen(conversation, shared=answer.get("state") == "shared")), err=True)


def _never_seen(conversation: str | None, shared: bool) -> str:
    message = f"shim: warning: this proxy has never seen a conversation named {conversation}"
    if shared:
        message += ", though another replica may have"
    return f"{message}. The pause holds if one comes; the log has the names"
