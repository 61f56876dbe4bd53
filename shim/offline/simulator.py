"""The offline provider. Its reply depends on the request alone, so a retry or a later run gets the same."""

import json
from collections.abc import Sequence
from random import Random

from shim.guard.upstream import Request, Response
from shim.offline.choosing import called, next_tool, offered
from shim.offline.contracts import schema_in_prompt
from shim.offline.prose import prose
from shim.offline.samples import Sampler
from shim.offline.script import ScriptedReply
from shim.offline.side import simulate_side
from shim.wire import Ask, Ending, Json, Part, Reply, Usage, content_type
from shim.wire.edits import end, tokens
from shim.wire.jsonish import as_text, dumps
from shim.wire.model import CHARS_PER_TOKEN

_PROSE = 1400  # characters in an answer, and in a free-text field
_FIELD = 600
_ANY_JSON = {"properties": {"title": {}, "summary": {}, "tags": {"type": "array"}}}


class Simulator:
    def __init__(self, replies: Sequence[ScriptedReply] = ()) -> None:
        self.replies = tuple(replies)

    async def __call__(self, request: Request) -> Response:
        ask = request.ask
        if not ask.format.chat:
            return await simulate_side(request)
        seed = json.dumps([ask.model, ask.format.unstreamed(ask.body)], sort_keys=True)
        replies = [self._reply(request, Random(f"{n}{seed}")) for n in range(min(ask.choices, 128))]
        return Response.of(200, content_type(ask), ask.format.write_choices(ask, replies))

    def _reply(self, request: Request, random: Random) -> Reply:
        ask = request.ask
        script = next((reply for reply in self.replies if _fits(reply, request)), None)
        reply = Reply(parts=_scripted(ask, script, random) if script else [_made_up(ask, random)])
        ask.format.identify(reply, f"{random.getrandbits(96):024x}")
        end(ask, reply, Ending.TOOL_CALLS if reply.calls else Ending.STOP)
        if ask.limit and tokens(reply.parts) >= ask.limit:
            room = ask.limit * CHARS_PER_TOKEN
            for part in reply.parts:
                part.text = part.text[:room]
                room -= len(part.text)
            reply.parts = [part for part in reply.parts if part.text]
            end(ask, reply, Ending.LENGTH)
        read = ask.chars + sum(len(dumps(tool.schema)) for tool in ask.tools.values())
        reply.usage = Usage(read // CHARS_PER_TOKEN + 3 * len(ask.messages) + 3, tokens(reply.parts))
        return reply


def _fits(script: ScriptedReply, request: Request) -> bool:
    ask = request.ask
    call = script.call
    if call and (call.name not in offered(ask) or {call.name, ""} & {*called(ask)}):
        return False
    return script.when.fits(request)


def _scripted(ask: Ask, script: ScriptedReply, random: Random) -> list[Part]:
    if script.data is None:
        text = script.text
    else:
        text = json.dumps(script.data, ensure_ascii=False)
    if text is None:
        parts = []
    else:
        parts = [Part("text", [text])]
    if call := script.call:
        parts.append(_call(ask, call.name, random))
        if call.arguments is not None:
            parts[-1].text = as_text(call.arguments)
    return parts


def _made_up(ask: Ask, random: Random) -> Part:
    if name := next_tool(ask):
        return _call(ask, name, random)
    schema = ask.schema or schema_in_prompt(ask) or (_ANY_JSON if ask.wants_json else None)
    if not schema:
        return Part("text", [prose(random, min(_PROSE, _room(ask)))])
    text = _sample(ask, schema, random)
    # Gemini can demand one of an enum's values as plain text.
    return Part("text", [as_text(json.loads(text)) if ask.schema and not ask.wants_json else text])


def _call(ask: Ask, name: str, random: Random) -> Part:
    schema = ask.tools[name].schema
    if schema is None and ask.format.freeform_calls:
        return Part("call", [prose(random, min(_FIELD, _room(ask)))], name, freeform=True)
    return Part("call", [_sample(ask, {"type": "object", **(schema or {})}, random)], name)


def _room(ask: Ask) -> int:
    """Like a model that is told its budget, it aims under the limit, and is cut only if it cannot fit."""
    if ask.limit:
        return ask.limit * CHARS_PER_TOKEN * 4 // 5
    return 1 << 30


def _sample(ask: Ask, schema: Json, random: Random) -> str:
    for length in (_FIELD, 1, 0):
        text = json.dumps(Sampler(schema, random, length).value(), ensure_ascii=False)
        if len(text) <= _room(ask):
            break
    return text
