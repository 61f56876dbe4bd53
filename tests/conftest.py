import asyncio
import os
import signal
import ssl
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import pytest
import trustme
from hypothesis import HealthCheck, settings
from yarl import URL

from shim.app import Experiment, running
from shim.config.settings import Settings
from shim.guard.parts import Listeners
from shim.mitm_addons.lazy import intercept, read_recording
from tests.builders import request
from tests.fake import Fake

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
SHIM = [sys.executable, "-m", "shim"]

# A background job ignores Ctrl-C, and the processes that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def no_real_roots(tmp_path_factory):
    """Each SDK client loads every root certificate, which costs ten times as much as its call."""
    root = tmp_path_factory.mktemp("roots") / "made-up.pem"
    trustme.CA().cert_pem.write_to_path(root)
    with pytest.MonkeyPatch.context() as patch:
        for name in "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS":
            patch.setenv(name, str(root))
        patch.delenv("SSL_CERT_DIR", raising=False)
        yield


@pytest.fixture(autouse=True)
def no_outside_world(monkeypatch, tmp_path_factory):
    """A developer's own keys, base URLs and proxies must not steer a test."""
    for name in os.environ:
        if name.upper().endswith(("_PROXY", "_API_KEY", "_BASE_URL", "_API_BASE")) or name.startswith(
            (
                "SHIM_",
                "AZURE_",
                "OTEL_",
                "GITHUB_STEP",
                "AWS_",
                "OLLAMA_",
                "CODE_ASSIST_",
                "CODEX_",
                "GOOGLE_",
            )
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # subprocesses start much faster


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def fake(stack):
    """Starts a scripted provider: `await fake(answer, ...)`."""

    async def start(*answers, ssl=None):
        server = await Fake(*answers).start(ssl)
        stack.push_async_callback(server.stop)
        return server

    return start


@pytest.fixture
def proxy(stack):
    """Starts a proxy on the given Settings, and gives its engine with these added:

    `records`, which fills as calls end; `app`, the whole Proxy; and `play(scenario, source, ...)`, which
    begins an Experiment. `listeners`, `calls` and `health` are the guard's, and `parts` go to `running`.
    """

    async def start(upstream=None, *, listeners=(), calls=(), health=(), parts=None, **options):
        usual = {
            "listen": "127.0.0.1:0",
            "backoff": 0,
            "drain": 0,
            "upstream": getattr(upstream, "url", upstream),
        }
        settings = Settings(**usual | options)
        records = []
        told = Listeners([records.append, *listeners], calls, health)
        app = await stack.enter_async_context(
            running(settings, told, intercept=intercept, read_recording=read_recording, **parts or {})
        )

        def play(scenario=None, source=None, **more):
            experiment = Experiment(settings=settings, scenario=scenario, source=source, **more)
            stack.enter_context(app.experiment(experiment))

        engine = app.engine
        engine.records = records
        engine.app = app
        engine.play = play
        return engine

    return start


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=30)) as session:
        yield session


@pytest.fixture
def post(http):
    """Sends a builders.request, and gives the response with its whole body as `data`."""

    async def send(server, format="openai-chat", stream=False, headers=None, prefix="", **options):
        path, body = request(format, stream, **options)
        url = URL(getattr(server, "url", server) + prefix + path, encoded=True)
        async with http.post(url, json=body, headers=headers, allow_redirects=False) as response:
            response.data = await response.read()
            return response

    return send


@pytest.fixture
def command(stack):
    """Starts `shim ARGUMENTS` with piped output, and ends it after the test."""

    async def start(*arguments, program=SHIM, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(*program, *map(str, arguments), **pipes | options)

        async def end():
            if process.returncode is None:
                process.kill()
            await process.wait()

        stack.push_async_callback(end)
        return process

    return start


@pytest.fixture(scope="session")
def warm_shim():
    """A program that does what `shim` does, and starts at once."""
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too long for a socket's name
        address = f"{folder}/socket"
        server = [sys.executable, "-m", "tests.warm", "serve", address]
        with subprocess.Popen(server, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"ready\n"
            yield [sys.executable, "-IS", ROOT / "tests/warm.py", "ask", address]


@pytest.fixture
def cli(command, warm_shim):
    """Runs `shim ARGUMENTS` to its end, and gives its exit status, stdout and stderr.

    It is a fork of a warm process, unless it is given an `env` of its own, which imports may read.
    """

    async def run(*arguments, input=b"", **options):
        program = SHIM if "env" in options else warm_shim
        process = await command(*arguments, program=program, **options)
        out, err = await asyncio.wait_for(process.communicate(input), 120)
        return process.returncode, out.decode(), err.decode()

    return run


@pytest.fixture
def serve(command):
    """Starts `shim serve` on a free port, and gives the process with its `url`."""

    async def start(*arguments, **options):
        process = await command("serve", "--listen", "127.0.0.1:0", *arguments, **options)
        banner = (await asyncio.wait_for(process.stderr.readline(), 60)).decode()
        assert " on http://" in banner, banner + (await process.stderr.read()).decode()
        process.url = banner.split()[-1]
        return process

    return start


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A server context for loopback. Its `ca` is the file that makes a client trust it."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "localhost").configure_cert(context)
    context.ca = tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(context.ca)
    return context
