"""Time for which the proxy itself stood still is not the provider's silence."""

import asyncio
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests import builders
from tests.builders import PROSE

STALL = 0.5


async def test_what_came_while_the_proxy_stood_still_is_no_stall(proxy, post):
    asked, frozen, sent = threading.Event(), threading.Event(), threading.Event()

    class Provider(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            asked.set()
            frozen.wait(20)
            body = builders.body(builders.ask("openai-chat", stream=True), text=PROSE)
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + body)
            sent.set()

    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        shim = await proxy(f"http://127.0.0.1:{server.server_port}", stall=STALL, attempts=1)
        call = asyncio.create_task(post(shim, stream=True))
        assert await asyncio.to_thread(asked.wait, 20)
        frozen.set()
        assert sent.wait(20)
        time.sleep(STALL * 2)
        await call
    assert shim.records[0].kind == "ok"
