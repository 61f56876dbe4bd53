"""What the tests in a real Chromium share.

Playwright's synchronous API holds this thread's event loop until the module ends, so the proxy is a
subprocess and the provider a thread.
"""

import json
import os
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from playwright.sync_api import expect

from shim.pages.report import Report
from tests.builders import PROSE, ask, body, request
from tests.conftest import SHIM

expect.set_options(timeout=20_000)

TOKEN = "open-sesame"
PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 720}
OPENER = build_opener(ProxyHandler({}))


class Provider(BaseHTTPRequestHandler):
    """Gives the replies of a call's script in turn, and then sound ones. An Event stalls a stream."""

    scripts = {}

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        script = self.scripts.get(self.headers["x-script"])
        reply = script.pop(0) if script else {"text": PROSE}
        self.send_response(200)
        if isinstance(reply, threading.Event):
            self.stall(reply)
            return
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body(ask("openai-chat"), **reply))

    def stall(self, until):
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        chunk = {"choices": [{"index": 0, "delta": {"content": "First, "}}]}
        with suppress(ConnectionError):
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            while not until.wait(0.05):
                self.wfile.write(b": still here\n\n")

    def log_message(self, *_):
        pass


def send(url, data=None, **headers):
    try:
        response = OPENER.open(Request(url, data, {"x-shim-token": TOKEN} | headers), timeout=30)
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.read()


def call(url, *script, conversation="", model="m", prompt="How do I plant?", stream=False):
    id = os.urandom(8).hex()
    Provider.scripts[id] = list(script)
    path, asked = request("openai-chat", stream, prompt=prompt, tools=True)
    headers = {"x-shim-conversation": conversation, "x-script": id}
    return send(url + path, json.dumps(asked | {"model": model}).encode(), **headers)[0]


@contextmanager
def serving(*flags, **environment):
    """`shim serve` in front of a Provider. Gives the process, with its `url`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, args=[0.01], daemon=True).start()
        upstream = f"http://127.0.0.1:{provider.server_port}"
        command = [*SHIM, "serve", "--listen", "127.0.0.1:0", "--upstream", upstream, *flags]
        environment |= {"PATH": os.environ["PATH"], "SHIM_TOKEN": TOKEN}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            try:
                process.url = process.stderr.readline().split()[-1]
                yield process
            finally:
                process.kill()
                provider.shutdown()


def report(records, name="calls.jsonl"):
    made = Report()
    for record in records:
        made.add(record)
    return made.html(name)


def live(shim):
    return shim.url.replace("//", f"//shim:{TOKEN}@") + "/_shim/"
