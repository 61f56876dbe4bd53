"""Signals, terminals and standard streams, with real processes and a real pty."""

import asyncio
import json
import os
import pty
import re
import shlex
import signal
import socket
import sys
from contextlib import suppress

import pytest

from tests.builders import request
from tests.conftest import SHIM

RUN = [*SHIM, "run", "--upstream", "simulator", "--"]
# Names each signal that it gets, and echoes its input.
LISTENER = """
import os, signal, sys
for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM, signal.SIGUSR1:
    signal.signal(number, lambda n, _: os.write(1, f"<{signal.Signals(n).name}>\\n".encode()))
os.write(1, b"<ready>\\n")
for line in sys.stdin:
    os.write(1, f"<{line.strip()}>\\n".encode())
"""
TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


async def line(stream):
    return (await asyncio.wait_for(stream.readline(), 30)).decode().strip()


@pytest.fixture
def start(stack, tmp_path):
    async def run(*words, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
        options = pipes | {"cwd": tmp_path, "start_new_session": True} | options
        process = await asyncio.create_subprocess_exec(*words, **options)

        async def end():
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
            await process.wait()

        stack.push_async_callback(end)
        return process

    return run


@pytest.fixture
async def shell(start, stack):
    """An interactive bash. Call it with keys to type, and the text to wait for."""
    master, slave = pty.openpty()
    bash = [sys.executable, "-c", TAKE_TERMINAL, "bash", "--norc", "--noediting", "-i"]
    await start(
        *bash, stdin=slave, start_new_session=False, env=os.environ | {"PS1": "<prompt>", "HISTFILE": ""}
    )
    stack.callback(os.close, slave)
    screen = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(screen), os.fdopen(master, "rb", 0)
    )
    stack.callback(transport.close)

    async def press(keys, until):
        os.write(master, keys.encode())
        return (await asyncio.wait_for(screen.readuntil(until.encode()), 30)).decode()

    await press("", "<prompt>")
    return press


async def test_each_signal_arrives_once_and_a_kill_takes_the_command_too(start):
    shim = await start(*RUN, sys.executable, "-c", LISTENER + "while True: signal.pause()")
    assert await line(shim.stdout) == "<ready>"
    for send, number in [
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGTERM),
        (os.killpg, signal.SIGHUP),
        (os.kill, signal.SIGALRM),
        (os.kill, signal.SIGINT),
        (os.kill, signal.SIGUSR1),
    ]:
        send(shim.pid, number)
        assert await line(shim.stdout) == f"<{number.name}>"
    shim.kill()
    assert await asyncio.wait_for(shim.stdout.read(), 30) == b""


async def test_at_a_terminal_the_command_reads_is_interrupted_and_is_suspended(shell, tmp_path):
    (tmp_path / "listener.py").write_text(LISTENER)
    await shell(shlex.join([*RUN, sys.executable, "listener.py"]) + "\n", "<ready>")
    await shell("one\n", "<one>")
    await shell("\x03", "<SIGINT>")
    await asyncio.sleep(0.2)  # time for a second one
    assert "SIGINT" not in await shell("\x1a", "Stopped")
    await shell("echo status=$?\n", f"status={128 + signal.SIGTSTP}")
    await shell("fg\n", "listener.py")
    assert "SIGINT" not in await shell("two\n", "<two>")
    assert "Stopped" not in await shell("\x04", "no LLM call came through")


@pytest.mark.parametrize("front", [RUN, [*SHIM, "chaos", "empty-replies", "--no-intercept", "--"]])
async def test_ctrl_c_stops_a_loop(shell, tmp_path, front):
    job = shlex.join([*front, "sh", "-c", "echo >> started; exec sleep 60"])
    (tmp_path / "loop.sh").write_text(f"for i in 1 2; do {job}; done")
    await shell("bash loop.sh\n", "loop.sh")
    async with asyncio.timeout(30):
        while not (tmp_path / "started").exists():
            await asyncio.sleep(0.02)
    assert "shim: " in await shell("\x03", "<prompt>")
    await shell("echo status=$?\n", "status=130")
    assert (tmp_path / "started").read_text() == "\n"


