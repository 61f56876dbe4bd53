"""Waits for work that must be seen to its end."""

import asyncio
from typing import TypeVar

T = TypeVar("T")


async def settled(answer: "asyncio.Future[T]") -> T:
    """Wait for an answer, and put off any cancellation until the task next waits for something else.

    A client that leaves must not lose us its record, the count of its tokens, or the one sight of a change
    of health. So the answer must be one that comes soon.
    """
    task = asyncio.current_task()
    cancellations = 0
    assert task
    while not answer.done():
        try:
            await asyncio.shield(answer)
        except asyncio.CancelledError:
            task.uncancel()
            cancellations += 1
    for _ in range(cancellations):
        task.cancel()
    return answer.result()
