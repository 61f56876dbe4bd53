"""Loads a YAML file into a model, or says where each mistake in it is."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, to_json

from shim.config.yaml_guide import Guide, Spot, YamlPlace, advice, choices, nearest, types_of
from shim.config.yaml_tree import Mistake, Node, Unreadable, tree
from shim.errors import UsageError
from shim.text import decoded, printable
from shim.wire import Json

M = TypeVar("M", bound=BaseModel)

MAX_BYTES = 256 << 10
MAX_NODES = 20_000
MAX_DEPTH = 32

_MOST_SHOWN = 50
_INDENTING_TAB = re.compile(r"^( *)\t[ \t]*(?=[^\s#])", re.MULTILINE)
# YAML allows these tabs and ruamel.yaml does not. Text pasted from a page has no-break spaces there.
_SPACING = re.compile(r"^[ \t\xa0]+(?=#|$)|(?<=[:,-])[ \t\xa0]+|[ \t\xa0]{1,80}(?=#|$)", re.MULTILINE)
_PASTED = re.compile(r"^[ \xa0-]+|(?<=\w:)\xa0", re.MULTILINE)
_CONFLICT = re.compile("^<{7} ", re.MULTILINE)
# A URL can hold a key in its user, path or query, and is often typed without its scheme.
_SECRETS = [
    (re.compile(r"""(?<=://)[^\s"']*@|[^\s"'/]+:[^\s"']*@"""), "…@"),
    (re.compile(r"""(://[^\s"'/?#]*[/?#]|\w\.\w+(?::\d+)?/|\?(?=[^\s"']))[^\s"']+"""), r"\1…"),
    (re.compile(r"\b(sk-|AIza)[\w-]{8,}"), r"\1…"),
]
_TYPES = {"integer": "a whole number", "number": "a number", "boolean": "true or false", "string": "text"}
_TYPES |= {"array": "a list", "object": "`key: value` pairs"}
_BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "over",
    "maximum": "at most",
    "exclusiveMaximum": "under",
}


def load(path: Path, model: type[M]) -> M:
    """Raises one UsageError that lists every mistake as file:line:column."""
    return _read(text_of(path), model, lambda mistake: f"{path}:{mistake.line + 1}:{mistake.column + 1}")


def validate(data: Any, model: type[M], name: str) -> M:
    """The same forgiveness and messages for values that came from code, and so have no place."""
    with suppress(ValidationError):
        return model.model_validate(data)
    return _read(to_json(data, serialize_unknown=True).decode(), model, lambda _: name)


def _read(text: str, model: type[M], place: Callable[[Mistake], str]) -> M:
    mistakes: list[Mistake] = []
    typed = text
    try:
        root, text = _tree(text, mistakes)
        guide = Guide(_schema(model))
        data = guide.read(root, _schema(model))
        try:
            loaded = model.model_validate(data)
            if not (mistakes or guide.mistakes):
                return loaded
        except ValidationError as error:
            mistakes += _explained(error.errors() + _behind(error, guide, model, data), guide, text)
        mistakes += guide.mistakes
    except Unreadable as error:
        line, column, message = error.mistake
        quoted = _source(text, line, 0)
        if quoted and not quoted.startswith("#"):
            message += f': "{quoted}"'
        mistakes = mistakes or [Mistake(line, column, message)]
    widened = [len(new) - len(old) for old, new in zip(typed.split("\n"), text.split("\n"), strict=True)]
    mistakes = [m._replace(column=max(m.column - sum(widened[m.line : m.line + 1]), 0)) for m in mistakes]
    lines = [f"{place(m)}: {_masked(m.message)}" for m in sorted(set(mistakes))]
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = [f"and {len(lines) - _MOST_SHOWN:,} more"]
    raise UsageError("\n".join(map(printable, lines)))


@cache
def _schema(model: type[BaseModel]) -> Json:
    return model.model_json_schema()


def text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path}:1:1: the file is over {MAX_BYTES >> 10} KiB")
    text = decoded(data)
    return re.sub(r"\r+\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a"))


def unpasted(text: str) -> str:
    """With plain spaces where YAML needs them."""
    return _PASTED.sub(lambda found: found[0].replace("\xa0", " "), text)


def _tree(text: str, mistakes: list[Mistake]) -> tuple[Node, str]:
    """Also gives the text that was parsed, where tabs have been widened to find the mistakes behind them."""
    if text.lstrip().startswith("```"):
        raise Unreadable(text.count("\n", 0, text.index("`")), 0, "this is a Markdown fence; take it out")
    if conflict := _CONFLICT.search(text):
        raise Unreadable(text.count("\n", 0, conflict.start()), 0, "this is a merge conflict; resolve it")
    text = unpasted(text)
    try:
        root = tree(text, MAX_NODES, MAX_DEPTH)
    except Unreadable as error:
        if "\t" not in text or " over " in error.mistake.message:
            raise
        for number, line in enumerate(text.split("\n")):
            if tab := _INDENTING_TAB.match(line):
                message = f'a tab indents "{_source(line, 0, 0)}"; YAML needs spaces'
                mistakes.append(Mistake(number, len(tab[1]), message))
        text = _INDENTING_TAB.sub(lambda found: found[0].expandtabs(2), text)
        root = tree(_SPACING.sub(lambda found: " " * len(found[0]), text), MAX_NODES, MAX_DEPTH)
    if root is None:
        raise Unreadable(0, 0, "the file is empty, or holds only comments")
    return root, text


