"""What OpenAI keeps between calls, responses and conversations, and the simulator's own store of them."""

import re
from abc import abstractmethod
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import count
from typing import Any, ClassVar
from urllib.parse import parse_qsl

from shim.bounded import BoundedMap
from shim.wire.format import Ask
from shim.wire.formats import FORMATS
from shim.wire.formats.openai_shared import CREATED
from shim.wire.formats.side.base import Side
from shim.wire.jsonish import Json, obj, objs, string
from shim.wire.model import Reply

_RESPONSES = FORMATS["openai-responses"]
_ROOM = 4096  # responses, and as many conversations
_PAGING = ("after", "limit", "order")
_PAGE = 20  # items
# The prefixes tell OpenAI's paths from those of other services.
_RESPONSE = r"/responses/(?P<response_id>resp_[^/]+)"
_CONVERSATION = r"/conversations/(?P<conversation_id>conv_[^/]+)"
_ITEM = _CONVERSATION + r"/items/(?P<item_id>[^/]+)"


class NotStored(Exception):
    pass


@dataclass
class Kept:
    """A response with its input, or a conversation with its items."""

    document: Json
    items: list[Json] = field(default_factory=list)


class Store:
    def __init__(self) -> None:
        self.responses: BoundedMap[str, Kept] = BoundedMap(_ROOM)
        self.conversations: BoundedMap[str, Kept] = BoundedMap(_ROOM)
        self._numbers = count(1)

    def keep(self, ask: Ask, reply: Reply) -> None:
        """Takes a reply in any format, and keeps what its provider would."""
        if ask.format is not _RESPONSES:
            return
        document = ask.format.whole(ask, reply)
        items = self.as_items(ask.body.get("input"))
        if ask.body.get("store") is not False:
            self.responses.put(document["id"], Kept(document, items))
        named = ask.body.get("conversation")
        if conversation := self.conversations.get(string(obj(named).get("id") or named)):
            conversation.items += [*items, *document["output"]]

    def new_id(self, prefix: str) -> str:
        return f"{prefix}_{next(self._numbers):024x}"

    def as_items(self, given: Any) -> list[Json]:
        """A request may leave out much that an item has when it is read back."""
        if type(given) is str:
            given = [{"role": "user", "content": given}]
        items = []
        for item in objs(given):
            if "role" in item:
                item = item | {"type": "message", "content": _blocks(item)}
            id = item.get("id") or self.new_id("msg" if "role" in item else "item")
            items.append(item | {"id": id, "status": item.get("status") or "completed"})
        return items

    def response(self, ask: Ask) -> Kept:
        return _kept(self.responses, "response", ask.body["response_id"])

    def conversation(self, ask: Ask) -> Kept:
        return _kept(self.conversations, "conversation", ask.body["conversation_id"])


def _kept(kept: dict[str, Kept], kind: str, id: str) -> Kept:
    if id not in kept:
        raise NotStored(f"the simulator holds no {kind} with the id {id}")
    return kept[id]


def _blocks(message: Json) -> Any:
    content = message.get("content")
    if type(content) is not str:
        return content
    if message["role"] == "assistant":
        return [{"type": "output_text", "text": content, "annotations": []}]
    return [{"type": "input_text", "text": content}]


def _place(items: list[Json], id: str) -> int:
    for place, item in enumerate(items):
        if item["id"] == id:
            return place
    raise NotStored(f"the simulator holds no item with the id {id}")


def _page(items: list[Json], paging: Json) -> Json:
    if paging.get("order") != "asc":
        items = items[::-1]
    if after := paging.get("after"):
        items = items[_place(items, after) + 1 :]
    limit = string(paging.get("limit")) or str(_PAGE)
    if not limit.isdecimal() or not int(limit):
        raise ValueError("the limit must be a whole number from 1")
    return _list(items[: int(limit)], has_more=len(items) > int(limit))


def _list(items: list[Json], has_more: bool = False) -> Json:
    ids = [item["id"] for item in items] or [""]
    return {"object": "list", "data": items, "first_id": ids[0], "last_id": ids[-1], "has_more": has_more}


