"""What the conversation signals add to one call.

usage: python -m tests.bench.conversations
"""

import json
import statistics
import time
from contextlib import suppress
from types import SimpleNamespace

from shim.guard.call.context import ConversationContext
from shim.guard.upstream import Injected
from shim.judge import Contract, Verdict
from shim.judge.conversation.warnings import Conversations
from shim.state.baselines import Baselines
from shim.state.memory import State
from shim.wire import Ending, Part, Reply, Usage, read_ask
from tests.bench.load import all_new, conversation, prose

CALLS = 200


def microseconds(bodies, remember=True):
    """The median, each timed just after its request was parsed, as in the proxy."""
    conversations, baselines, contract, times = Conversations(), Baselines(State()), Contract(), []
    text = prose(600, 1)
    for number, body in enumerate(bodies):
        ask = read_ask("/v1/chat/completions", json.dumps(body).replace("@@@@@@@@", f"{number:08}"))
        reply = Reply(parts=[Part("text", [text])], ending=Ending.STOP, usage=Usage(ask.chars // 4, 150))
        request = SimpleNamespace(ask=ask, injected=Injected(), last=ask.last)
        attempt = SimpleNamespace(request=request, reply=reply, verdict=Verdict("ok"), judge=lambda _, f: f())
        attempt.ask = ask
        call = SimpleNamespace(asked=request, conversation="")
        conversations, start = conversations if remember else Conversations(), time.perf_counter()
        context = ConversationContext(call, conversations, baselines, contract)
        with suppress(StopIteration):
            context.judge(attempt, False).send(None)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def main():
    small, large, long = conversation(1, 1000), conversation(200, 256_000), conversation(240, 307_000)
    growing = [long | {"messages": long["messages"][: 160 + 2 * n]} for n in range(40)]
    runs = {
        "1 kB request": lambda: microseconds([small] * CALLS),
        "256 kB, 200 messages, the next turn": lambda: microseconds(growing),
        "256 kB, 200 messages, another question": lambda: microseconds([large] * 40),
        "256 kB, 200 messages, never seen": lambda: microseconds([large] * 40, remember=False),
        "256 kB, every message edited": lambda: microseconds([all_new(conversation(200, 256_000))] * 40),
    }
    for name, run in runs.items():
        print(f"{name:<40} {min(run() for _ in range(5)):6.0f} µs")


if __name__ == "__main__":
    main()
