"""Claude on Bedrock and Vertex: the requests, and the clients that send them."""

import anthropic

BEDROCK, VERTEX = CLOUDS = ["anthropic-bedrock", "anthropic-vertex"]


def enveloped(cloud, body):
    """The path and the body that a Messages request has at a cloud."""
    body = {"anthropic_version": "2023-05-31", **body}
    model = body.pop("model")
    if cloud == BEDROCK:
        return f"/model/{model}/{'invoke-with-response-stream' if body.pop('stream') else 'invoke'}", body
    method = "streamRawPredict" if body["stream"] else "rawPredict"
    return f"/v1/projects/p/locations/r/publishers/anthropic/models/{model}:{method}", body


def client(cloud, url, **limits):
    if cloud == BEDROCK:
        return anthropic.AsyncAnthropicBedrock(
            base_url=url, aws_region="us-east-1", api_key="made-up", **limits
        )
    return anthropic.AsyncAnthropicVertex(
        base_url=f"{url}/v1", region="r", project_id="p", access_token="made-up", **limits
    )
