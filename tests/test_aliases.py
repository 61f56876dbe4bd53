"""A fault that was copied from a released one still imports, and still works."""

from importlib import import_module

import pytest

from shim.wire import Ending
from tests import builders

# All that the released fault modules import from the package.
RELEASED = {
    "shim.faults.base": "Call Fault ReplyFault Skip",
    "shim.faults.edits": "cut end recount rewrite",
    "shim.faults.places": "Place Split events",
    "shim.faults.prose": "prose",
    "shim.faults.stream": "Status",
    "shim.faults.when": "When",
    "shim.files.values": "Duration Model Names Share invalid",
    "shim.judge": "Kind",
    "shim.judge.case": "unfenced",
    "shim.judge.tool_turns": "paired retrieves",
    "shim.proxy.upstream": "Broken Request Response Upstream",
    "shim.wire": "Ask Ending Event Message Part PastCall Reply Usage content_type read_reply",
    "shim.wire.endings": "meaning",
    "shim.wire.jsonish": "as_text complete_members dumps encode loads obj parse string",
    "shim.wire.model": "CHARS_PER_TOKEN",
    "shim.wire.quirks": "IndexQuirk identify misindex refusal usual_failure",
}


@pytest.mark.parametrize("module", RELEASED)
def test_released_names_import(module):
    assert [name for name in RELEASED[module].split() if not hasattr(import_module(module), name)] == []


def test_an_alias_is_the_same_object():
    from shim.faults import base
    from shim.proxy.upstream import Response

    assert Response is base.Response


def test_what_never_existed_still_does_not():
    with pytest.raises(ModuleNotFoundError):
        import_module("shim.proxy.nothing")


def test_the_functions_that_became_methods():
    from shim.wire.quirks import misindex, refusal, usual_failure

    ask = builders.ask("anthropic", stream=True)
    call = next(e for e in ask.format.reader(ask).feed(builders.body(ask, call="{}")) if e.grew)
    assert usual_failure(ask, 529).message == "Overloaded"
    assert refusal(ask, "No.")[1] is Ending.CONTENT_FILTER
    assert b'"index":1' in misindex(ask, call, "shifted")
    assert misindex(ask, call, "missing") is None
