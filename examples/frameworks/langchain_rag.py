"""A LangChain RAG: embed three notes, retrieve the closest, and answer from it."""

from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

notes = [
    "The ferry leaves the north pier at 7:40 on weekdays.",
    "The fish market is closed on Mondays.",
    "The lighthouse museum opens in May.",
]
question = "When does the ferry leave?"

# The length check would download a tokenizer.
store = InMemoryVectorStore.from_texts(notes, OpenAIEmbeddings(check_embedding_ctx_length=False))
context = store.similarity_search(question, k=1)[0].page_content
print(ChatOpenAI(model="gpt-4o").invoke(f"Answer from this context:\n{context}\n\n{question}").text)
