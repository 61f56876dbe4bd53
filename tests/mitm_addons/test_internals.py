"""A failure here means that mitmproxy has changed something that mitm_addons/internals.py relies on."""

import asyncio
import ssl
from collections.abc import Sequence

import pytest
from mitmproxy import ctx, options
from mitmproxy.addons import proxyserver, upstream_auth, view
from mitmproxy.proxy import server
from mitmproxy.test import taddons, tflow
from yarl import URL

from shim.mitm_addons import internals
from tests.fake import Answer


@pytest.fixture
async def mitmproxy():
    with taddons.context(proxyserver.Proxyserver(), upstream_auth.UpstreamAuth()) as context:
        yield context


def test_a_new_address_leaves_the_host_header_alone():
    request = tflow.tflow().request
    request.headers["Host"] = "address"
    assert internals.address_of(request) == (b"http", "address", 22, b"")
    internals.readdress(request, internals.RawAddress(b"https", "127.0.0.1", 9, b""))
    assert (request.url, request.headers["Host"]) == ("https://127.0.0.1:9/path", "address")


def test_a_flow_can_skip_the_upstream_proxy():
    flow = tflow.tflow()
    flow.server_conn.via = ("http", ("proxy.invalid", 3128))
    flow.request.authority = "address:22"
    internals.skip_upstream_proxy(flow)
    assert (flow.server_conn.via, flow.server_conn.address) == (None, ("address", 22))
    assert flow.request.authority == ""


async def test_the_idle_timeout_can_be_raised(mitmproxy, monkeypatch):
    constants = [name for name in ("TCP_TIMEOUT", "CONNECTION_TIMEOUT") if hasattr(server, name)]
    for name in constants:
        monkeypatch.setattr(server, name, 1)  # restored after the test
    internals.allow_silence(100_000)
    if "tcp_timeout" in ctx.options:
        assert ctx.options.tcp_timeout == 100_000
    else:
        assert {getattr(server, name) for name in constants} == {100_000}


async def test_an_option_waits_for_its_addon_and_can_be_made_a_list(mitmproxy):
    ctx.options.update_defer(ours="one")
    internals.accept_single_value("ours")
    ctx.options.add_option("ours", Sequence[str], [], "")
    ctx.options.process_deferred()
    assert ctx.options.ours == ["one"]


async def test_the_flow_view_is_found_by_its_name(mitmproxy):
    assert not internals.has_flow_view()
    mitmproxy.master.addons.add(view.View())
    assert internals.has_flow_view()


async def test_upstream_mode_names_its_proxy(mitmproxy):
    assert internals.upstream_proxy() is None
    ctx.options.update(mode=["upstream:http://proxy.invalid:3128"], upstream_auth="me:secret")
    assert internals.upstream_proxy() == URL("http://me:secret@proxy.invalid:3128")


async def test_a_mitmproxy_with_our_authority_and_no_port_serves_a_connection(fake, http, tmp_path):
    hooks = []

    class First:
        def request(self, flow):
            hooks.append("first")

    class Last:
        def request(self, flow):
            hooks.append("last")

    internals.make_authority(tmp_path)
    assert ssl.create_default_context(cafile=tmp_path / "mitmproxy-ca-cert.pem").get_ca_certs()
    provider = await fake(Answer(b"hello"))
    portless = internals.Portless(options.Options(confdir=str(tmp_path)), First(), Last(), None)
    await portless.start()
    async with await asyncio.start_server(portless.serve, "127.0.0.1", 0) as port:
        via = f"http://127.0.0.1:{port.sockets[0].getsockname()[1]}"
        async with http.get(provider.url, proxy=via) as response:
            assert await response.read() == b"hello"
        await http.close()
    await portless.stop()
    assert hooks == ["first", "last"]


@pytest.mark.parametrize("protocol", ["http", "bytes"])
async def test_a_tunnel_that_we_answered_is_read_as_we_say(fake, http, tmp_path, protocol):
    clients, read = [], []

    class First:
        def next_layer(self, undecided):
            assert undecided.context.client in clients
            internals.read_as(undecided, protocol)

        def request(self, flow):
            read.append(flow.request.port)

    def serve(reader, writer):
        return portless.serve_tunnel(reader, writer, ("127.0.0.1", provider.port), clients.append)

    internals.make_authority(tmp_path)
    provider = await fake(Answer(b"hello"))
    portless = internals.Portless(options.Options(confdir=str(tmp_path)), First(), object(), None)
    await portless.start()
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as port:
        async with http.get(f"http://127.0.0.1:{port.sockets[0].getsockname()[1]}") as response:
            assert await response.read() == b"hello"
        await http.close()
    await portless.stop()
    assert read == ([provider.port] if protocol == "http" else [])
