"""A reply that is YAML, with the keys and the layout of the example that the prompt shows."""

import re

from shim.offline.contracts.prompt import PromptText
from shim.offline.contracts.writer import Answer, Writer
from shim.offline.prose import phrase

_EXAMPLE = re.compile(r"```ya?ml\n([^`]{1,4000})```")
_LINE = re.compile(r"(\s*(?:- )?(?:[\w-]+:(?: |$))?)(.*)")
# A number, a flag or a word may be a choice that the program checks. The rest begin a list or a block.
_KEPT = re.compile(r"[\w.-]*\w|\[.*\]|[|>][+-]?|")


def read(prompt: PromptText) -> Answer | None:
    examples = _EXAMPLE.findall(prompt.text)
    if not examples or not prompt.order(r"\bya?ml\b"):
        return None
    is_open = prompt.text.rstrip().endswith(("```yaml", "```yml"))

    def answer(writer: Writer) -> str:
        lines = [line for line in examples[0].splitlines() if line.strip() not in ("", "- ...")]
        text = "\n".join(_filled(line, writer) for line in lines)
        return text if is_open else f"```yaml\n{text}\n```"

    return answer


def _filled(line: str, writer: Writer) -> str:
    head, value = _LINE.findall(line.partition(" #")[0])[0]
    if _KEPT.fullmatch(value.strip()):
        return f"{head}{value}"
    return f"{head}{phrase(writer.random)}"
