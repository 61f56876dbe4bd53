"""LlamaIndex embeds three notes and answers a question from them."""

from llama_index.core import Document, VectorStoreIndex

notes = [
    "The ferry leaves the north pier at 7:40 on weekdays.",
    "The fish market is closed on Mondays.",
    "The lighthouse museum opens in May.",
]
index = VectorStoreIndex.from_documents([Document(text=note) for note in notes])
print(index.as_query_engine().query("When does the ferry leave?"))
