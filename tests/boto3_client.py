"""boto3's Converse behind `sdks.call`. It blocks, so it runs in a thread."""

import asyncio
import json
import os
import socket
from contextlib import suppress
from functools import cache, lru_cache

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config


@cache
def _session():
    core = botocore.session.Session()
    core.set_config_variable("config_file", os.devnull)
    core.set_config_variable("credentials_file", os.devnull)
    return boto3.Session("made-up", "made-up", region_name="us-east-1", botocore_session=core)


@lru_cache(maxsize=1)
def _client(url, max_retries, timeout):
    """A client, and the connections that it opens. Signatures have tests of their own."""
    retries = {"mode": "standard", "max_attempts": max_retries}
    config = Config(signature_version=UNSIGNED, retries=retries, read_timeout=timeout, proxies={})
    client = _session().client("bedrock-runtime", endpoint_url=url, config=config)
    pool = client._endpoint.http_session._manager.connection_from_url(url)
    connect = pool._new_conn
    connections = []

    def noted():
        connections.append(connect())
        return connections[-1]

    pool._new_conn = noted
    return client, connections


async def call(url, body, stream, max_retries, timeout):
    client, connections = _client(url, max_retries, timeout)
    try:
        return await asyncio.to_thread(_streamed if stream else _whole, client, {"modelId": "m"} | body)
    except asyncio.CancelledError:
        for connection in connections:  # the only way to stop the thread
            with suppress(OSError, AttributeError):
                connection.sock.shutdown(socket.SHUT_RDWR)
        _client.cache_clear()
        raise


def _whole(client, body):
    response = client.converse(**body)
    return _got(response.get("output", {}).get("message", {}).get("content", []), response)


def _streamed(client, body):
    """boto3 has no accumulating helper, so this does as AWS's examples do."""
    blocks = {}
    fields = {}
    for event in client.converse_stream(**body)["stream"]:
        [(name, data)] = event.items()
        index = data.get("contentBlockIndex")
        if name == "contentBlockStart":
            blocks[index] = {"toolUse": data["start"]["toolUse"] | {"input": ""}}
        elif name != "contentBlockDelta":
            fields |= data
        elif "toolUse" in data["delta"]:
            blocks[index]["toolUse"]["input"] += data["delta"]["toolUse"]["input"]
        else:
            blocks.setdefault(index, {"text": ""})["text"] += data["delta"].get("text", "")
    for block in blocks.values():
        if "toolUse" in block:
            block["toolUse"]["input"] = json.loads(block["toolUse"]["input"] or "{}")
    return _got(list(blocks.values()), fields)


def _got(blocks, fields):
    from tests.sdks import Got  # which imports this file

    calls = [block["toolUse"] for block in blocks if "toolUse" in block]
    return Got(
        "".join(block.get("text", "") for block in blocks),
        [(call["name"], call["input"]) for call in calls],
        fields.get("stopReason"),
        fields.get("usage", {}).get("outputTokens"),
        [call["toolUseId"] for call in calls],
    )
