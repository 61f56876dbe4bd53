"""mem0 keeps what it learns from two short chats, and then shows its memories."""

from mem0 import Memory

CHATS = [
    "I take the noon ferry to Port Selm every Friday, and I always bring my bicycle.",
    "I get seasick, so I prefer a seat on the upper deck.",
]

memory = Memory.from_config({"vector_store": {"provider": "qdrant", "config": {"path": "store"}}})
for said in CHATS:
    memory.add([{"role": "user", "content": said}, {"role": "assistant", "content": "Noted."}], user_id="ann")
kept = memory.get_all(filters={"user_id": "ann"})["results"]
for text in sorted(each["memory"] for each in kept):
    print(text)
