"""Two LiteLLM calls in a row: an outline, then the text."""

from litellm import completion


def ask(prompt):
    response = completion(model="openai/gpt-4o", messages=[{"role": "user", "content": prompt}])
    return response.choices[0].message.content


outline = ask("Outline an article on the ferry's return.")
print(ask(f"Write the article from this outline:\n\n{outline}"))
