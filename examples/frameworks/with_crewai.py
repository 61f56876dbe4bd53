"""A crew of two: one agent gathers notes, and the other writes from them."""

from crewai import Agent, Crew, Task

reporter = Agent(role="Reporter", goal="Gather the facts", backstory="You cover the harbour.")
editor = Agent(role="Editor", goal="Write a clear brief", backstory="You edit the local paper.")
notes = Task(description="Note what the ferry's return changes.", expected_output="Notes", agent=reporter)
brief = Task(description="Write today's brief from the notes.", expected_output="A paragraph", agent=editor)
print(Crew(agents=[reporter, editor], tasks=[notes, brief]).kickoff())
