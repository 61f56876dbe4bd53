"""An edit to a file, under the file's name. It writes a new file, so that none of the user's is harmed."""

import re

from shim.offline import harmless
from shim.offline.contracts.answer import Answer, Writer
from shim.offline.contracts.prompt import PromptText
from shim.offline.prose import coined

# How each style is ordered, and how it is written.
_STYLES = {
    r"SEARCH/REPLACE|<<<<<<< SEARCH": "{path}\n```\n<<<<<<< SEARCH\n=======\n{line}\n>>>>>>> REPLACE\n```",
    r"unified diffs?": "```diff\n--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+{line}\n```",
    r"file listing|entire content of the (?:updated )?file": "{path}\n```\n{line}\n```",
}


def read(prompt: PromptText) -> Answer | None:
    style = next((style for order, style in _STYLES.items() if prompt.order(order)), None)
    if not style or not re.search(r"(?i)\b(edit|change)", prompt.text):
        return None

    def answer(writer: Writer) -> str:
        path = f"{coined(writer.random)}.py"
        edit = style.format(path=path, line=harmless.printing("python", writer.random))
        return f"{writer.sentence()}\n\n{edit}\n"

    return answer
