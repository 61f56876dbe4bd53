"""The simulator's answers beside chat."""

import asyncio
from collections.abc import Callable

from shim.guard.upstream import Request, Response
from shim.wire import Ask, Failure, Json, content_type
from shim.wire.formats.side.base import Side
from shim.wire.formats.side.stored import NotStored, Store, Stored
from shim.wire.jsonish import dumps

_QUICK = 1024  # bytes of a request


async def simulate_side(
    request: Request, store: Store, made_up: Callable[[Ask], Json] | None = None
) -> Response:
    ask = request.ask
    assert isinstance(ask.format, Side)
    made_up = made_up or ask.format.made_up
    try:
        if isinstance(ask.format, Stored):
            document = ask.format.answer(ask, store)
        elif len(request.body) <= _QUICK:
            document = made_up(ask)
        else:  # a large batch of vectors takes seconds, in which other calls must keep moving
            document = await asyncio.to_thread(made_up, ask)
    except NotStored as error:
        return Response.refusal(ask, Failure(404, f"shim: {error}", "shim_not_stored"))
    except ValueError as error:
        return Response.refusal(ask, Failure(400, f"shim: {error}", "shim_bad_request"))
    return Response.of(200, content_type(ask), dumps(document))
