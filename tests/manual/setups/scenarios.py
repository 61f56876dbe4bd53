from tests.fake import HEALTHY, fails, says


async def prepare(terminal, fixtures):
    provider = await fixtures.fake(HEALTHY, says(text=""), says(text=""), fails(529))
    recorder = await fixtures.proxy(provider, observe=True, journal=terminal.folder / "journal.jsonl")
    for _ in range(4):
        await fixtures.post(recorder)
