"""Reads a YAML tree the way its model's JSON Schema directs.

The schema says which words are the model's own, so their case and hyphens can be forgiven while
free text and names that the user chose stay exactly as typed.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple
from unicodedata import normalize

from shim.config.yaml_tree import STANDARD, Mistake, Node
from shim.wire import Json

YamlPlace = tuple[str | int, ...]
_SAFE_TAGS = {"", "!", *(STANDARD + name for name in "str int float bool null seq map".split())}


class Spot(NamedTuple):
    """Where a value was written, and the shapes that it may take."""

    node: Node
    key: Node
    shapes: list[Json]
    tag: str = ""  # of a tagged union; pydantic puts it in an error's path


def folded(name: str) -> str:
    return re.sub(r"[\s_\-\u2010-\u2015]", "", normalize("NFKC", name)).casefold()


def nearest(word: str, names: Iterable[str]) -> str | None:
    known = {folded(name): name for name in names}
    word = folded(word[:100])
    close = get_close_matches(word, known, 1, 0.7) or [n for n in known if len(word) > 2 and word in n]
    return known[close[0]] if close else None


def advice(word: str, names: list[str]) -> str:
    if close := nearest(word, names):
        return f"did you mean {close}?"
    listed = ", ".join(names)
    if len(names) > 1:
        return f"expected one of {listed}"
    return f"expected {listed}"


def choices(shapes: list[Json]) -> list[Any]:
    found = []
    for shape in shapes:
        if "enum" in shape:
            found += shape["enum"]
        elif "const" in shape:
            found.append(shape["const"])
    return found


def types_of(shape: Json) -> list[str]:
    """JSON Schema gives one type as a string, and several as a list."""
    types = shape.get("type", [])
    if type(types) is str:
        return [types]
    return list(types)


class Guide:
    """A misspelt name is noted and then read as its nearest, so that the mistakes behind it show too."""

    def __init__(self, schema: Json) -> None:
        self.mistakes: list[Mistake] = []
        self.spots: dict[YamlPlace, Spot] = {}
        self._definitions = schema.get("$defs", {})

    def read(self, node: Node, schema: Json, path: YamlPlace = (), key: Node | None = None) -> Any:
        if node.tag not in _SAFE_TAGS:
            self.mistakes.append(node.mistake(f"the tag {node.tag.replace(STANDARD, '!!')} is not allowed"))
        shapes = self._shapes(schema)
        self.spots[path] = Spot(node, key or node, shapes)
        if node.pairs is not None:
            return self._mapping(node, shapes, path)
        if node.items is not None:
            inner: Json = next((shape["items"] for shape in shapes if "items" in shape), {})
            return [self.read(item, inner, (*path, index)) for index, item in enumerate(node.items)]
        return _scalar(node, shapes)

    def _shapes(self, schema: Json) -> list[Json]:
        if "$ref" in schema:
            return self._shapes(self._definitions[schema["$ref"].rpartition("/")[2]])
        options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if not options or ("discriminator" not in schema and "properties" in schema):
            return [schema]
        return [shape for option in options for shape in self._shapes(option)]

    def _mapping(self, node: Node, shapes: list[Json], path: YamlPlace) -> Json:
        objects = [shape for shape in shapes if shape.get("type") == "object"]
        shape: Json = next(iter(objects), {})
        data: Json = {}
        if len(objects) > 1:
            shape, data = self._member(node, objects, path)
        fields = shape.get("properties", {})
        keys = self._shapes(shape.get("propertyNames", {}))
        rest: Any = shape.get("additionalProperties") or next(
            iter(shape.get("patternProperties", {}).values()), {}
        )
        if type(rest) is not dict:
            rest = {}
        names = choices(keys)
        if not names and shape.get("additionalProperties") is False:
            names = [*fields]
        for name, (key, value) in self._pairs(node, names).items():
            inner = fields.get(name, rest)
            # A section whose lines are all commented out is as good as absent.
            absent = value.plain and not value.text and self._is_section(inner)
            if name not in data and not absent:
                data[name] = self.read(value, inner, (*path, name), key)
        return data

    def _is_section(self, schema: Json) -> bool:
        return any(shape.get("type") in ("array", "object") for shape in self._shapes(schema))

    def _member(self, node: Node, members: list[Json], path: YamlPlace) -> tuple[Json, Json]:
        """The member of a tagged union that the mapping names, and its tag."""
        constants = []
        for member in members:
            properties = member.get("properties", {})
            constants.append({name: shape["const"] for name, shape in properties.items() if "const" in shape})
        field = next((name for name in constants[0] if all(name in own for own in constants)), None)
        if field is None:
            return {}, {}
        tags = {own[field]: member for own, member in zip(constants, members, strict=True)}
        written = (value for key, value in _written(node) if nearest(key.text or "", [field]))
        if (value := next(written, None)) is None:
            first = next((key.text for key, _ in _written(node) if key.text), "")
            message = f"this needs a {field} key"
            if ":" in first:
                message += "; put a space after the colon"
            elif close := nearest(first, tags):
                message += f"; did you mean `{field}: {close}`?"
            self.mistakes.append(node.mistake(message))
        elif tag := self._name(value, [*tags], field):
            self.spots[path] = Spot(node, self.spots[path].key, [tags[tag]], tag)
            return tags[tag], {field: tag}
        return {}, {}

    def _pairs(self, node: Node, names: list[str]) -> dict[str, tuple[Node, Node]]:
        pairs: dict[str, tuple[Node, Node]] = {}
        for key, value in node.pairs or ():
            before = len(self.mistakes)
            name = key.text
            if names or name is None:
                name = self._name(key, names, "key")
            if name is not None and name not in pairs:
                pairs[name] = (key, value)
            elif name is not None and len(self.mistakes) == before:
                first = pairs[name][0]
                if folded(first.text or "") == folded(name):
                    self.mistakes.append(
                        key.mistake(f'duplicate key "{key.text}"; it is also on line {first.line + 1}')
                    )
                pairs[name] = (key, value)
        for merged in node.merges:
            pairs |= {name: pair for name, pair in self._pairs(merged, names).items() if name not in pairs}
        return pairs

    def _name(self, node: Node, names: list[str], what: str) -> str | None:
        if node.text is None:
            self.mistakes.append(node.mistake(f"a {what} must be a name, not a list or a mapping"))
            return None
        if exact := next((name for name in names if folded(name) == folded(node.text)), None):
            return exact
        unknown = f'unknown {what} "{node.text[:80]}"'
        if what == "key" and ":" in node.text:
            self.mistakes.append(node.mistake(f"{unknown}; put a space after the colon"))
            return None
        self.mistakes.append(node.mistake(f"{unknown}; {advice(node.text, names)}"))
        return nearest(node.text, names)


def _written(node: Node) -> list[tuple[Node, Node]]:
    return [*(node.pairs or ()), *(pair for merged in node.merges for pair in _written(merged))]


def _scalar(node: Node, shapes: list[Json]) -> Any:
    text = node.text or ""
    value = node.scalar()
    types = {name for shape in shapes if not choices([shape]) for name in types_of(shape)}
    if "string" not in types:
        for choice in choices(shapes):
            if folded(str(choice)) == folded(text) and (type(choice) is str or str(choice) == text):
                return choice
    # Where only text will do, `name: 1.10` is the text 1.10. And true is never the number 1.
    if type(value) is bool:
        as_typed = bool(types) and "boolean" not in types
    else:
        as_typed = value is not None and "string" in types and not types & {"integer", "number"}
    return text if as_typed else value
