"""Scripted agents whose traffic is written in any of the four formats."""

import json
from itertools import count

from shim.audit.measure import measure
from shim.records.exchanges import from_json
from shim.wire import Ending, Part, Reply, Usage, read_ask
from tests import builders

SYSTEM = "You maintain the billing service. Work step by step, and use the tools."
TASK = "Invoices are failing overnight. Find the cause and fix it."
_ids = count()

# An entry of a history is (role, text), ("call", text, id, name, arguments) or ("tool", result, id, name).


def _chat(role, text, id="", name="", arguments=None):
    if role == "call":
        call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return [{"role": "assistant", "content": text or None, "tool_calls": [call]}]
    return [{"role": role, "content": text} | ({"tool_call_id": id} if id else {})]


def _responses(role, text, id="", name="", arguments=None):
    if role == "call":
        call = {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        return [*(_responses("assistant", text) if text else []), call]
    result = {"type": "function_call_output", "call_id": id, "output": text}
    return [result if role == "tool" else {"role": role, "content": text}]


def _anthropic(role, text, id="", name="", arguments=None):
    blocks = [{"type": "text", "text": text}] if text else []
    if role == "call":
        blocks.append({"type": "tool_use", "id": id, "name": name, "input": arguments})
    if role == "tool":
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text}]
    return [{"role": "user" if role in ("user", "tool") else "assistant", "content": blocks}]


def _gemini(role, text, id="", name="", arguments=None):
    parts = [{"text": text}] if text else []
    if role == "call":
        parts.append({"functionCall": {"name": name, "args": arguments}})
    if role == "tool":
        parts = [{"functionResponse": {"name": name, "response": {"result": text}}}]
    return [{"role": "user" if role in ("user", "tool") else "model", "parts": parts}]


def _request(format, system, history, tools, stream):
    write = dict(zip(builders.FORMATS, (_chat, _responses, _anthropic, _gemini), strict=True))[format]
    turns = [turn for entry in history for turn in write(*entry)]
    path, body = builders.request(format, stream, tools=tools)
    return "https://llm.example" + path, body | {
        "openai-chat": {"messages": [{"role": "system", "content": system}, *turns]},
        "openai-responses": {"instructions": system, "input": turns},
        "anthropic": {"system": system, "messages": turns},
        "gemini": {"systemInstruction": {"parts": [{"text": system}]}, "contents": turns},
    }[format]


class Session:
    """Every call that succeeds counts 100 tokens in and 10 out."""

    def __init__(self, format="openai-chat", task=TASK, tools=True, stream=False):
        self.format, self.tools, self.stream = format, tools, stream
        self.system, self.history, self.lines = SYSTEM, [("user", task)], []

    def send(self, text="", call=None, history=None, system=None, tools=None, status=200):
        tools = self.tools if tools is None else tools
        url, body = _request(self.format, system or self.system, history or self.history, tools, self.stream)
        ask, parts = read_ask(url, body), [Part("text", [text])] if text else []
        if call:
            parts.append(
                Part("call", [json.dumps(call[2])], call[1], "" if self.format == "gemini" else call[0])
            )
        ending = Ending.TOOL_CALLS if call else Ending.STOP
        reply = Reply(parts=parts, ending=ending, claimed=ask.format.spelling[ending], usage=Usage(100, 10))
        written = ask.format.write(ask, reply).decode() if status == 200 else '{"error": {"message": "no"}}'
        response = {"status": status, "body": written}
        self.lines.append(
            {"id": f"c{len(self.lines)}", "request": {"url": url, "body": body}, "response": response}
        )

    def work(self, text, name, arguments, result):
        id = f"call_{next(_ids):08}"
        self.send(text, (id, name, arguments))
        self.history += [("call", text, id, name, arguments), ("tool", result, id, name)]

    def chat(self, answer, question):
        self.send(answer)
        self.history += [("assistant", answer), ("user", question)]

    def write(self, path):
        path.write_text("".join(json.dumps(line) + "\n" for line in self.lines))
        return str(path)


def audited(lines):
    return measure("test", [from_json(line, "") for line in lines])


def lost(tally):
    return {fate.item.text for fate in tally if fate.state != "kept"}


ERROR = "LedgerLockError: ledger is held by another worker"
DECISION = "We decided to retry with backoff instead of forcing the lock, because forcing it can double-bill."
NEXT = "We still need to backfill the skipped invoices."
PLANTED = {
    ERROR,
    "BILL-2291",
    "4,750",
    "billing/ledger.py",
    "billing/retry.py",
    "docs/locks.md",
    DECISION,
    NEXT,
}
LOG = "\n".join(
    [
        "2026-01-05T01:00:00Z INFO nightly run begins",
        *(f"2026-01-05T01:00:{n:02}Z INFO wrote invoice inv_{n}a7f3 in {100 + n}ms" for n in range(1, 50)),
        f"2026-01-05T01:00:50Z {ERROR}",
    ]
)
SOURCE = "".join(f"def step_{n}(ledger):\n    raise ValueError('row {n + 500}')\n" for n in range(30))
ROWS = json.dumps([{"id": f"cus_{n}x91k", "due": 1000 + n} for n in range(40)])
SUMMARY = f"""## Facts
- BILL-2291: {ERROR}. 4750 invoices were skipped.
## Files
- billing/ledger.py (read), billing/retry.py (changed), docs/locks.md (made)
## Decisions
- Retry with backoff instead of forcing the lock, because forcing it can double-bill.
## Next steps
- Backfill the skipped invoices."""
ASK = ("user", "Summarise our work so far.\nDecision: list each one in full.")


def planted(format="openai-chat", **options):
    session = Session(format, **options)
    session.work("", "get_logs", {"job": "nightly"}, LOG)
    session.work("This is ticket BILL-2291.", "read_file", {"path": "billing/ledger.py"}, SOURCE)
    session.work("", "query", {"sql": "select * from skipped"}, ROWS)
    session.work(
        f"In all, 4,750 invoices were skipped. {DECISION}", "edit_file", {"path": "billing/retry.py"}, "ok"
    )
    session.work(NEXT, "create_file", {"path": "docs/locks.md", "text": "On locks."}, "ok")
    session.work("", "run_tests", {}, "The tests pass.")
    return session


def finished(session):
    session.work("", "notify", {"team": "billing"}, "sent")
    session.send("The overnight run is sound again.")
    return session


def summarised(format="openai-chat", summary=SUMMARY, **options):
    session = planted(format, **options)
    session.send(summary, history=[*session.history, ASK])
    session.history = [("user", f"Here is where things stand.\n{summary}")]
    return finished(session)


def truncated(format="openai-chat", **options):
    session = planted(format, **options)
    session.history[1:-2] = []
    session.work("", "read_file", {"path": "billing/ledger.py"}, SOURCE)
    return finished(session)
