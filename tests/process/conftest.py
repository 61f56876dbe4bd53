"""Real processes that end with their test."""

import asyncio
from contextlib import suppress

import pytest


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
