"""Renders the templates. A page is one file that loads nothing and runs only its own script."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from shim.text import counted, printable
from shim.wire.jsonish import decode, dumps

_EVERY_PAGE = ("dom", "call", "address")
_TRAFFIC = ("chart", "warnings", "calls", "conversations")
_SCRIPTS = {
    "report": (*_EVERY_PAGE, *_TRAFFIC, "packed", "report"),
    "live": (*_EVERY_PAGE, *_TRAFFIC, "flight", "pause", "live"),
    "chaos": (*_EVERY_PAGE, "packed", "chaos"),
}
_WITHIN_LINE = re.compile(r"[^\n\t]+")


def page(name: str, /, **values: Any) -> str:
    return fragment(name, style=_style(), script=_script(name), policy=policy(name), **values)


def fragment(name: str, /, **values: Any) -> str:
    return _templates().get_template(f"{name}.html").render(values)


@cache
def policy(name: str) -> str:
    """The page's Content-Security-Policy: if text ever did become markup, it could neither run nor load."""
    connect = "; connect-src 'self'" if name == "live" else ""
    return (
        f"default-src 'none'; script-src {_digest(_script(name))}; style-src {_digest(_style())};"
        f" img-src data:; base-uri 'none'; form-action 'none'{connect}"
    )


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@cache
def _source(name: str) -> str:
    return files("shim.pages").joinpath("templates", name).read_text("utf-8")


def _style() -> Markup:
    return Markup(_source("page.css"))


def _script(name: str) -> Markup:
    return Markup('"use strict";\n' + "\n".join(_source(f"{part}.js") for part in _SCRIPTS[name]))


def _visible(value: Any) -> Any:
    """HTML escaping leaves alone what reorders text, and what UTF-8 cannot hold."""
    if type(value) is not str:
        return value
    return _WITHIN_LINE.sub(lambda found: printable(found[0]), value.replace("\r\n", "\n"))


def _embedded(value: Any) -> Markup:
    return Markup(decode(dumps(value)).replace("<", "\\u003c"))


def _seconds(value: float | None) -> str:
    if value is None:
        return "–"
    if value < 0.9995:
        return f"{value * 1000:.0f} ms"
    return f"{value:,.1f} s"


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("shim.pages"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(counted=counted, number="{:,}".format, seconds=_seconds, embedded=_embedded)
    return templates
