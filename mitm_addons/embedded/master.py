"""mitmproxy inside our own process, serving the connections that the engine's port passes to it."""

import asyncio
import logging
from contextlib import suppress
from weakref import WeakKeyDictionary, WeakSet

from mitmproxy import connection, http, options
from mitmproxy.tls import ClientHelloData, TlsData
from yarl import URL

from shim.config.hosts import ProviderHosts
from shim.guard import shortage
from shim.guard.delivery import TRY_AGAIN
from shim.mitm_addons import handover
from shim.mitm_addons.embedded.authority import authority
from shim.mitm_addons.embedded.tunnel import is_http, is_tls
from shim.mitm_addons.internals import NextLayer, Portless, ServerConnectionHookData, read_as
from shim.mitm_addons.shortcut import Shortcut
from shim.server.engine import Engine
from shim.server.outside import Outside
from shim.server.refusals import DRAINING

log = logging.getLogger("shim")


class InterceptAddon:
    """Everything for a provider's host goes to the engine, which relays what is not an LLM call.

    So do the requests in a chaos run's tunnels, whatever their host.
    """

    def __init__(self, engine: Engine, hosts: ProviderHosts) -> None:
        self._engine = engine
        self._hosts = hosts
        self._admitted: WeakSet[connection.Client] = WeakSet()
        self._distrusting: set[str] = set()
        self.tunnels: WeakKeyDictionary[connection.Client, Outside] = WeakKeyDictionary()
        self.open: WeakSet[http.HTTPFlow] = WeakSet()  # those that the engine's answer has yet to leave

    def _admit(self, flow: http.HTTPFlow) -> bool:
        if self._engine.access.admits(flow.request.headers.pop("Proxy-Authorization", None)):
            self._admitted.add(flow.client_conn)
        elif flow.client_conn not in self._admitted:
            message = b"shim: this proxy needs its token, as in HTTPS_PROXY=http://shim:TOKEN@host:port\n"
            flow.response = http.Response.make(407, message, {"Proxy-Authenticate": 'Basic realm="shim"'})
        return not flow.response

    def http_connect(self, flow: http.HTTPFlow) -> None:
        self._admit(flow)

    def next_layer(self, undecided: NextLayer) -> None:
        if undecided.context.client not in self.tunnels:
            return
        start = undecided.data_client()
        if is_tls(start):
            read_as(undecided, "tls")
        else:
            read_as(undecided, "http" if is_http(start) else "bytes")

    def tls_clienthello(self, data: ClientHelloData) -> None:
        """A client that offers only other protocols, as gRPC's does, cannot be read."""
        offers = data.client_hello.alpn_protocols
        if data.context.client in self.tunnels and offers and not any(map(_is_http1, offers)):
            data.ignore_connection = True

    def server_connect(self, data: ServerConnectionHookData) -> None:
        """A tunnel's HTTP goes to the engine, so any other connection carries what we cannot read."""
        outside = self.tunnels.get(data.client)
        if not (outside and data.server.address):
            return
        host, port = data.server.address[:2]
        if self._dialled(data.client).listens_at(host, port):
            return
        if self._hosts.includes(host, port) or not outside.lets_through(host, port):
            outside.note_refused(host, port)
            data.server.error = "a chaos run may not reach this host"

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if not self._admit(flow):
            return
        request = flow.request
        provider = self._hosts.includes(request.host, request.port)  # plain HTTP ignores allow_hosts
        is_ours = provider or flow.client_conn in self.tunnels
        if is_ours and self._engine.draining:
            handover.refuse(flow, DRAINING)
            assert flow.response
            flow.response.headers.update(TRY_AGAIN | {"Connection": "close"})
            return
        request.stream = handover.may_be_large(request)  # the engine keeps the limits on size
        if is_ours:
            handover.hand_over(flow, self._dialled(flow.client_conn))
            self.open.add(flow)

    async def engine_of(self, flow: http.HTTPFlow) -> Engine | None:
        if handover.is_handed_over(flow):
            return self._dialled(flow.client_conn)
        return None

    def _dialled(self, client: connection.Client) -> Engine:
        """A process can hold only one mitmproxy, so it serves the ports of the engine's twins too."""
        return self._engine.twins.get(client.sockname[1], self._engine)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if handover.take_back(flow):
            return
        if flow.response and flow.response.raw_content is None:
            flow.response.stream = True

    def response(self, flow: http.HTTPFlow) -> None:
        self.open.discard(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        self.open.discard(flow)
        handover.take_back(flow)

    def server_connect_error(self, data: ServerConnectionHookData) -> None:
        shortage.in_connecting("", None)  # says so, if the hop failed for want of a descriptor

    def tls_failed_client(self, data: TlsData) -> None:
        address = data.context.server.address
        if not address or "trust" not in (data.conn.error or ""):
            return
        host = data.conn.sni or address[0]
        if outside := self.tunnels.get(data.context.client):
            outside.note_distrust(host)
        if host not in self._distrusting:
            self._distrusting.add(host)
            log.warning("a client of %s does not trust shim's CA, so its calls fail", host)


def _is_http1(protocol: bytes) -> bool:
    return protocol.startswith(b"http/1")


class Embedded(Portless):
    def __init__(self, engine: Engine, hosts: ProviderHosts, onward: URL | None) -> None:
        logging.getLogger("mitmproxy").setLevel(logging.ERROR)
        # HTTP/2 clients would share five connections to the engine.
        chosen = options.Options(confdir=str(authority()), http2=False, allow_hosts=[hosts.pattern])
        self._intercept = InterceptAddon(engine, hosts)
        super().__init__(chosen, self._intercept, Shortcut("shortcut", self._intercept.engine_of), onward)
        handover.prepare()

    async def read_tunnel(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        to: tuple[str, int],
        outside: Outside,
    ) -> None:
        def begins(client: connection.Client) -> None:
            self._intercept.tunnels[client] = outside

        await self.serve_tunnel(reader, writer, to, begins)

    async def flush(self) -> None:
        """Give the engine's last answers a moment to reach their clients."""
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                while self._intercept.open:
                    await asyncio.sleep(0.005)
        await asyncio.sleep(0.005)  # a flow's last bytes follow its last hook
