"""A DSPy chain of thought. Its disk cache is on, as it is by default."""

import dspy

dspy.configure(lm=dspy.LM("openai/gpt-4o"))
explain = dspy.ChainOfThought("question -> answer")
print(explain(question="Why do ferries stop in a storm?").answer)