def _behind(first: ValidationError, guide: Guide, model: type[BaseModel], data: Any) -> list[ErrorDetails]:
    """A model compares its sections' entries only once every field is sound, so try without the others."""
    for path in sorted({_spot(error, guide)[1][:4] for error in first.errors()}, key=_order, reverse=True):
        if len(path) not in (1, 4):
            return []  # an entry itself is wrong, and leaving that out would make up mistakes
        del reduce(getitem, path[:-1], data)[path[-1]]
    try:
        model.model_validate(data)
    except ValidationError as second:
        return [error for error in second.errors() if error["loc"] and error["type"] == "value_error"]
    return []


def _order(path: YamlPlace) -> list[str]:
    return [f"{part:>9}" for part in path]


def _explained(errors: list[ErrorDetails], guide: Guide, text: str) -> list[Mistake]:
    """One mistake for each place: pydantic has one for each member of a union that did not fit."""
    found: dict[object, Mistake] = {}
    for error in errors:
        spot, path, rest = _spot(error, guide)
        name = next((part for part in reversed(path) if type(part) is str), "")
        node = spot.node
        why = error["msg"].removeprefix("Value error, ")
        if error["type"] == "missing":
            found[node, rest] = node.mistake(f"{name or 'this'} needs the key {rest[-1]}")
        elif "[key]" in rest:
            found[spot.key] = spot.key.mistake(f'"{spot.key.text}" cannot be a name here; {_lower(why)}')
        elif error["type"] == "union_tag_not_found" and node.pairs is not None:
            continue  # the guide has said so
        elif error["type"] == "union_tag_invalid":
            continue
        elif error["type"] == "too_short" and node.items:
            continue  # its items were refused, each with its own error
        else:
            found.setdefault(node, _bad_value(name, spot, text, _expected(error, spot, _lower(why))))
    return list(found.values())


def _bad_value(name: str, spot: Spot, text: str, expected: str) -> Mistake:
    node = spot.node
    shown = _source(text, node.line, node.column) if node.text is None else _short(node.text)
    if not shown:
        node = spot.key  # an empty value is placed on the next line
    if not name:
        return node.mistake(expected)
    if not shown:
        return node.mistake(f"{name} is empty; {expected}")
    return node.mistake(f'{name}: "{shown}": {expected}')


def _spot(error: ErrorDetails, guide: Guide) -> tuple[Spot, YamlPlace, YamlPlace]:
    """The deepest written value on an error's path, its own path, and what is left of the error's."""
    path: YamlPlace = ()
    rest: list[str | int] = []
    tag = guide.spots[path].tag
    for part in error["loc"]:
        if part == tag:
            tag = ""
        elif (*path, part) in guide.spots:
            path = (*path, part)
            rest = []
            tag = guide.spots[path].tag
        else:
            rest.append(part)
    return guide.spots[path], path, tuple(rest)


def _expected(error: ErrorDetails, spot: Spot, why: str) -> str:
    word = spot.node.text or ""
    shapes = [shape for shape in spot.shapes if shape.get("type") != "null"]
    if error["type"] == "value_error":
        listed = re.search(r"(?:one of| are) (\S+, .+)", why)
        if listed and (close := nearest(word or str(error["input"]), listed[1].split(", "))):
            return f"{why}; did you mean {close}?"
        return why
    if error["loc"] == ("version",) and word.isdecimal() and int(word[:9]) > max(choices(shapes)):
        return f"this shim reads version {max(choices(shapes))}; upgrade shim"
    if shapes and all(choices([shape]) for shape in shapes):
        return advice(word, [str(choice) for choice in choices(shapes)])
    out_of_bounds = error["type"].startswith(("greater", "less"))
    wrong_type = error["type"].endswith(("_type", "_parsing", "_from_float"))
    if out_of_bounds or wrong_type:
        shown = [*dict.fromkeys(filter(None, map(_described, shapes)))]
        schema_has_bounds = any(_BOUNDS.keys() & shape.keys() for shape in shapes)
        if shown and (schema_has_bounds or " than" not in why):
            separator = ", or " if "," in shown[0] else " or "
            return f"expected {separator.join(shown)}"
    return re.sub("^(input|string|tuple|list) should", "it should", why)


def _described(shape: Json) -> str:
    if shape.get("pattern") == "%$":
        return "a percentage"
    kind = " or ".join(_TYPES.get(name, name) for name in types_of(shape))
    if "minimum" in shape and "maximum" in shape:
        return f"{kind} from {shape['minimum']:g} to {shape['maximum']:g}"
    bounds = " and ".join(f"{said} {shape[key]:g}" for key, said in _BOUNDS.items() if key in shape)
    if listed := " or ".join(map(str, choices([shape]))):
        return listed
    if bounds:
        return f"{kind}, {bounds}"
    return kind


def _source(text: str, line: int, column: int) -> str:
    return _short("".join(text.split("\n")[line : line + 1])[column:].partition(" #")[0])


def _short(text: str) -> str:
    text = _masked(text.strip()[:2000])  # before the cut, which could hide that a secret is one
    if len(text) > 60:
        return text[:60] + "…"
    return text


def _masked(text: str) -> str:
    for pattern, mask in _SECRETS:
        text = pattern.sub(mask, text)
    return text


def _lower(sentence: str) -> str:
    if sentence[1:2].islower():  # an acronym keeps its capital
        return sentence[:1].lower() + sentence[1:]
    return sentence
