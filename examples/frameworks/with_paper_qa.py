"""PaperQA reads two notes, gathers evidence from them, and answers a question with its sources."""

import asyncio
from pathlib import Path

from paperqa import Docs

NOTES = {
    "storms.txt": "Ferries to Port Selm stop when the wind passes force eight, as the ramp cannot be held. ",
    "tides.txt": "At spring tides the berth at Port Selm is too shallow, and the noon ferry waits an hour. ",
}


async def main() -> None:
    docs = Docs()
    for name, text in NOTES.items():
        Path(name).write_text(text * 5)
        await docs.aadd(name)
    session = await docs.aquery("When do the ferries to Port Selm stop?")
    for context in sorted(session.contexts, key=lambda context: context.context):
        print(context.score, context.context)
    print(session.formatted_answer)


asyncio.run(main())
