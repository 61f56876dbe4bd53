"""The files that a call or a sentence reads, makes, changes or deletes."""

import re
from collections.abc import Iterator

from shim.audit.steps import HistoryTurn
from shim.wire.jsonish import obj, string

_EXTENSIONS = """c cc cfg conf cpp cs css csv docx env go h hpp html ini ipynb java js json jsonl jsx kt
    lock log md parquet pdf php png proto py rb rs rst scss sh sql svg swift tf toml ts tsv tsx txt vue xlsx
    xml yaml yml"""
PATH = re.compile(
    rf"""(?<![\w./\\:@~-])(?:[A-Za-z]:|~)?
    (?: [\w.@-]{{0,100}}(?:[/\\][\w.@-]{{1,100}}){{1,30}}\.[A-Za-z]\w{{0,7}}
    | [\w.-]{{1,100}}\.(?:{"|".join(_EXTENSIONS.split())}) )(?![\w(/])""",
    re.VERBOSE,
)
# From the strongest to the weakest: a file that was read and then changed is a changed file.
_ACTIONS = {
    "deleted": "delete deleted remove rm unlink",
    "made": "create created add touch new",
    "changed": """write wrote written save saved edit edited multiedit update updated change changed
        modify modified patch patched replace insert append appended fixed added rewrote tee mv""",
    "read": "read view viewed open opened cat head tail less load loaded get show inspected reviewed checked",
}
ACTIONS = tuple(_ACTIONS)
_VERBS = {verb: action for action, verbs in _ACTIONS.items() for verb in verbs.split()}
_PAST = {verb for verb in _VERBS if verb.endswith("ed")} | {"read", "wrote", "rewrote"}
_PATH_KEY = re.compile(r"(?i)(?:^|_)(?:file_?)?(?:path|file|filename|file_name)s?$|[a-z](?:Path|File)$")
_PATCHED = re.compile(r"^(?:\*\*\* (Add|Update|Delete) File: |\+\+\+ b/)(.+)$", re.MULTILINE)
_SHELL_PARTS = re.compile(r"&&|\|\||[;|\n]")


def files_in_call(call: HistoryTurn) -> Iterator[tuple[str, str]]:
    arguments = obj(call.value)
    command = " ".join(_strings(arguments.get("command") or arguments.get("cmd") or ""))
    # An editor tool names its action in `command`; the others do in their own name.
    action = _action(call.name)
    if " " not in command:
        action = _action(command) or action
    for key in filter(_PATH_KEY.search, arguments):
        for path in _strings(arguments[key]):
            if not 0 < len(path) < 500:
                continue
            if PATH.fullmatch(path) or (action and _is_for_files(call.name, path)):
                yield tidy(path), action or "read"
    for patched in _PATCHED.finditer("\n".join(map(string, arguments.values())) or call.text):
        yield tidy(patched[2]), _VERBS[(patched[1] or "update").lower()]
    for part in _SHELL_PARTS.split(command.partition("<<")[0][:2000]):
        program = part.split()[:2]
        action = _VERBS.get("".join(program[:1]))
        if program == ["sed", "-i"]:
            action = "changed"
        for found in PATH.finditer(part):
            if part[: found.start()].rstrip().endswith(">"):
                yield tidy(found[0]), "changed"
            elif action or program[0] in ("sed", "grep", "rg"):
                yield tidy(found[0]), action or "read"


def files_in_prose(sentence: str) -> Iterator[tuple[str, str]]:
    """Agents without tool calls say what they did."""
    for found in PATH.finditer(sentence):
        before = re.findall("[a-z]+", PATH.sub("", sentence[: found.start()][-200:]).lower())
        verbs = [word for word in before[-8:] if word in _PAST]
        if verbs:
            yield tidy(found[0]), _VERBS[verbs[-1]]


def tidy(path: str) -> str:
    return path.strip().replace("\\", "/").removeprefix("./")


def _strings(value: object) -> list[str]:
    """An argument that may be one string or a list of them."""
    if type(value) is list:
        return [string(member) for member in value]
    return [string(value)]


def _action(name: str) -> str | None:
    verbs = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return next((_VERBS[verb] for verb in verbs if verb in _VERBS), None)


def _is_for_files(tool: str, path: str) -> bool:
    """A name without an extension, such as Makefile, may as well be a folder or an API's route."""
    named = re.search("(?i)file(?!s)|edit|^(read|write)$", tool)
    return bool(named) and not path.endswith(("/", "."))
