"""What the tests of operating need from the machine."""

import asyncio
import os
import shutil
import subprocess

import pytest

from tests.bench.targets import free_port

_NEEDS_ALL = os.environ.get("SHIM_TEST_ALL") == "1"  # read now, because each test starts without SHIM_*


def program(name):
    if found := shutil.which(name):
        return found
    return (pytest.fail if _NEEDS_ALL else pytest.skip)(f"{name} is not installed")


async def until(condition):
    """Wait for a function, plain or async, to give something true."""
    async with asyncio.timeout(30):
        while True:
            result = condition()
            if await result if asyncio.iscoroutine(result) else result:
                return
            await asyncio.sleep(0.01)


class Redis:
    """A real server that keeps nothing on disk. It can be stopped, and started again on the same port."""

    def __init__(self, folder):
        self._program, self._folder = program("redis-server"), folder
        self.port = free_port()
        # Patient, so that a busy test machine is not taken for an outage.
        self.url = f"redis://127.0.0.1:{self.port}?socket_timeout=20"

    async def start(self, *options):
        usual = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--hz", "100"]
        self.process = await asyncio.create_subprocess_exec(
            self._program, *usual, *options, cwd=self._folder, stdout=subprocess.PIPE
        )
        await asyncio.wait_for(self.process.stdout.readuntil(b"Ready to accept connections"), 30)

    async def stop(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.communicate()

    async def __call__(self, *command):
        from redis.asyncio import Redis

        async with Redis(host="127.0.0.1", port=self.port, decode_responses=True, protocol=2) as client:
            return await client.execute_command(*command)
