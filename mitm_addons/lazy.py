"""What the other parts need from this folder. Most proxies use none of it, so each loads when called."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from shim.server.engine import Engine, Front

if TYPE_CHECKING:
    from shim.records.exchanges import Exchange


def intercept(engine: Engine) -> AbstractAsyncContextManager[Front]:
    from shim.mitm_addons.embedded.port import intercepting

    return intercepting(engine)


def read_recording(path: Path) -> Iterator["Exchange"]:
    """A recording in any form, mitmproxy's flows included."""
    from shim.mitm_addons.flows import read_flows
    from shim.records.inputs import exchanges

    return exchanges(path, read_flows=read_flows)


def proxied(engine: Engine, environ: Mapping[str, str], all_traffic: bool) -> dict[str, str]:
    from shim.mitm_addons.embedded import authority

    return authority.proxied(engine, environ, all_traffic)
