"""A format and a binary framing that shim does not ship, written as a contributor would write them."""

from shim.wire.format import Ask, Format
from shim.wire.framing import Event, Framing, Splitter, parsed
from shim.wire.jsonish import count, dumps, obj, objs, string
from shim.wire.model import Ending, Usage
from shim.wire.reader import Reader
from shim.wire.terms import Message
from shim.wire.writing import pieces

PREFIX = 4


class PacketSplitter(Splitter):
    def feed(self, chunk):
        self.hold(chunk)
        events = []
        while len(self.buffer) >= (end := PREFIX + int.from_bytes(self.buffer[:PREFIX])):
            raw = bytes(self.buffer[:end])
            del self.buffer[:end]
            events.append(parsed(Event(raw, self.framing), raw[PREFIX:]))
        return events

    def last(self, raw):
        event = Event(raw, self.framing)
        event.problem = "cut"
        return [event]


class Packets(Framing):
    """Each frame follows its length, so one stray newline ruins all that comes after it."""

    name = "packets"
    content_type = "application/x-packets"
    splitter = PacketSplitter

    def opens(self, head):
        return head.startswith(b"\0")

    def frame(self, data, name=""):
        payload = dumps(data)
        return len(payload).to_bytes(PREFIX) + payload


class ToyReader(Reader):
    format_name = "toy"
    marks = ("say", "why")
    spelling = {
        Ending.STOP: "stop",
        Ending.TOOL_CALLS: "stop",
        Ending.LENGTH: "length",
        Ending.CONTENT_FILTER: "safety",
    }
    own_endings = frozenset(spelling.values())

    def read(self, event, data):
        if data.get("say"):
            self.add(event, self.running("text"), data, "say")
        if "spent" in data:
            self.reply.usage = Usage(*data["spent"])
        if "why" in data:
            self.end(event, data, "why")
            self.finish_document(event)


class Toy(Format):
    name = "toy"
    suffix = "/talk"
    reader = ToyReader
    streaming = Packets()
    history_key = "lines"
    usual_errors = {503: ("The toy is asleep.", "")}

    def ask(self, path, query, body):
        prompt = self.prompt(body)
        return Ask(self, body, model="teddy", framing=self.framing(prompt), limit=count(prompt.get("most")))

    def messages(self, ask):
        for index, line in enumerate(objs(ask.history)):
            yield Message("user", index, line, "say", string(line.get("say")))

    def signed(self, ask):
        return False

    def whole(self, ask, reply):
        return {"say": reply.text, **_ending(reply)}

    def events(self, ask, reply):
        for piece in pieces(reply.text):
            yield {"say": piece}
        yield _ending(reply)

    def error_body(self, failure):
        return {"error": {"code": failure.status, "message": failure.message}}


class BoxedReader(ToyReader):
    marks = ("box",)

    def read(self, event, data):
        super().read(event, obj(data.get("box")))


class Boxed(Toy):
    """The same format in an envelope."""

    suffix = "/boxed/talk"
    reader = BoxedReader

    def prompt(self, body):
        return obj(body.get("box"))

    def enveloped(self, frame):
        return {"box": frame}


def _ending(reply):
    if reply.usage:
        return {"why": reply.claimed, "spent": [reply.usage.input, reply.usage.output]}
    return {"why": reply.claimed}
