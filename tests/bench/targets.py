"""Starts what is measured, each as a process of its own on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from shim.chaos.service import free_port

PATH = "/v1/chat/completions"
OLLAMA_PATH = "/api/chat"
CONVERSE_PATH = "/model/m/converse-stream"
SERVERS = [sys.executable, "-m", "tests.bench.servers"]
SHIM = [sys.executable, "-m", "shim"]
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM wants a master key; every target is sent it
QUIET = {
    "LITELLM_MASTER_KEY": KEY,
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1",
    "NO_PROXY": "*",
    "no_proxy": "*",
}
TENSORZERO = """
[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false
[models.m]
routing = ["mock"]
[models.m.providers.mock]
type = "openai"
model_name = "m"
api_base = "{}/v1/"
api_key_location = "none"
"""
# The wheel runs its gateway inside the Python process that patches an OpenAI client.
TENSORZERO_MAIN = """
import sys, time, openai, tensorzero
client = openai.OpenAI(api_key="x")
client = tensorzero.patch_openai_client(client, config_file=sys.argv[1], async_setup=False)
open(sys.argv[2], "w").write(str(client.base_url))
time.sleep(7200)
"""


@dataclass
class Target:
    name: str
    url: str
    process: psutil.Process
    ready_after: float
    proxy: str | None = None
    model: str = "m"

    def cpu(self):
        processes = [self.process, *self.process.children(recursive=True)]
        if sys.platform == "linux":  # a process's own clock, because cpu_times counts in steps of 10 ms
            return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def megabytes(self):
        return self.process.memory_info().rss / 1e6


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def started(name, folder, command, ready=None):
    """`command` holds {port}. `ready` gives the URL once the process serves it."""
    port, log, start = free_port(), Path(folder, f"{name}.log"), time.perf_counter()
    ready = ready or (lambda: listening(port) and f"http://127.0.0.1:{port}{PATH}")
    with log.open("wb") as out:
        words = [str(word).replace("{port}", str(port)) for word in command]
        process = subprocess.Popen(words, stdout=out, stderr=out, env=os.environ | QUIET)
    try:
        while not (url := ready()):
            if process.poll() is not None or time.perf_counter() - start > 120:
                raise SystemExit(f"{name} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.005)
        yield Target(name, url, psutil.Process(process.pid), time.perf_counter() - start)
    finally:
        process.kill()
        process.wait()


def shim(name, folder, upstream, *flags):
    return started(
        name, folder, [*SHIM, "serve", "--listen", "127.0.0.1:{port}", "--upstream", upstream, *flags]
    )


def relay_and_shim(stack, folder, upstream):
    relay = started("relay", folder, [*SERVERS, "relay", "{port}", upstream])
    return [stack.enter_context(relay), stack.enter_context(shim("shim", folder, upstream))]


def proxies(stack, folder, upstream, rivals):
    """The relay first. `rivals` is the bin folder of an environment that may hold LiteLLM and TensorZero."""
    start = stack.enter_context
    targets = relay_and_shim(stack, folder, upstream)
    if litellm := shutil.which("litellm", path=rivals):
        config = Path(folder, "litellm.yaml")
        route = f"{{model: openai/m, api_base: '{upstream}/v1', api_key: x}}"
        config.write_text(f"model_list: [{{model_name: m, litellm_params: {route}}}]")
        command = [
            litellm,
            "--config",
            config,
            "--host",
            "127.0.0.1",
            "--port",
            "{port}",
            "--telemetry",
            "False",
        ]
        targets.append(start(started("LiteLLM", folder, command)))
    python = Path(rivals, "python")
    if subprocess.run([python, "-c", "import tensorzero"], capture_output=True).returncode == 0:
        config, base = Path(folder, "tensorzero.toml"), Path(folder, "tensorzero.url")
        config.write_text(TENSORZERO.format(upstream))

        def ready():
            return base.exists() and base.read_text() and base.read_text().rstrip("/") + "/chat/completions"

        targets.append(
            start(started("TensorZero", folder, [python, "-c", TENSORZERO_MAIN, config, base], ready))
        )
        targets[-1].model = "tensorzero::model_name::m"
    return targets


def interceptors(stack, folder, upstream):
    """Bare mitmdump first, set to stream as a proxy for LLM traffic must."""
    streaming = Path(folder, "streaming.py")
    streaming.write_text("def responseheaders(flow):\n    flow.response.stream = True\n")
    mitmdump = [
        Path(sys.executable).with_name("mitmdump"),
        "-q",
        "--listen-host",
        "127.0.0.1",
        "-p",
        "{port}",
    ]
    mitmdump += ["--set", f"confdir={folder}", "-s"]
    targets = [
        stack.enter_context(started("mitmdump", folder, [*mitmdump, streaming])),
        stack.enter_context(started("mitmdump + addon", folder, [*mitmdump, "mitm_addons/normalize.py"])),
        stack.enter_context(shim("shim --intercept", folder, upstream, "--intercept-host", "127.0.0.1")),
    ]
    for target in targets:
        target.proxy, target.url = target.url.removesuffix(PATH), upstream + PATH
    return targets
