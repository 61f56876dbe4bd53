"""What the tests of faults, the simulator and replay share."""

import asyncio
import json

from multidict import CIMultiDict
from yarl import URL

from shim.faults.authoring.preview import Timeless, play
from shim.faults.inject import Player
from shim.faults.scenario import Scenario
from shim.guard.upstream import Request
from shim.offline.script import ScriptedReply
from shim.offline.simulator import Simulator
from shim.records.exchanges import Exchange
from shim.wire import content_type, read_ask, read_reply
from tests import builders
from tests.builders import ARGUMENTS, PROSE

CALL = ("write_file", json.loads(ARGUMENTS))
SCRIPT = [ScriptedReply(call={"name": CALL[0], "arguments": CALL[1]}), ScriptedReply(text=PROSE)]


def scenario(*faults, **fields):
    """Each fault is a name or a mapping."""
    listed = [{"fault": fault} if isinstance(fault, str) else fault for fault in faults]
    return Scenario.model_validate(fields | ({"faults": listed} if faults else {}))


def request(format="openai-chat", stream=False, host="provider.test", **options):
    path, body = builders.request(format, stream, **options)
    return Request(
        URL(f"https://{host}{path}"), CIMultiDict(), json.dumps(body).encode(), read_ask(path, body)
    )


def healthy(ask):
    return builders.body(ask, call=ARGUMENTS) if ask.tools else builders.body(ask, PROSE)


def exchange(asked, body=None, **fields):
    body = healthy(asked.ask) if body is None else body
    return Exchange(
        "x", str(asked.url), asked.ask.body, content_type=content_type(asked.ask), body=body, **fields
    )


async def answer(upstream, asked):
    response = await upstream(asked)
    return read_reply(asked.ask, b"".join([chunk async for chunk in response.body]), response.status)


def played(*faults, upstream=None, **options):
    """One call with no socket, on a clock that does not wait. Gives a preview.Sample."""
    with asyncio.Runner(loop_factory=Timeless) as runner:
        return runner.run(play(scenario(*faults).faults, request(**options), upstream or Simulator(SCRIPT)))


async def fired(player: Player, asked=None):
    asked = asked or request()
    await answer(player, asked)
    return asked.injected.fired
