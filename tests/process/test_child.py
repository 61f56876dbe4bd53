"""Signals, terminals and standard streams, with real processes and a real pty."""

import asyncio
import os
import pty
import shlex
import signal
import sys

import pytest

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


@pytest.mark.parametrize("front", [RUN, [*SHIM, "chaos", "empty-replies", "--in-place", "--"]])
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
