"""markitdown turns an image into Markdown, with a caption from a model."""

import base64
from pathlib import Path

from markitdown import MarkItDown
from openai import OpenAI

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="

Path("harbour.png").write_bytes(base64.b64decode(PIXEL))
print(MarkItDown(llm_client=OpenAI(), llm_model="gpt-4o").convert("harbour.png").markdown)