async def test_the_command_inherits_what_shim_was_given_and_its_death_is_passed_on(start):
    script = "kill -HUP $$; ulimit -Sn; true 3<&0 || echo closed; kill -TERM $$"
    shim = await start(
        "sh", "-c", 'trap "" HUP; ulimit -Sn 200; exec "$@" <&-', "sh", *RUN, "sh", "-c", script
    )
    out, err = await shim.communicate()
    assert (shim.returncode, out) == (-signal.SIGTERM, b"200\nclosed\n")
    assert b"no LLM call came through" in err


async def test_ctrl_c_during_the_start_starts_no_command(start, tmp_path):
    os.mkfifo(tmp_path / "calls.jsonl")
    shim = await start(*SHIM, "run", "--replay", "calls.jsonl", "--", "echo", "started")
    with await asyncio.to_thread(open, tmp_path / "calls.jsonl", "w"):
        shim.send_signal(signal.SIGINT)
        assert await shim.communicate() == (b"", b"")
    assert shim.returncode == -signal.SIGINT


async def test_chaos_goes_on_through_an_ignored_hangup(start):
    job = ["sh", "-c", "kill -HUP $PPID; sleep 0.1; echo done"]
    shim = await start("nohup", *SHIM, "chaos", "empty-replies", "--no-intercept", "--", *job)
    _, err = await shim.communicate()
    assert shim.returncode == 2 and b"interrupted" not in err


async def test_closed_streams_stop_nothing(start, tmp_path):
    shim = await start(
        "sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *RUN[:-1], "--journal", "j", "sh", "-c", "exit 7"
    )
    assert await shim.wait() == 7
    assert (tmp_path / "j").read_text() == ""


@pytest.fixture
def clogged(start, stack, http):
    """Starts `shim serve` with a full pipe for stdout and stderr. Gives it, its URL and the pipe."""

    async def run(*flags):
        outlet, inlet = os.pipe()
        pipe = stack.enter_context(os.fdopen(outlet, "rb", 0))
        stack.callback(os.close, inlet)
        os.set_blocking(inlet, False)
        with suppress(BlockingIOError):
            while True:
                os.write(inlet, b"\n" * 512)
        os.set_blocking(inlet, True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        small = "import shim.cli, shim.process.stderr as s; s._CAPACITY = 2000; shim.cli.main()"
        words = ["serve", "--upstream", "simulator", "--listen", address, *flags]
        shim = await start(sys.executable, "-c", small, *words, stdout=inlet, stderr=inlet)
        url = f"http://{address}"
        async with asyncio.timeout(30):
            while True:
                with suppress(OSError):
                    await (await http.get(url + "/_shim/health")).read()
                    break
                await asyncio.sleep(0.05)
            path, asked = request("openai-chat")
            for _ in range(40):
                async with http.post(url + path, json=asked) as response:
                    assert response.status == 200
        assert os.get_blocking(inlet)
        return shim, url, pipe

    return run


async def test_unread_streams_hold_up_neither_traffic_nor_the_exit(clogged, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    shim, _, _ = await clogged("--journal", "/dev/stdout", "--record", "fifo")
    shim.terminate()
    assert await asyncio.wait_for(shim.wait(), 30) == 0


async def test_each_line_is_written_or_counted(clogged, http):
    _, url, pipe = await clogged("--log", "json")
    await asyncio.sleep(0.05)  # the log's last batch
    dropped = (await (await http.get(url + "/_shim/health")).json())["unlogged"]
    metrics = await (await http.get(url + "/_shim/metrics")).text()
    assert dropped > 0 and f"shim_unlogged_total {dropped}.0" in metrics

    os.set_blocking(pipe.fileno(), False)
    text = b""
    async with asyncio.timeout(30):
        while not re.search(rb"log-dropped.*\n", text):
            text += pipe.read(1 << 20) or b""
            await asyncio.sleep(0.01)
    *entries, gap = map(json.loads, text.strip().splitlines())
    assert gap["lines"] == dropped
    assert sum(entry["event"] == "call" for entry in entries) == 40 - dropped


async def test_a_fifo_gets_the_calls_from_before_it_had_a_reader(fake, proxy, post, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    shim = await proxy(await fake(), journal=tmp_path / "fifo")
    await post(shim)
    with (tmp_path / "fifo").open() as reader:
        assert json.loads(await asyncio.to_thread(reader.readline))["id"] == shim.records[0].id
