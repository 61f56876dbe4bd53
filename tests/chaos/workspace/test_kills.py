"""Kills and interrupts `shim chaos --in-place` at seeded moments. $SHIM_TEST_KILLS sets how many seeds."""

import asyncio
import os
import random
import re
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.chaos.conftest import commands_in
from tests.tools import until

SIGNALS = [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM]
WRECKER = """
import shutil
text = ask() + str(os.getpid())
Path("wrecking").touch()
for name in ("out/link", "out/twin", "out/nowhere", *Path("out/archive").iterdir()):
    Path(name).write_text(text)
Path("out/archive/0").unlink()
shutil.rmtree("out")
Path("out").write_text(text)
Path("wrecked").touch()
"""


def plant(folder, generator):
    for name in ("out/empty", "out/deep", "disk"):
        (folder / name).mkdir(parents=True)
    for name in ("single", "shared", *(f"{place}/{n}" for place in ("out/deep", "disk") for n in range(60))):
        (folder / name).write_bytes(generator.randbytes(generator.randrange(1, 5000)))
        (folder / name).chmod(generator.choice([0o600, 0o644, 0o755]))
    links = {"archive": "../disk", "link": "../single", "nowhere": "../made", "cycle": "cycle"}
    for name, target in links.items():
        (folder / "out" / name).symlink_to(target)
    (folder / "out/twin").hardlink_to(folder / "shared")
    return [folder / "single", *folder.glob("out/**/*"), *folder.glob("disk/*")]


def content(path):
    with suppress(FileNotFoundError, NotADirectoryError):
        if path.is_symlink():
            return path.readlink()
        return path.stat().st_mode, path.is_file() and path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("SHIM_TEST_KILLS", "4"))))
async def test_every_original_byte_outlives_a_signal(
    seed, command, pipeline, scenario, tmp_path, monkeypatch
):
    generator = random.Random(seed)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    originals = {path: content(path) for path in plant(tmp_path.resolve(), generator)}
    number = SIGNALS[seed % len(SIGNALS)]
    arguments = ["chaos", scenario("blank", {"fault": "empty"}), "--in-place", "--watch", "out"]
    process = await command(*arguments, *pipeline(WRECKER), cwd=tmp_path)

    # Starting takes far longer than the rest, so the delay counts from the beginning of a stage.
    stage = generator.choice(["state/shim/backups/*", "wrecking", "wrecked", "state/shim/set-aside/*/run-*"])
    async with asyncio.timeout(60):
        while not any(tmp_path.glob(stage)):
            await asyncio.sleep(0.002)
    await asyncio.sleep(generator.random() ** 3 * 0.2)
    with suppress(ProcessLookupError):
        process.send_signal(number)
    await process.wait()
    await until(lambda: not commands_in(tmp_path))

    backup = None
    if number == signal.SIGKILL:
        following = await command(*arguments, "--", "true", cwd=tmp_path)
        _, said = await following.communicate()
        backup = re.search(r"as they were before it are in (.+)", said.decode())
    for path, original in originals.items():
        if content(path) != original:
            assert backup, f"{path} is lost"
            assert content(Path(f"{backup[1]}{path}")) == original
