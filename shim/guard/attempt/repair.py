"""Lossless repairs that need a whole call or a whole reply. Readers repair the rest as they read."""

from shim.judge import Contract, Verdict
from shim.judge.decide import judge_choice
from shim.judge.signals.reading import arguments, unfenced
from shim.wire import Ask, Ending, Event, Part, Reader, Role
from shim.wire.jsonish import loads


def repair_calls(reader: Reader, parts: list[Part]) -> None:
    for call in parts:
        if call.kind != "call" or call.freeform:
            continue
        text = call.text.strip()
        tool = reader.ask.tools.get(call.name)
        if text.startswith('"') and type(arguments(call).value) is dict:
            if reader.rewrite(call, loads(text)):
                reader.reply.quirks["double-encoded-arguments"] = (
                    f"arguments of {call.name} are encoded twice"
                )
        elif not text and tool and tool.strict and not tool.required:
            reader.rewrite(call, "{}")  # SDKs parse a strict tool's arguments, and fail on none


def relabel_cut(ask: Ask, reader: Reader) -> bool:
    """Make each choice that was cut say so. False if one of them cannot be relabelled any more."""
    if not reader.others:
        return reader.relabel(Ending.LENGTH)
    unsound = [(choice, verdict) for choice, verdict in _choices(ask, reader) if verdict.silent]
    if any(verdict.kind != "truncated" for _, verdict in unsound):
        return False
    return bool(unsound) and all(choice.relabel(Ending.LENGTH) for choice, _ in unsound)


def _choices(ask: Ask, reader: Reader) -> list[tuple[Reader, Verdict]]:
    contract = Contract(expect_json=reader.keep_text)
    choices = [reader, *reader.others.values()]
    return [(choice, judge_choice(ask, choice.reply, contract)) for choice in choices]


def repair_reply(ask: Ask, reader: Reader, verdict: Verdict) -> None:
    if not reader.others:
        _repair_choice(reader, verdict)
        return
    for choice, its_verdict in _choices(ask, reader):
        _repair_choice(choice, its_verdict)


def _repair_choice(reader: Reader, verdict: Verdict) -> None:
    reply = reader.reply
    repair_calls(reader, reply.parts)
    if verdict.kind != "ok" or not verdict.signals:
        return
    if verdict.has("call-labelled-stop"):
        reader.relabel(Ending.TOOL_CALLS)
    if verdict.has("fenced-json") and len(texts := [part for part in reply.of("text") if part.text]) == 1:
        reader.rewrite(texts[0], unfenced(texts[0].text.strip()))


def remainder(reader: Reader, held: list[Event]) -> tuple[bytes, bool]:
    """The held events as the client should get them, and whether that differs from what came."""
    if len(held) == 1 and not held[0].framing.streams and not held[0].problem:
        return held[0].encode(), held[0].edited
    kept = [event for event in held if not (event.problem == "cut" and event.role is Role.BROKEN)]
    data = b"".join([event.encode() for event in kept])
    framing = reader.framer.framing
    if framing and (closing := framing.closing(kept)):
        return data + closing, True
    return data, len(kept) < len(held) or any(event.edited for event in kept)
