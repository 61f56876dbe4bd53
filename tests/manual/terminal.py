"""Types the manual's `console` commands, with free loopback ports in place of the usual ones."""

import asyncio
import os
import re
import signal
import sys
from pathlib import Path

from tests.bench.targets import free_port, listening
from tests.manual.pages import ROOT
from tests.tools import program, until

_SERVER = re.compile(r"shim serve |mitm(dump|web) (?!.*-nr)")


def session(text):
    """Each command of a block, without its comment, and the output that is shown for it."""
    assert text.startswith("$ "), f"a console block starts with a command:\n{text}"
    steps = [step.partition("\n") for step in re.split(r"(?m)^\$ ", text.replace("\\\n", ""))[1:]]
    return [(re.sub(r"  +# .*", "", command), shown) for command, _, shown in steps]


def shows(shown, output):
    """In what a page shows, `…` stands for the part of a line that differs from run to run.

    On a line of its own, it stands for any lines.
    """
    parts = re.split(r"\n *…\n", shown.strip())
    patterns = [".*".join(map(re.escape, part.split("…"))) for part in parts]
    return re.search(r"\n(?:.*\n)*?".join(patterns), output)


class Terminal:
    def __init__(self, stack, folder, proxy):
        """`proxy` is the one that a page assumes to be running."""
        self.folder, self.proxy, self._stack = folder, proxy, stack
        self.environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self.environment.pop("COLUMNS", None)  # the test runner's own
        self.swaps = {
            ":8787": f":{proxy.port}",
            "8474": str(free_port()),
            r"^shim (pause|resume)": rf"\g<0> --listen 127.0.0.1:{proxy.port}",
            "^shim run ": f"OPENAI_BASE_URL={proxy.url}/v1 OPENAI_API_KEY=unused shim run ",
            "^curl ": "curl --silent --fail ",
            "mitm_addons/": f"{ROOT}/mitm_addons/",
            "^make ": f"make -C {ROOT} VENV={sys.prefix} --old-file={sys.prefix}/.runtime ",
        }

    async def _start(self, script):
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        return await asyncio.create_subprocess_exec(
            "bash", "-ec", script, cwd=self.folder, env=self.environment, **pipes
        )

    async def run(self, script):
        process = await self._start(script)
        output, _ = await process.communicate()
        return process.returncode, output.decode()

    async def _in_background(self, command):
        """Another program's server, whose last word is its port."""
        process = await self._start(f"exec {command}")
        self._stack.push_async_callback(process.communicate)
        self._stack.callback(process.terminate)
        await until(lambda: listening(int(command.split()[-1])))
        return 0, ""

    async def type(self, command):
        """Gives the exit status and output. A server gives 0 once it listens, and is left running."""
        for old, new in self.swaps.items():
            command = re.sub(old, new, command)
        if command.startswith("curl "):
            program("curl")
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
            return 0, ""
        if command.endswith(" &"):
            return await self._in_background(command.removesuffix(" &"))
        if not _SERVER.match(command):
            return await self.run(command)
        port = free_port()
        if command.startswith("shim"):
            command += f" --listen 127.0.0.1:{port}"
        else:
            command += f" --listen-host 127.0.0.1 -p {port} --set confdir={self.folder}/mitmproxy"
            command += f" --web-port {free_port()} --no-web-open-browser" * command.startswith("mitmweb")
        process = await self._start(f"exec {command}")
        self._stack.push_async_callback(_stop, process)
        await until(lambda: process.returncode is not None or listening(port))
        if process.returncode is not None:
            return process.returncode, (await process.stdout.read()).decode()
        self.server = f"http://127.0.0.1:{port}"
        return 0, ""


async def _stop(process):
    if process.returncode is None:
        process.send_signal(signal.SIGTERM)
    output, _ = await asyncio.wait_for(process.communicate(), 60)
    assert process.returncode == 0 and b"Traceback" not in output, output.decode()
