"""LightRAG builds a graph from 20 notes about one harbour, and answers a question from it."""

import asyncio
import sys
from dataclasses import replace

from lightrag import LightRAG, QueryParam
from lightrag.llm.openai import gpt_4o_mini_complete, openai_embed
from lightrag.utils import Tokenizer

BOATS = """Avocet Bittern Curlew Dunlin Eider Fulmar Gannet Heron Ibis Jackdaw
    Kestrel Lapwing Merlin Nightjar Osprey Petrel Quail Redshank Skua Teal""".split()
NOTES = [f"The boat {boat} moors at berth {berth} of Port Selm." for berth, boat in enumerate(BOATS, 1)]


class FourBytes:
    """Tokens of about the usual size. tiktoken would download its vocabulary."""

    def encode(self, content: str) -> list[int]:
        data = content.encode()
        return [int.from_bytes(data[at : at + 4], "little") for at in range(0, len(data), 4)]

    def decode(self, tokens: list[int]) -> str:
        data = b"".join(token.to_bytes(4, "little") for token in tokens)
        return data.rstrip(b"\0").decode(errors="ignore")


async def main() -> None:
    rag = LightRAG(
        working_dir="store",
        llm_model_func=gpt_4o_mini_complete,
        # With a limit on tokens, it would load tiktoken.
        embedding_func=replace(openai_embed, max_token_size=None),
        tokenizer=Tokenizer("four-bytes", FourBytes()),
    )
    await rag.initialize_storages()
    try:
        await rag.ainsert(NOTES, file_paths=[f"{boat}.txt" for boat in BOATS])
        statuses = await rag.get_processing_status()
        if statuses.get("processed") != len(NOTES):
            sys.exit(f"not every note was processed: {statuses}")
        answer = await rag.aquery("Which boats moor at Port Selm?", QueryParam(enable_rerank=False))
    finally:
        await rag.finalize_storages()
    if not answer or "[no-context]" in answer:  # how LightRAG reports a query that failed
        sys.exit("the question got no answer")
    print(answer)


asyncio.run(main())
