"""An agent of the OpenAI Agents SDK, with one tool."""

from agents import Agent, Runner, function_tool


@function_tool
def get_news(topic: str) -> str:
    """Today's news on a topic."""
    return f"{topic}: the ferry is back."


editor = Agent(name="Editor", instructions="You write the harbour's daily brief.", tools=[get_news])
print(Runner.run_sync(editor, "Call get_news, then write today's brief.").final_output)
