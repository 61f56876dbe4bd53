"""The offline provider. Unless a script counts calls, its reply depends on the request alone."""

import json
from collections.abc import Sequence
from random import Random

from shim.guard.upstream import Request, Response
from shim.offline import harmless
from shim.offline.choosing import called, next_tool, offered, takes_the_result
from shim.offline.contracts import contract, sections, size
from shim.offline.contracts.code import closing_command
from shim.offline.contracts.json_value import ANY_JSON
from shim.offline.contracts.prompt import PromptText
from shim.offline.contracts.writer import Writer
from shim.offline.history import broken_history
from shim.offline.playing import Playing
from shim.offline.script import ScriptedReply, SequenceStep
from shim.offline.side import simulate_side
from shim.wire import Ask, Ending, Part, Reply, Usage, content_type
from shim.wire.edits import end, tokens
from shim.wire.formats.side.stored import Store
from shim.wire.jsonish import as_text, complete_members, string
from shim.wire.model import CHARS_PER_TOKEN
from shim.wire.writing import as_choices


class Simulator:
    def __init__(self, replies: Sequence[ScriptedReply] = (), store: Store | None = None) -> None:
        self._store = store or Store()
        self.replies = tuple(replies)
        self._script = Playing(self.replies)

    async def __call__(self, request: Request) -> Response:
        ask = request.ask
        if not ask.traffic.is_in_words:
            return await simulate_side(request, self._store)
        if acknowledgement := ask.format.acknowledgement(ask):
            return Response.of(200, content_type(ask), acknowledgement)
        if failure := broken_history(request):
            return Response.error(ask, failure)
        seed = json.dumps([ask.model, ask.format.unstreamed(ask.body)], sort_keys=True)
        script = self._script.step(request)
        replies = [self._reply(ask, script, Random(f"{n}{seed}")) for n in range(min(ask.choices, 128))]
        self._store.keep(ask, replies[0])
        return Response.of(200, content_type(ask), ask.format.write(ask, as_choices(replies)))

    def _reply(self, ask: Ask, script: SequenceStep | None, random: Random) -> Reply:
        reply = Reply(parts=_scripted(ask, script, random) if script else _made_up(ask, random))
        ask.format.identify(reply, f"{random.getrandbits(96):024x}")
        end(ask, reply, Ending.TOOL_CALLS if reply.calls else Ending.STOP)
        if ask.limit and tokens(reply.parts) >= ask.limit:
            room = ask.limit * CHARS_PER_TOKEN
            for part in reply.parts:
                part.text = part.text[:room]
                room -= len(part.text)
            reply.parts = [part for part in reply.parts if part.text]
            end(ask, reply, Ending.LENGTH)
        ask.format.add_logprobs(ask, reply)
        reply.usage = Usage(ask.format.prompt_tokens(ask), tokens(reply.parts))
        return reply


def _scripted(ask: Ask, script: SequenceStep, random: Random) -> list[Part]:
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


def _made_up(ask: Ask, random: Random) -> list[Part]:
    writer = Writer.of(ask, random, _room(ask))
    if call := _closing_call(ask, random):
        return [call]
    if name := next_tool(ask):
        call = _call(ask, name, random)
        if not ask.schema and (beside := sections.read(PromptText.of(ask))):
            return [Part("text", [beside(writer.share(2))]), call]
        return [call]
    if answer := contract(ask):
        return [Part("text", [answer(writer)])]
    if ask.wants_json:
        return [Part("text", [writer.json(ANY_JSON)])]
    return [Part("text", [size.free_text(PromptText.of(ask), writer)])]


def _call(ask: Ask, name: str, random: Random) -> Part:
    writer = Writer.of(ask, random, _room(ask))
    if not takes_the_result(ask, name):
        writer = writer.calling(ask, name)
    schema = ask.tools[name].schema
    if schema is None and ask.format.freeform_calls:
        if language := harmless.run_as("", "", name):
            return Part("call", [harmless.printing(language, random)], name, freeform=True)
        return Part("call", [writer.prose()], name, freeform=True)
    return Part("call", [writer.json({"type": "object", **(schema or {})}, name)], name)


def _closing_call(ask: Ask, random: Random) -> Part | None:
    """After some work, an agent that ends its task with a command gives it to its shell."""
    if not called(ask) or not (command := closing_command(ask)):
        return None
    if any(command in as_text(call.arguments) for message in ask.messages for call in message.calls):
        return None
    for name in offered(ask):
        arguments = complete_members(_call(ask, name, random).text)
        for key, value in arguments.items():
            if string(value).startswith("echo "):
                return Part("call", [json.dumps(arguments | {key: command})], name)
    return None


def _room(ask: Ask) -> int:
    """Like a model that is told its budget, it aims under the limit, and is cut only if it cannot fit."""
    if ask.limit:
        return ask.limit * CHARS_PER_TOKEN * 4 // 5
    return 1 << 30
