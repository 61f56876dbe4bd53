from tests.audit.test_command import sensible
from tests.fake import Answer


async def prepare(terminal, fixtures):
    judge = await fixtures.fake(Answer(sensible))
    terminal.swaps["https://api.openai.com"] = judge.url
