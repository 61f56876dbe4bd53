"""An enforced warning fails a reply that would otherwise be passed on as cut."""

import pytest

from shim.judge import Contract, Signal, judge
from shim.wire import read_reply
from tests.builders import PROSE, ask, body
from tests.judge.test_reported import EVERY


@pytest.mark.parametrize("ending", ["length", "stop"])
@pytest.mark.parametrize(("format", "stream"), EVERY)
def test_at_the_limit(format, stream, ending):
    asked = ask(format, stream, limit=40)
    reply = read_reply(asked, body(asked, PROSE, ending=ending))
    context = [Signal("prompt-truncated", "warning", "the prompt was cut")]
    assert judge(asked, reply, context=context).kind == "truncated"
    found = judge(asked, reply, Contract(enforce=frozenset({"prompt-truncated"})), context)
    assert (found.kind, found.silent, found.evidence) == ("malformed", True, "the prompt was cut")
