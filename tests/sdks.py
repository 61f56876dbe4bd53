"""The real SDKs behind one call. Streams go through each SDK's own accumulating helper."""

import json
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version

import anthropic
import ollama
import openai
import pytest
from botocore.exceptions import ClientError
from google import genai
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests import boto3_client, claude_clouds, ollama_client
from tests.builders import request

ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError, ollama.ResponseError, ClientError)
_ENDINGS = {
    **dict.fromkeys(["stop", "completed", "end_turn", "STOP"], "stop"),
    **dict.fromkeys(["tool_calls", "tool_use"], "tool_calls"),
    **dict.fromkeys(["length", "max_output_tokens", "max_tokens", "MAX_TOKENS"], "length"),
    **dict.fromkeys(["content_filter", "content_filtered", "refusal", "SAFETY"], "content_filter"),
}


@dataclass
class Got:
    """What a program would see. Arguments are parsed where they can be."""

    text: str = ""
    calls: list = field(default_factory=list)
    ending: str | None = None
    output_tokens: int | None = None
    ids: list = field(default_factory=list)


async def call(url, format, stream=False, body=None, retries=0, timeout=600, **options):
    """Ask through the SDK at a base URL without its version. `options` are those of builders.request."""
    body = {
        key: value
        for key, value in (body or request(format, stream, **options)[1]).items()
        if key != "stream"
    }
    got = await _SDKS[format](url, body, stream, max_retries=retries, timeout=timeout)
    got.ending = _ENDINGS.get(got.ending, got.ending)
    return got


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


async def _chat(url, body, stream, **limits):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="sk-test-0123456789", **limits) as client:
        if stream:
            state = ChatCompletionStreamState()
            async for chunk in await client.chat.completions.create(**body, stream=True):
                if chunk.object:  # as the SDK's own helper does, for Azure's blank chunks
                    state.handle_chunk(chunk)
            completion = state.current_completion_snapshot
        else:
            completion = await client.chat.completions.create(**body)
    choice, usage = completion.choices[0], completion.usage
    calls = choice.message.tool_calls or []
    return Got(
        choice.message.content or "",
        [(call.function.name, _parsed(call.function.arguments)) for call in calls],
        choice.finish_reason,
        usage and usage.completion_tokens,
        [call.id for call in calls],
    )


async def _responses(url, body, stream, **limits):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="sk-test-0123456789", **limits) as client:
        if stream:
            async with client.responses.stream(**body) as events:
                response = [event.response async for event in events if hasattr(event, "response")][-1]
        else:
            response = await client.responses.create(**body)
    calls = [item for item in response.output if item.type == "function_call"]
    return Got(
        response.output_text,
        [(call.name, _parsed(call.arguments)) for call in calls],
        response.incomplete_details.reason if response.incomplete_details else response.status,
        response.usage and response.usage.output_tokens,
        [call.call_id for call in calls],
    )


async def _anthropic(url, body, stream, **limits):
    client = anthropic.AsyncAnthropic(base_url=url, api_key="sk-test-0123456789", **limits)
    return await _messages(client, body, stream)


async def _claude_at(cloud, url, body, stream, **limits):
    body = {key: value for key, value in body.items() if key != "anthropic_version"}
    return await _messages(claude_clouds.client(cloud, url, **limits), body | {"model": "m"}, stream)


async def _messages(client, body, stream):
    async with client:
        if stream:
            async with client.messages.stream(**body) as events:
                message = await events.get_final_message()
        else:
            message = await client.messages.create(**body)
    calls = [block for block in message.content if block.type == "tool_use"]
    return Got(
        "".join(block.text for block in message.content if block.type == "text"),
        [(call.name, call.input) for call in calls],
        message.stop_reason,
        message.usage and message.usage.output_tokens,
        [call.id for call in calls],
    )


async def _gemini(url, body, stream, max_retries, timeout):
    options = {"base_url": url, "timeout": int(timeout * 1000)}
    if max_retries:
        options["retry_options"] = {
            "attempts": max_retries + 1,
            "initial_delay": 0.1,
            "exp_base": 1,
            "jitter": 0.01,
        }
    client = genai.Client(api_key="sk-test-0123456789", http_options=options)
    config = body.get("generationConfig", {}) | {
        key: body[key] for key in ("tools", "toolConfig") if key in body
    }
    config["automaticFunctionCalling"] = {"disable": True}
    arguments = {"model": "m", "contents": body["contents"], "config": config}
    try:
        if stream:
            chunks = [chunk async for chunk in await client.aio.models.generate_content_stream(**arguments)]
        else:
            chunks = [await client.aio.models.generate_content(**arguments)]
    finally:
        await client.aio.aclose()
    got = Got()
    for chunk in chunks:
        for part in chunk.parts or []:
            got.text += "" if part.thought else part.text or ""
            got.calls += [(part.function_call.name, part.function_call.args)] if part.function_call else []
        if chunk.candidates and chunk.candidates[0].finish_reason:
            got.ending = chunk.candidates[0].finish_reason.value
        if chunk.usage_metadata:
            got.output_tokens = chunk.usage_metadata.candidates_token_count
    return got


_SDKS = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
_SDKS["bedrock-converse"] = boto3_client.call
_SDKS["ollama"] = ollama_client.call
_SDKS |= {cloud: partial(_claude_at, cloud) for cloud in claude_clouds.CLOUDS}


def need_current():
    """For a test of what only today's SDKs know. Python 3.11 has only older ones."""
    if version("anthropic").startswith("0."):
        pytest.skip("the installed SDKs are older than what this tests", allow_module_level=True)
