"""Faults in a response of embeddings. Other calls pass them by."""

from abc import abstractmethod
from base64 import b64decode, b64encode
from dataclasses import replace
from typing import Any, Literal

from shim.faults.base import Call, Fault, Response, Skip, body_of, dumps, loads
from shim.wire import Json
from shim.wire.formats.side.embeddings import Embeddings


class RowFault(Fault):
    kind = "malformed"
    damages = True
    on_chat = False
    on_embeddings = True

    @abstractmethod
    def edit(self, format: Embeddings, document: Json, row: int) -> None: ...

    async def apply(self, call: Call) -> Response:
        format = call.ask.format
        assert isinstance(format, Embeddings)
        reply = await call.read()
        if not reply.rows or "sound" not in reply.rows:
            raise Skip("the response has no vector that shim can read")
        response = await call.accepted()
        document = loads(b"".join([chunk async for chunk in response.body]))
        self.edit(format, document, reply.rows.index("sound"))
        call.fire()
        return replace(response, body=body_of(dumps(document)))


class MissingRow(RowFault):
    """The first input gets no vector. A client that pairs them by position gives each text the next one's."""

    fault: Literal["missing_row"] = "missing_row"

    def edit(self, format: Embeddings, document: Json, row: int) -> None:
        rows = format.rows(document)
        if rows is format.rows(document):  # its own list
            del rows[row]
        else:  # an answer with room for one vector only
            rows[row][format.reader.vector_key] = []


class ZeroVector(RowFault):
    """The first input's vector is all zeros, so no search finds its text."""

    fault: Literal["zero_vector"] = "zero_vector"

    def edit(self, format: Embeddings, document: Json, row: int) -> None:
        rows = format.rows(document)
        key = format.reader.vector_key
        holder = format.holder(rows[row])
        if type(holder) is dict:
            holder[key] = _zeroed(holder[key])
        else:
            rows[row] = _zeroed(rows[row])


def _zeroed(vector: Any) -> Any:
    if type(vector) is str:
        return b64encode(bytes(len(b64decode(vector)))).decode()
    return [type(number)(0) for number in vector]
