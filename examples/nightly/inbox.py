"""Stands in for a chat channel: appends the text of each webhook event to alerts.txt."""

import json
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class Inbox(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with Path("alerts.txt").open("a") as alerts:
            print(event["text"], file=alerts)
        self.send_response(204)
        self.end_headers()


with suppress(KeyboardInterrupt):
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Inbox).serve_forever()
