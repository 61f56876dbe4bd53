"""Code, as a block or as an edit to a file. An agent that runs it gets one step of work, and then its end."""

import re

from shim.offline import harmless
from shim.offline.contracts.prompt import PromptText
from shim.offline.contracts.writer import Answer, Writer
from shim.offline.prose import coined
from shim.wire import Ask

_BLOCK = r"\bcode[ -]?(?:block|fence)|\bfenced\b|\btriple backticks|```\w*(?=[^\w\n])|<code>|```\w+(?=\n)"
_BARE = (
    r"\b(?:(?:sql|sqlite|postgresql|mysql)(?: query| statement)?"
    r"|(?:shell|bash|z?sh|powershell|terminal) commands?|code)\b"
)
_QUERY = r"\b(?:sql|sqlite|postgresql|mysql) (?:query|statement)\b"
_TABLES = re.compile(r"(?i)\bcreate table\b|\bschema\b")  # a program that sends them will run the query
_ALONE = re.compile(r"(?i)\b(?:only|just|nothing else|(?:no|without)(?: any)? (?:explanation|description))")
_FINISHER = re.compile(r"\b(final_?answer|submit_answer|FINAL|SUBMIT)\(")
_CLOSING = re.compile(r"(?i)\b(?:finish|submit|done|complete)[^\n`]{0,100}`(echo [\w -]+)`")
# How each style is ordered, and how it is written.
_STYLES = {
    r"SEARCH/REPLACE|<<<<<<< SEARCH": "{path}\n```\n<<<<<<< SEARCH\n=======\n{line}\n>>>>>>> REPLACE\n```",
    r"unified diffs?": "```diff\n--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+{line}\n```",
    r"file listing|entire content of the (?:updated )?file": "{path}\n```\n{line}\n```",
}


def read(prompt: PromptText) -> Answer | None:
    order = prompt.order(_BLOCK)
    if not order:
        return _bare(prompt)
    if re.search(r"(?i)```json|\bjson\b[^.]{0,40}code ?block|json code", prompt.text):
        return None
    label = next(filter(None, map(_label, reversed([*prompt.orders(_BLOCK)]))), "")
    language = harmless.language(label) or harmless.language(prompt.text) or "python"
    if order.startswith("<code>"):
        opening = "<code>"
        closing = "</code>"
    else:
        opening = f"```{label or language}"
        closing = "```"
    has_worked = any(opening in text for text in prompt.said("assistant"))
    finisher = _FINISHER.search(prompt.text)
    command = closing_command(prompt.ask)

    def answer(writer: Writer) -> str:
        if has_worked and command:
            code = command
        elif has_worked and finisher:
            code = f'{finisher[1]}("{writer.sentence()}")'
        else:
            code = harmless.printing(language, writer.random)
        block = f"{opening}\n{code}\n{closing}"
        if thought := re.search(r"\b(Thought|THOUGHT)\b", prompt.text):
            return f"{thought[1]}: {writer.sentence()}\n\n{block}"
        return block

    return answer


def _bare(prompt: PromptText) -> Answer | None:
    """Code with nothing around it, for a program that runs the reply as it is."""
    if order := prompt.task.order(_BARE, directly=True):
        language = harmless.language(order[:30]) or harmless.language(prompt.text)
        if language and _ALONE.search(prompt.text):
            return lambda writer: harmless.printing(language, writer.random)
    if _TABLES.search(prompt.text) and prompt.task.order(_QUERY, verbs="write|generate|create"):
        return lambda writer: harmless.printing("sql", writer.random)
    return None


def closing_command(ask: Ask) -> str:
    """The command that a prompt gives for ending the task, if it is a plain echo."""
    task = [message.text for message in ask.messages if message.role in ("system", "user")][:3]
    if found := _CLOSING.search("\n".join(task)):
        return found[1]
    return ""


def _label(order: str) -> str:
    """The label of the fence that is shown right at the order, since a parser may look for just that."""
    found = re.search(r"```(\w+)", order[:500])
    if found and harmless.language(found[1]):
        return found[1]
    return ""


def read_edit(prompt: PromptText) -> Answer | None:
    style = next((style for order, style in _STYLES.items() if prompt.order(order)), None)
    if not style or not re.search(r"(?i)\b(edit|change)", prompt.text):
        return None

    def answer(writer: Writer) -> str:
        path = f"{coined(writer.random)}.py"
        edit = style.format(path=path, line=harmless.printing("python", writer.random))
        return f"{writer.sentence()}\n\n{edit}\n"

    return answer
