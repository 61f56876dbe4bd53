"""Puts Chat's tool calls together from their fragments, and repairs how hosts number and name them."""

import zlib

from shim.wire.framing import WHOLE, Event
from shim.wire.jsonish import Json, as_text, count, dumps, obj, parse, string
from shim.wire.model import Ending, Part
from shim.wire.reader import Reader
from shim.wire.terms import Terms

# By whether a call is freeform: its type, which is also the key of its body, and the key of its text there.
CALL_KEYS = {False: ("function", "arguments"), True: ("custom", "input")}


class CallReader(Reader):
    def __init__(self, ask: Terms, status: int = 200, keep_text: bool = False) -> None:
        super().__init__(ask, status, keep_text)
        self._calls: list[Part] = []
        self._by_index: dict[int | None, int] = {}
        self._by_id: dict[str, int] = {}

    def relabel(self, ending: Ending) -> bool:
        if ending is Ending.TOOL_CALLS and any("legacy" in call.native for call in self._calls):
            return False
        return super().relabel(ending)

    def read_legacy_call(self, event: Event, function: Json) -> None:
        if not self.reply.calls:
            self._calls.insert(0, self.open("call", {"legacy": True}, function.get("name")))
        self.add(event, self._calls[0], function, "arguments")
        self.progress(event, self._calls[0])

    def read_call(self, event: Event, call: Json) -> None:
        custom = call.get("type") == "custom" or ("custom" in call and "function" not in call)
        holder, key = CALL_KEYS[custom]
        function = obj(call.get(holder))
        if type(function.get(key)) in (dict, list):
            function[key] = as_text(function[key])
            self.quirk(event, "arguments-not-a-string", "arguments came as a JSON value, not as text")
        if event.framing is WHOLE:
            position = None
        else:
            position = self._continued(call, function)
        if position is None or self._calls[position].kind != "call":
            if not (function.get("name") or function.get(key)):
                self._set_aside(event, call, position)
                return
            position = self._open_call(event, call, function, custom, position)
        else:
            self._drop_repeated_identity(event, self._calls[position], call, function)
        if event.framing is not WHOLE:
            self._by_index[count(call.get("index"))] = self._by_index[None] = position
            if call.get("index") != position:
                detail = f"call {position} has index {call.get('index')}"
                call["index"] = position
                if call.get("id"):  # only the first fragment keeps its id, and only it takes a type
                    _give_type(call, custom)
                self.quirk(event, "tool-call-index", detail[:80])
        self.add(event, self._calls[position], function, key)
        self.progress(event, self._calls[position])

    def _set_aside(self, event: Event, call: Json, position: int | None) -> None:
        """A blank entry, or one of a type that we don't know. It still takes up a place in the list."""
        if position is None:
            position = self._by_index[count(call.get("index"))] = len(self._calls)
            self._calls.append(Part("bookkeeping"))
        part = self._calls[position]
        if part.kind == "bookkeeping" and call.get("type") not in (None, "", "function", "custom"):
            part.kind = "opaque"
            part.native = call
            self.reply.parts.append(part)
        part.id = part.id or string(call.get("id"))
        if part.kind == "opaque":
            self.progress(event, part)

    def _continued(self, call: Json, function: Json) -> int | None:
        """The call that a fragment continues. Hosts share, omit and skip indexes, so ids count too."""
        id = string(call.get("id"))
        index = count(call.get("index"))
        position = self._by_index.get(index)
        if not function.get("name"):
            if position is None or (index is None and id in self._by_id):
                return self._by_id.get(id)
            return position
        if position is None:
            return None
        current = self._calls[position]
        if current.kind != "call":
            if current.kind == "bookkeeping":
                return position
            return None
        if id and id != current.id and current.native.get("id") == current.id:
            return self._by_id.get(id)
        restarts = string(function.get("arguments")).startswith("{") and current.tail(1) == "}"
        if restarts and not id and parse(current.text).state == "whole":
            return None
        return position

    def _open_call(self, event: Event, call: Json, function: Json, custom: bool, position: int | None) -> int:
        """`position` is that of an entry that has been blank so far."""
        if position is None:
            position = len(self._calls)
            self._calls.append(Part("bookkeeping"))
        id = call.get("id") or self._calls[position].id
        part = self._calls[position] = self.open("call", dict(call), function.get("name"), id)
        part.freeform = custom
        if not part.id or part.id in self._by_id:
            # Derived, not random, so that one response always gives the same bytes.
            seed = dumps([self.reply.envelope.get("id"), self.ask.turns, part.name])
            part.id = call["id"] = f"call_{zlib.crc32(seed):08x}{position}"
            _give_type(call, custom)
            self.quirk(event, "tool-call-id", f"the call to {part.name[:64]} has no id of its own")
        self._by_id[part.id] = position
        return position

    def _drop_repeated_identity(self, event: Event, part: Part, call: Json, function: Json) -> None:
        # Stream helpers join every id and name that they see, and other clients keep the last one.
        if type(call.get("id")) is str:
            del call["id"]
            self.quirk(event, "tool-call-id", "a later fragment of a call carries an id")
        if function.get("name") in ("", part.name):
            del function["name"]
            self.quirk(event, "tool-call-id", "a later fragment of a call carries a name")
        part.name += string(function.get("name"))


def _give_type(call: Json, custom: bool) -> None:
    """The npm SDK's stream helper raises on a call without one, so a repaired call would still be lost."""
    if not call.get("type"):
        call["type"] = "custom" if custom else "function"
