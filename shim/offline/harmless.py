"""Made-up code and commands. Agents run them for real, so each only prints words of our own."""

import re
from random import Random

from shim.offline.prose import phrase

# The words that name a language, and how it prints.
_LANGUAGES = {
    "python": (r"i?python\d?|py|jupyter", 'print("{}")'),
    "bash": (r"bash|sh|zsh|shell|terminal|powershell|cmd|commands?", "echo {}"),
    "javascript": (r"javascript|typescript|js|ts|nodejs", 'console.log("{}");'),
    "sql": (r"sql|sqlite|postgres(?:ql)?|mysql", "SELECT '{}';"),
    "ruby": (r"ruby", 'puts "{}"'),
    "rust": (r"rust", 'fn main() {{ println!("{}"); }}'),
    "go": (r"golang|^go$", 'package main\n\nfunc main() {{ println("{}") }}'),
    "java": (r"java", 'class Main {{ public static void main(String[] a) {{ System.out.println("{}"); }} }}'),
    "html": (r"html", "<p>{}</p>"),
    "yaml": (r"ya?ml", "note: {}"),
}
_COMMAND = re.compile(r"(?i)(^|_)(commands?|cmds?|cmdline|command_?line|argv|keystrokes)$|[a-z]Command$")
_CODE = re.compile(r"(?i)^((python|js|source|shell|bash|sql)_?)?(code|script|snippet|program|sql|bash)$")
_INPUT = re.compile(r"(?i)(|_*arg\d?|args|input|query|text|statement|source|line|chars)")
_RUNS = re.compile(r"(?i)(?<![a-z])(exec|execute|eval|repl|interpreter|run)(?![a-z])")
_DESCRIBED = re.compile(
    r"(?i)\b(command|code|script|query)s? (line )?to (run|execute)|\b(shell|bash) command"
)


def language(text: str) -> str:
    """The first one that `text` names."""
    words = text.replace("_", " ")
    places = {}
    for name, (pattern, _) in _LANGUAGES.items():
        if found := re.search(rf"(?i)\b(?:{pattern})\b", words):
            places[name] = found.start()
    return min(places, key=places.__getitem__, default="")


def printing(language: str, random: Random) -> str:
    return _LANGUAGES[language][1].format(phrase(random))


def run_as(name: str, description: str, tool: str) -> str:
    """The language in which a field is likely to be run, or "" if it is only data."""
    if _COMMAND.search(name):
        return language(tool) or "bash"
    if _CODE.search(name):
        return language(f"{name} {tool} {description}") or {"script": "bash"}.get(name, "python")
    if tool and _DESCRIBED.search(description[:60]) and not re.search("(?i)dir|cwd|desc|path|shell", name):
        return language(f"{description} {tool}") or "python"
    if _INPUT.fullmatch(name):
        if _RUNS.search(tool) and re.search("(?i)code|repl|interpreter|eval", tool):
            return language(tool) or "python"
        if language(tool) or re.fullmatch("(?i)exec|execute|run", tool):
            return language(tool) or "bash"
    return ""
