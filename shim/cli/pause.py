"""`shim pause` and `shim resume`."""

import json
import os
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import click

from shim.config.flags import load_settings
from shim.config.hosts import host_and_port
from shim.config.settings import address
from shim.errors import UsageError
from shim.text import printable

_conversation = click.argument("conversation", required=False)
_listen = click.option("--listen", metavar="HOST:PORT", help="The proxy's address. Default 127.0.0.1:8787.")
_config = click.option("--config", metavar="FILE", help="Read the address from the proxy's shim.yaml.")


@click.command()
@_conversation
@_listen
@_config
def pause(conversation: str | None, **flags: Any) -> None:
    """Make a running proxy refuse one conversation's calls, or all calls, until `shim resume`.

    CONVERSATION is the name that the log and the live page show.
    """
    _tell("pause", conversation, flags)


@click.command()
@_conversation
@_listen
@_config
def resume(conversation: str | None, **flags: Any) -> None:
    """Lift the pause on one conversation, or every pause."""
    _tell("resume", conversation, flags)


def _tell(verb: str, conversation: str | None, flags: dict[str, Any]) -> None:
    settings = load_settings(flags)
    where = host_and_port(*address(settings.listen))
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
