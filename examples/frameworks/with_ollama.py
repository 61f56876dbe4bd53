"""The ollama client as its README uses it: a function as a tool, then the answer is streamed."""

from ollama import chat


def get_news(topic: str) -> str:
    """Today's news on a topic."""
    return f"{topic}: the ferry is back."


messages = [{"role": "user", "content": "Call get_news, then write today's brief."}]
message = chat(model="llama3.2", messages=messages, tools=[get_news]).message
messages.append(message)
for call in message.tool_calls or []:
    news = get_news(**call.function.arguments)
    messages.append({"role": "tool", "tool_name": call.function.name, "content": news})
for part in chat(model="llama3.2", messages=messages, stream=True):
    print(part.message.content, end="", flush=True)
