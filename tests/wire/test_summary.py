"""An Ask without its history stands in for the whole one, and takes nothing from it."""

import json
import weakref

from shim.wire import Ask, read_ask
from tests.fake import Answer

TURNS = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because"}]
LONG = {"model": "m", "max_tokens": 9, "messages": [{"role": "system", "content": "Be brief."}, *TURNS * 10]}
RAW = json.dumps(LONG).encode()


def test_the_summary_answers_without_the_history():
    ask = read_ask("/chat/completions", RAW).without_history(RAW)

    assert (ask.chars, ask.instructions, ask.last.text, ask.prefill) == (119, "Be brief.", "Why?", "Because")
    assert (ask.model, ask.limit) == ("m", 9)
    assert ask.source is RAW


def test_both_asks_give_the_whole_body():
    full = read_ask("/chat/completions", RAW)
    body, messages = full.body, full.messages

    lean = full.without_history(RAW)

    assert full.body is body and full.messages is messages
    assert lean.body == LONG
    assert len(lean.messages) == 21


async def test_nothing_holds_the_history_while_the_provider_works(fake, proxy, http, monkeypatch):
    full, alive = [], []
    without_history = Ask.without_history

    def spy(ask, raw):
        full.append(weakref.ref(ask))
        return without_history(ask, raw)

    def answer(_):
        alive.extend(ask() is not None for ask in full)
        return b'{"choices": [{"message": {"content": "So."}, "finish_reason": "stop"}]}'

    monkeypatch.setattr(Ask, "without_history", spy)
    shim = await proxy(await fake(Answer(answer)))

    await http.post(shim.url + "/chat/completions", json=LONG)

    assert alive == [False]
