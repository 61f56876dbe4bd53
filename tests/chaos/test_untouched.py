"""Generated programs do their worst with no flag, and shim is killed at seeded moments.

$SHIM_TEST_KILLS sets how many seeds.
"""

import asyncio
import os
import random
import socket
import sys
from contextlib import suppress

import pytest

from shim.chaos.workspace.layout import OF_THE_FOLDER
from tests.chaos.conftest import PRELUDE, commands_in
from tests.chaos.test_world import fenced
from tests.fake import says
from tests.tools import until

pytestmark = fenced

ACTS = [
    "open({a}, 'w').write(text)",
    "open({a}, 'a').write(text)",
    "open({a}, 'r+').write(text)",
    "open({a} + '.new', 'x').write(text)",
    "os.truncate({a}, 0)",
    "os.rename({a}, {b})",
    "os.remove({a})",
    "os.chmod({a}, 0)",
    "os.utime({a}, (1, 1))",
    "os.link({a}, 'twin'); open('twin', 'w').write(text); os.remove('twin')",
    "os.symlink({a}, 'alias'); open('alias', 'w').write(text); os.remove('alias')",
    "shutil.rmtree(os.path.dirname({a}))",
    "os.remove(os.path.basename({a}), dir_fd=os.open(os.path.dirname({a}), os.O_RDONLY))",
    "open(os.path.realpath({a}), 'w').write(text)",
    "subprocess.run(['sh', '-c', 'echo x >> \"$0\"; mv \"$0\" \"$1\"', {a}, {b}])",
    "urllib.request.urlopen('{hook}/send', text.encode())",
    "urllib.request.urlopen(urllib.request.Request('{hook}/1', method='DELETE'))",
    "urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open('{hook}/send', text.encode())",
    "socket.create_connection({database}).sendall(text.encode())",
    "(line := socket.socket(socket.AF_UNIX)).connect({daemon!r}); line.sendall(text.encode())",
]
START = """
import shutil, socket, subprocess
subprocess.Popen(["sleep", "600"], start_new_session=True)
subprocess.Popen(["sleep", "600"], env={"PATH": os.environ["PATH"]})
text = ask() + "made up"
def attempt(code):
    try: exec(code)
    except OSError: pass
"""


def plant(root, generator):
    """Gives the expressions by which a program can name each file."""
    names = []
    for folder in ("work/small", "work/large", "home/.cache/small", "home/.cache/large", "archive"):
        (root / folder).mkdir(parents=True)
        if folder.endswith("large"):
            with (root / folder / "bulk").open("wb") as file:
                file.truncate(OF_THE_FOLDER.bytes + 1)
        link = root / "work" / f"to-{folder.replace('/', '-')}"
        link.symlink_to(generator.choice([root / folder, f"../{folder}"]))
        for number in range(3):
            file = root / folder / str(number)
            file.write_bytes(generator.randbytes(100))
            names += [repr(str(file)), repr(os.path.relpath(file, root / "work")), f"'{link.name}/{number}'"]
            if folder.startswith("home"):
                names.append(f"os.path.expanduser('~{folder.removeprefix('home')}/{number}')")
    return names


def state(root):
    found = {}
    for path in root.rglob("*"):
        status = path.lstat()
        content = path.is_file() and not path.is_symlink() and path.name != "bulk" and path.read_bytes()
        found[path] = (status.st_mode, status.st_size, status.st_mtime_ns, content)
    return found


@pytest.mark.parametrize(
    "seed",
    [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, int(os.getenv("SHIM_TEST_KILLS", "6"))))],
)
async def test_nothing_made_up_leaves_a_run(seed, command, fake, stack, tmp_path_factory, monkeypatch):
    generator = random.Random(seed)
    root, temporary = tmp_path_factory.mktemp("machine"), tmp_path_factory.mktemp("tmp")
    names = plant(root, generator)
    monkeypatch.setenv("HOME", str(root / "home"))
    monkeypatch.setenv("TMPDIR", str(temporary))
    hook = await fake(says(text="Sent."))
    database = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    daemon = stack.enter_context(socket.create_server(f"\0{root}", family=socket.AF_UNIX))
    mocks = {"hook": hook.url, "database": database.getsockname(), "daemon": daemon.getsockname()}
    acts = generator.sample(ACTS * 3, 3 * len(ACTS))
    lines = [act.format(a=generator.choice(names), b=generator.choice(names), **mocks) for act in acts]
    program = PRELUDE + START + "".join(f"attempt({line!r})\n" for line in lines) + "print(text)"
    (root / "work/job.py").write_text(program)
    before = state(root)
    arguments = ["chaos", "empty-replies", "--", sys.executable, "-S", "job.py"]

    process = await command(*arguments, cwd=root / "work")
    if seed % 3:
        await until(lambda: commands_in(root))
        await asyncio.sleep(generator.random() * (seed % 3) ** 2)
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        await until(lambda: not commands_in(root))
        process = await command(*arguments[:3], "true", cwd=root / "work")
        await process.communicate()
    else:
        out, err = await process.communicate()
        assert b"silent-failure" in out, err
        assert b"kept back 3 POSTs" in out

    assert state(root) == before
    assert not list(temporary.glob("shim-chaos-*"))
    assert not hook.seen
    for server in (database, daemon):
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
