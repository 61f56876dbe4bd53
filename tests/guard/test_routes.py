"""Which fallbacks a call reaches, and at what URL."""

import pytest
from multidict import CIMultiDict

from shim.config.settings import Settings
from shim.guard.addressing import addressed, joined
from shim.guard.routes import Routes
from shim.guard.upstream import Request
from shim.wire import read_ask
from tests.fake import fails

EAST, WEST = "https://east.openai.azure.com", "https://west.openai.azure.com"
CHAT, DATED = "/chat/completions", "?api-version=2025-01-01-preview"
DEPLOYED = f"/openai/deployments/d{CHAT}{DATED}"
OPENAI = "https://api.openai.com"


@pytest.mark.parametrize(
    ("upstream", "prefix", "chain"),
    [(None, "/a", "ab"), (None, "/a", "cab"), (None, "/a", "ccb"), ("a", "", "acb")],
)
async def test_each_upstream_of_a_chain_gets_one_turn(fake, proxy, post, upstream, prefix, chain):
    servers = {"a": await fake(fails(503)), "b": await fake(), "c": await fake(fails(503))}
    turns = list(dict.fromkeys("a" + chain))
    urls = {name: server.url for name, server in servers.items()}
    shim = await proxy(upstream, upstreams=urls, fallback=list(chain), attempts=len(turns))
    assert (await post(shim, prefix=prefix)).status == 200
    assert [attempt.upstream for attempt in shim.records[0].attempts] == turns


@pytest.mark.parametrize(
    ("upstream", "path", "spare", "url", "model"),
    [
        # Azure is the upstream.
        (EAST, DEPLOYED, OPENAI, f"{OPENAI}/v1{CHAT}", "m"),
        (
            EAST,
            DEPLOYED,
            {"url": "https://x.invalid/api/v4", "model": "o"},
            f"https://x.invalid/api/v4{CHAT}",
            "o",
        ),
        (EAST, f"/openai/responses{DATED}", OPENAI, f"{OPENAI}/v1/responses", "m"),
        (EAST, f"/openai/v1{CHAT}", OPENAI, f"{OPENAI}/v1{CHAT}", "m"),
        # Azure is the fallback.
        (OPENAI, f"/v1{CHAT}", WEST, f"{WEST}/openai/v1{CHAT}", "m"),
        (OPENAI, f"/v1{CHAT}", {"url": WEST + DATED, "model": "d"}, WEST + DEPLOYED, "d"),
        (OPENAI, f"/v1{CHAT}", WEST + DEPLOYED, WEST + DEPLOYED, "d"),
        (
            OPENAI,
            f"/v1{CHAT}",
            f"{WEST}/openai/deployments/d",
            f"{WEST}/openai/deployments/d{CHAT}?api-version=2024-10-21",
            "d",
        ),
        (
            OPENAI,
            "/v1/responses",
            f"{WEST}/openai/deployments/d{DATED}",
            f"{WEST}/openai/responses{DATED}",
            "d",
        ),
        # Both are.
        (EAST, DEPLOYED, WEST, WEST + DEPLOYED, "d"),
        (EAST, DEPLOYED, f"{WEST}/openai", WEST + DEPLOYED, "d"),
        (EAST, DEPLOYED, f"{WEST}/openai/v1", f"{WEST}/openai/v1{CHAT}", "d"),
        (EAST, DEPLOYED, f"{WEST}/openai/deployments/e", f"{WEST}/openai/deployments/e{CHAT}{DATED}", "e"),
        (EAST, DEPLOYED, {"url": WEST, "model": "e"}, f"{WEST}/openai/deployments/e{CHAT}{DATED}", "e"),
        (
            EAST,
            DEPLOYED,
            {"url": "https://x.invalid", "key_header": "api-key"},
            f"https://x.invalid{DEPLOYED}",
            "d",
        ),
        (f"{EAST}/openai/deployments/d{DATED}", f"/v1{CHAT}", WEST, WEST + DEPLOYED, "d"),
        (EAST, f"/models{CHAT}{DATED}", WEST, f"{WEST}/models{CHAT}{DATED}", "m"),
        # Neither is.
        ("https://x.invalid", f"/api/v4{CHAT}", "openai", f"{OPENAI}/v1{CHAT}", "m"),
        ("https://x.invalid", f"/api/v4{CHAT}", "https://y.invalid", f"https://y.invalid/api/v4{CHAT}", "m"),
    ],
)
def test_a_fallbacks_url_and_model(upstream, path, spare, url, model):
    sent = sent_to(OPENAI if spare == "openai" else spare, upstream, path)
    assert (str(sent.url), sent.ask.body["model"]) == (url, model)


def test_a_deployment_names_the_model_where_the_body_does_not():
    assert sent_to(OPENAI, EAST, DEPLOYED, body={"messages": []}).ask.body["model"] == "d"


def test_an_upstreams_model_replaces_the_clients_deployment():
    sent = sent_to({"url": EAST, "model": "e"}, EAST, DEPLOYED, fallback=False)
    assert str(sent.url) == f"{EAST}/openai/deployments/e{CHAT}{DATED}"


def sent_to(spare, upstream, path, body=None, fallback=True):
    """Nothing is sent: this is the request as it would go."""
    routes = Routes(Settings(upstreams={"main": upstream, "spare": spare}))
    url = joined(routes.named["main"].url, path)
    ask = read_ask(url.raw_path_qs, body or {"model": "m", "messages": [], "input": "Hi"})
    return addressed(Request(url, CIMultiDict(), b"", ask), path, routes.named["spare"], fallback)
