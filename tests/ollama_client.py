"""The ollama client behind tests.sdks.call."""

import ollama


async def call(url, body, stream, max_retries, timeout):
    """The client has no retries of its own."""
    from tests.sdks import Got

    async with ollama.AsyncClient(url, timeout=timeout) as client:
        if stream:
            lines = [line async for line in await client.chat(**body, stream=True)]
        else:
            lines = [await client.chat(**body)]
    got = Got()
    for line in lines:
        got.text += line.message.content or ""
        for made in line.message.tool_calls or []:
            got.calls.append((made.function.name, made.function.arguments))
        got.ending = line.done_reason
        got.output_tokens = line.eval_count
    return got
