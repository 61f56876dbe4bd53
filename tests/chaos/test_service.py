"""`--service`: a server that each run starts, and a command that drives it."""

import shlex
import sys

import pytest

from shim.chaos.service import free_port
from tests.chaos.conftest import PRELUDE, commands_in

SERVICE = """
import signal
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        try: status, text = 200, ask() or "Nothing was found."
        except OSError: status, text = 502, "No provider."
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())
time.sleep(0.2)
HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.fixture
def service(tmp_path):
    (tmp_path / "service.py").write_text(PRELUDE + SERVICE)
    return lambda port: ["--service", f"{shlex.quote(sys.executable)} -S service.py {port}"]


@pytest.fixture
def faults(scenario):
    return [scenario("blank", {"fault": "empty"}), scenario("down", {"fault": "http_error"})]


@pytest.mark.slow
async def test_the_drivers_output_is_the_result_and_its_silence_is_not_the_services(
    chaos, service, faults, tmp_path
):
    ran = await chaos(*faults, *service("$PORT"), "--", "curl", "-s", "http://127.0.0.1:{port}/news")

    assert ran.outcomes == ["silent-failure", "failed-loudly"], ran.err
    assert ran.runs[0]["output"] == "Nothing was found."
    assert ran.runs[1]["evidence"][0] == "the service answered GET /news with 502, and the driver exited 0"
    assert "the driver exited 0 on an HTTP error" in ran.out
    assert not commands_in(tmp_path)


@pytest.mark.slow
async def test_a_service_with_a_fixed_port_runs_one_at_a_time(chaos, service, faults):
    port = free_port()

    ran = await chaos(
        *faults, "--jobs", "2", *service(port), "--", "curl", "-fs", f"http://127.0.0.1:{port}/"
    )

    assert [(run["outcome"], run["exit_code"]) for run in ran.runs] == [
        ("silent-failure", 0),
        ("failed-loudly", 22),
    ]
    assert f"one at a time, since each listens on port {port}" in ran.err


async def test_a_service_that_does_not_start_is_shown(chaos):
    ran = await chaos("outage", "--service", "echo no database; exit 4", "--", "true")

    assert ran.status == 2
    assert "the service exited 4 before it listened on a port\n  | no database" in ran.err
