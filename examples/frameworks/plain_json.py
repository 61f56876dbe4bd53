"""A script with no SDK, whose contract is only in its prompt."""

import json
import os
from urllib.request import Request, urlopen

prompt = (
    'Read this review. Reply with JSON with the keys "sentiment", "topic" and "summary".\n\n'
    "The ferry was late again, but the crew were kind."
)
request = Request(
    os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1") + "/chat/completions",
    json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": prompt}]}).encode(),
    {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"},
)
with urlopen(request) as response:
    review = json.loads(json.load(response)["choices"][0]["message"]["content"])
print(f"{review['topic']} ({review['sentiment']}): {review['summary']}")
