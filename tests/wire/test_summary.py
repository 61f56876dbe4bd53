"""A summarised Ask stands in for one with a long history, and takes nothing from it."""

import json

from shim.wire import read_ask

TURNS = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because"}]
LONG = {"model": "m", "max_tokens": 9, "messages": [{"role": "system", "content": "Be brief."}, *TURNS * 10]}
RAW = json.dumps(LONG).encode()


def test_the_summary_answers_without_the_history():
    ask = read_ask("/chat/completions", RAW).summarised(RAW)

    assert (ask.chars, ask.instructions, ask.last.text, ask.prefill) == (119, "Be brief.", "Why?", "Because")
    assert (ask.model, ask.limit) == ("m", 9)
    assert ask.source is RAW


def test_both_asks_give_the_whole_body():
    full = read_ask("/chat/completions", RAW)
    body, messages = full.body, full.messages

    summarised = full.summarised(RAW)

    assert full.body is body and full.messages is messages
    assert summarised.body == LONG
    assert len(summarised.messages) == 21