class Stored(Side):
    """A subclass gives `name`, `method`, `path` and `answer`."""

    family = _RESPONSES
    path: ClassVar[str]  # a pattern for its end, whose groups are the ids

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.suffix = re.sub(r"\(\?P<(\w+)>.*?\)", r"{\1}", cls.path)

    @abstractmethod
    def answer(self, ask: Ask, store: Store) -> Json:
        """Raises NotStored, or ValueError for a request that a provider would refuse."""

    def made_up(self, ask: Ask) -> Json:
        return self.answer(ask, Store())

    def matches(self, path: str) -> bool:
        return bool(self._ids(path))

    def _ids(self, path: str) -> re.Match[str] | None:
        return re.search(f"{self.path}$", path)

    def is_meant(self, path: str, query: Json, headers: Container[str]) -> bool:
        return query.get("stream") != "true"

    def understands(self, ask: Ask) -> bool:
        return ask.body.keys().isdisjoint(("inputs", "tool_confirmations"))  # Mistral's, which generate

    def ask(self, path: str, query: str, body: Json) -> Ask:
        """The ids and the page join the body, by which a recording tells requests apart."""
        paging = {name: value for name, value in parse_qsl(query) if name in _PAGING}
        found = self._ids(path)
        ids = found.groupdict() if found else {}
        return Ask(self, body | paging | ids, wants_usage=False, repeatable=self.method == "GET")


class GetResponse(Stored):
    name = "openai-get-response"
    method = "GET"
    path = _RESPONSE

    def answer(self, ask: Ask, store: Store) -> Json:
        return store.response(ask).document


class DeleteResponse(Stored):
    name = "openai-delete-response"
    method = "DELETE"
    path = _RESPONSE

    def answer(self, ask: Ask, store: Store) -> Json:
        id = store.response(ask).document["id"]
        del store.responses[id]
        return {"id": id, "object": "response.deleted", "deleted": True}


class CancelResponse(Stored):
    name = "openai-cancel-response"
    path = _RESPONSE + "/cancel"

    def answer(self, ask: Ask, store: Store) -> Json:
        id = store.response(ask).document["id"]
        raise ValueError(f"the response {id} has already ended, and cannot be cancelled")


class ListInput(Stored):
    name = "openai-list-input"
    method = "GET"
    path = _RESPONSE + "/input_items"

    def answer(self, ask: Ask, store: Store) -> Json:
        return _page(store.response(ask).items, ask.body)


class CreateConversation(Stored):
    name = "openai-create-conversation"
    path = "/v1/conversations"

    def answer(self, ask: Ask, store: Store) -> Json:
        id = store.new_id("conv")
        metadata = obj(ask.body.get("metadata"))
        document = {"id": id, "object": "conversation", "created_at": CREATED, "metadata": metadata}
        store.conversations.put(id, Kept(document, store.as_items(ask.body.get("items"))))
        return document


class GetConversation(Stored):
    name = "openai-get-conversation"
    method = "GET"
    path = _CONVERSATION

    def answer(self, ask: Ask, store: Store) -> Json:
        return store.conversation(ask).document


class UpdateConversation(Stored):
    name = "openai-update-conversation"
    path = _CONVERSATION

    def answer(self, ask: Ask, store: Store) -> Json:
        document = store.conversation(ask).document
        document["metadata"] = obj(ask.body.get("metadata"))
        return document


class DeleteConversation(Stored):
    name = "openai-delete-conversation"
    method = "DELETE"
    path = _CONVERSATION

    def answer(self, ask: Ask, store: Store) -> Json:
        id = store.conversation(ask).document["id"]
        del store.conversations[id]
        return {"id": id, "object": "conversation.deleted", "deleted": True}


class AddItems(Stored):
    name = "openai-add-items"
    path = _CONVERSATION + "/items"

    def answer(self, ask: Ask, store: Store) -> Json:
        items = store.as_items(ask.body.get("items"))
        store.conversation(ask).items += items
        return _list(items)


class ListItems(Stored):
    name = "openai-list-items"
    method = "GET"
    path = _CONVERSATION + "/items"

    def answer(self, ask: Ask, store: Store) -> Json:
        return _page(store.conversation(ask).items, ask.body)


class GetItem(Stored):
    name = "openai-get-item"
    method = "GET"
    path = _ITEM

    def answer(self, ask: Ask, store: Store) -> Json:
        items = store.conversation(ask).items
        return items[_place(items, ask.body["item_id"])]


class DeleteItem(Stored):
    name = "openai-delete-item"
    method = "DELETE"
    path = _ITEM

    def answer(self, ask: Ask, store: Store) -> Json:
        conversation = store.conversation(ask)
        del conversation.items[_place(conversation.items, ask.body["item_id"])]
        return conversation.document
