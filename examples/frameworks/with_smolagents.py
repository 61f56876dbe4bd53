"""A smolagents CodeAgent, which acts by writing Python."""

from smolagents import CodeAgent, OpenAIServerModel

agent = CodeAgent(tools=[], model=OpenAIServerModel("gpt-4o"))
print(agent.run("Explain why ferries stop in a storm."))
