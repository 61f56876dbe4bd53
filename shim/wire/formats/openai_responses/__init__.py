"""OpenAI Responses."""

from shim.wire.format import Ask
from shim.wire.formats.openai_responses import request, writer
from shim.wire.formats.openai_responses.reader import ResponsesReader
from shim.wire.formats.openai_shared import CREATED, OpenAIFormat, names_an_agent, note_agent, openai_error
from shim.wire.framing import Event
from shim.wire.jsonish import Json, obj, objs, string
from shim.wire.model import Failure, Reply

_PROMPTS = ("input", "instructions", "prompt", "previous_response_id", "conversation")
_AGENT_ENDPOINT = "/protocols/openai/"  # of a published Foundry agent, which its body need not name


class OpenAIResponses(OpenAIFormat):
    name = ResponsesReader.format_name
    suffix = "/responses"
    reader = ResponsesReader
    history_key = "input"
    content_keys = ("input", "instructions", "prompt", "tools", "text")
    index_key = "output_index"
    id_prefix = "resp_"

    messages = staticmethod(request.messages)
    whole = staticmethod(writer.whole)
    events = staticmethod(writer.events)

    def recognises(self, body: Json) -> bool:
        if "model" in body:
            return not body.keys().isdisjoint(_PROMPTS)
        # A stored prompt or an agent can stand for the model.
        stored = "id" in obj(body.get("prompt")) or names_an_agent(body) or "previous_response_id" in body
        return stored or any("role" in item for item in objs(body.get("input")))

    def ask(self, path: str, query: str, body: Json) -> Ask:
        ask = Ask(self, body, model=string(body.get("model")), framing=self.framing(body))
        request.read_terms(ask, body)
        if _AGENT_ENDPOINT in path:
            note_agent(ask)
        return ask

    def signed(self, ask: Ask) -> bool:
        return any(i.get("type") in ("reasoning", "compaction", "item_reference") for i in objs(ask.history))

    def with_limit(self, body: Json, limit: int) -> Json:
        return {**body, "max_output_tokens": limit}

    def error_event(self, ask: Ask, failure: Failure, first: bool = False, sequence: int = 0) -> bytes:
        # The documented flat fields alone are silent in most SDKs; the nested object makes all raise.
        error = openai_error(failure)["error"]
        flat = {key: error[key] for key in ("code", "message", "param")}
        event = {"type": "error", "sequence_number": sequence, **flat, "error": error}
        return self.streaming.error(event, "error", first)

    def raises(self, event: Event) -> bool:
        # Without a number, Vercel's SDK reports a validation failure in place of the error.
        return super().raises(event) and "sequence_number" in event.data

    def identify(self, reply: Reply, unique: str) -> None:
        super().identify(reply, unique)
        reply.envelope["created_at"] = CREATED
        for number, part in enumerate(reply.parts):
            if part.kind == "call":
                prefix = "fc"
            else:
                prefix = "msg"
            part.native["id"] = f"{prefix}_{unique}{number}"

    def compactions(self, turn: Json) -> list[Json]:
        if turn.get("type") == "compaction":
            return [turn]
        return []

    def refers_to_stored_items(self, ask: Ask) -> bool:
        return any(obj(turn).keys() <= {"type", "id"} for turn in ask.history)
