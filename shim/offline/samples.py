"""Makes a value that fits a JSON Schema, or Gemini's dialect of it."""

import re
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from math import ceil, floor
from random import Random
from typing import Any
from uuid import UUID

from shim.judge.signals.schemas import referred
from shim.offline import harmless
from shim.offline.given import USUAL_ROWS, Given
from shim.offline.mentions import NUMBER
from shim.offline.patterns import matching
from shim.offline.prose import NOUNS, coined, phrase, prose, reworded
from shim.wire import Json
from shim.wire.jsonish import as_text, obj, objs, string

# Past these, only what a schema demands is made; past the hard ones, a schema that cannot end is cut off.
_DEEP = 6
_TOO_DEEP = 40
_MANY = 200
_TOO_MANY = 20_000
_LONGEST = 100_000
_FORMATS = {
    "date-time": "2031-03-{day:02}T09:30:00Z",
    "date": "2031-03-{day:02}",
    "time": "09:{day:02}:00Z",
    "duration": "P{day}D",
    "email": "{word}@example.com",
    "hostname": "{word}.example.com",
    "ipv4": "192.0.2.{day}",
    "ipv6": "2001:db8::{day}",
    "uri": "https://example.com/{word}",
    "uuid": "{uuid}",
    "path": "{word}.txt",
    "id": "{word}-{day}",
    "word": "{word}",
}
_ALIASES = {"url": "uri", "link": "uri", "file": "path", "filename": "path", "uuid4": "uuid"}
_ALIASES |= dict.fromkeys("tag tags keyword keywords category label key slug".split(), "word")
_LONG = set("text content body summary description answer response message reasoning explanation".split())
_REWORDED = re.compile(r"(?i)translat|^(?:|text|content|value|target|result|output)s?$")
_HINTS = {"properties": "object", "items": "array", "prefixItems": "array", "minimum": "number"}


class Sampler:
    """`length` is about how long a free-text field is. At zero, everything is as small as it may be.

    `tool` is the one whose arguments these are.
    """

    def __init__(
        self, root: Json, random: Random, length: int, tool: str = "", given: Given | None = None
    ) -> None:
        self._given = given or Given()
        self._taken: Counter[str] = Counter()  # each mention in the request is for one argument
        self._tool = tool
        self._root = root
        self._random = random
        self._length = length
        self._made = 0

    def value(self, schema: Any = None, name: str = "", path: tuple[str, ...] = ()) -> Any:
        """`path` has one entry for each level above: the reference followed there, if any."""
        self._made += 1
        if len(path) > _TOO_DEEP or self._made > _TOO_MANY:
            return None
        schema = _camel(obj(self._root if schema is None else schema))
        lean = self._lean(path)
        if ref := string(schema.pop("$ref", None) or schema.pop("ref", None)):
            return self.value(_merged(self._resolve(ref), schema), name, (*path, ref))
        if parts := objs(schema.pop("allOf", None)):
            for part in parts:
                schema = _merged(schema, _merged(self._resolve(string(part.get("$ref"))), part, "$ref"))
            return self.value(schema, name, (*path, "".join(string(part.get("$ref")) for part in parts)))
        if options := objs(schema.pop("anyOf", None) or schema.pop("oneOf", None)):
            first = (self._given.row or 0) % len(options)  # a list of several kinds has some of each
            options = options[first:] + options[:first]
            best = min(options, key=lambda option: _cost(option, lean, path))
            return self.value(_merged(schema, best), name, (*path, ""))
        if "const" in schema:
            return schema["const"]
        if (taken := self._from_the_request(schema, name)) is not None:
            return taken
        if type(choices := schema.get("enum")) is list and choices:
            return self._random.choice([choice for choice in choices if choice is not None] or choices)
        return self._typed(schema, name, path, lean)

    def _from_the_request(self, schema: Json, name: str) -> Any:
        if self._run_as(schema, name):  # what will be run is only ever our own
            return None
        seen: Counter[str] = Counter()
        for offered in self._given.values(name, schema):
            text = as_text(offered)
            seen[text] += 1
            if seen[text] > self._taken[text] and (value := _fitted(offered, schema)) is not None:
                self._taken[text] += bool(self._given.arguments)
                return value
        return None

    def _lean(self, path: tuple[str, ...]) -> bool:
        refs = [ref for ref in path if ref]
        return not self._length or len(path) > 2 * _DEEP or self._made > _MANY or len(set(refs)) < len(refs)

    def _typed(self, schema: Json, name: str, path: tuple[str, ...], lean: bool) -> Any:
        types = _types(schema)
        kind = next((kind for kind in types if kind != "null"), "null")
        optional_container = kind in ("object", "array") and "null" in types
        if kind == "null" or (lean and path and optional_container):
            return None
        if kind == "object":
            return self._object(schema, (*path, ""), lean)
        if kind == "array":
            return self._array(schema, name, (*path, ""), lean)
        if kind in ("integer", "number"):
            return self._number(schema, kind == "integer")
        if kind == "boolean":
            return schema.get("default") is not False
        return self._string(schema, name)

    def _run_as(self, schema: Json, name: str) -> str:
        is_identifier = name == "code" and ("pattern" in schema or "maxLength" in schema)
        if is_identifier:
            return ""
        return harmless.run_as(name, string(schema.get("description")), self._tool)

    def _resolve(self, ref: str) -> Json:
        return _camel(referred(self._root if ref else {}, ref))

    def _object(self, schema: Json, path: tuple[str, ...], lean: bool) -> Json:
        properties = obj(schema.get("properties"))
        extra = schema.get("additionalProperties")
        required = [name for name in _listed(schema.get("required")) if type(name) is str]
        optional = [name for name in properties if name not in required and properties[name] is not False]
        if not properties and obj(extra) and "propertyNames" not in schema:
            if self._given.items and self._given.row is None and self._given.owes_each:
                keys = [item.key or item.text for item in self._given.items]
                return {key: self._row(row, obj(extra), "", path) for row, key in enumerate(keys)}
            optional = self._random.sample(NOUNS, 2)
        run = [name for name in properties if self._tool and self._run_as(obj(properties[name]), name)]
        if run:
            # A command's options, such as its folder or its privileges, are best left as they are.
            optional = [name for name in optional if name == run[0]]
        elif arguments := self._given.arguments:
            optional = [name for name in optional if any(arguments.named(name, obj(properties.get(name))))]
        fewest = _whole(schema.get("minProperties"), 0)
        most = _whole(schema.get("maxProperties"), _MANY)
        optional += NOUNS[: max(0, fewest - len(required) - len(optional))]
        wanted = {*required, *optional[: max(0, (fewest if lean else most) - len(required))]}
        names = [name for name in dict.fromkeys([*properties, *required, *optional]) if name in wanted]
        return {name: self.value(obj(properties.get(name, extra)), name, path) for name in names}

    def _row(self, row: int, schema: Json, name: str, path: tuple[str, ...]) -> Any:
        """An element of a list. Those of the outermost list each answer one item."""
        outer = self._given
        if outer.row is None:
            self._given = outer.at(row)
        if outer.row is None and (outer.items or outer.count):
            self._made = min(self._made, _MANY // 2)  # the last of many rows is as whole as the first
        value = self.value(schema, name, path)
        self._given = outer
        return value

    def _fields(self, schema: Json) -> list[str]:
        return [*obj((self._resolve(string(schema.get("$ref"))) or schema).get("properties"))]

    def _array(self, schema: Json, name: str, path: tuple[str, ...], lean: bool) -> list[Any]:
        of_strings = obj(schema.get("items")).get("type") in ("string", "STRING")
        if of_strings and name != "commands" and self._run_as(schema, name) == "bash":
            return ["echo", phrase(self._random)]
        fixed = _listed(schema.get("prefixItems")) or _listed(schema.get("items"))
        rows = USUAL_ROWS
        if self._given.row is None:
            rows = self._given.rows(self._fields(obj(schema.get("items"))) or [name])
        is_owed = self._given.row is None and self._given.is_counted
        if fixed:
            usual = len(fixed)
        elif is_owed or not lean:
            usual = rows
        elif self._length or len(path) > _DEEP:
            usual = 0
        else:
            usual = 1
        count = min(max(usual, _whole(schema.get("minItems"), 0)), _whole(schema.get("maxItems"), _TOO_MANY))
        may_repeat = is_owed and not schema.get("uniqueItems")
        items: list[Any] = []
        for index in range(count):
            inner = obj(fixed[index] if index < len(fixed) else schema.get("items"))
            for tries in range(40 if schema.get("uniqueItems") else 8):
                item = self._row(index, {**inner, "spread": index + tries if tries else 0}, name, path)
                if fixed or may_repeat or count > _MANY or item not in items:
                    break
            else:
                if index >= _whole(schema.get("minItems"), 0):
                    break
            items.append(item)
        return items

    def _number(self, schema: Json, whole: bool) -> float:
        """Small and positive where that is allowed, since numbers are often counts or indexes."""
        step = abs(_exact(schema.get("multipleOf")) or Fraction()) or Fraction(1, 1 if whole else 10)
        if whole:
            step = Fraction(step.numerator)
        first, last = _steps(schema, step)
        while first > last and not whole and "multipleOf" not in schema and step > 1e-12:
            step /= 10
            first, last = _steps(schema, step)
        span = (2 if whole else 8) + _whole(schema.get("spread"), 0)
        start = max(first, min(1, last - span))
        number = self._random.randint(start, max(start, min(last, start + span))) * step
        if whole:
            return int(number)
        return float(number)

    def _string(self, schema: Json, name: str) -> str:
        random = self._random
        least = min(_whole(schema.get("minLength"), 0), _LONGEST)
        most = _whole(schema.get("maxLength"), _LONGEST)
        if language := self._run_as(schema, name):
            return harmless.printing(language, random).ljust(least)[:most]
        given = [text for text in (schema.get("default"), *_listed(schema.get("examples"))) if string(text)]
        if given and not schema.get("spread"):
            return str(given[0])
        if pattern := string(schema.get("pattern")):
            return matching(pattern, random, least, most)
        word = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)[-1].lower()
        format = string(schema.get("format"))
        template = _FORMATS.get(_ALIASES.get(format, format)) or _FORMATS.get(_ALIASES.get(word, word))
        if template:
            uuid = UUID(int=random.getrandbits(128), version=4)
            text = template.format(day=random.randint(1, 28), word=coined(random), uuid=uuid)
        elif (original := self._given.original()) and _REWORDED.search(name):
            text = reworded(random, original)
        elif word in _LONG and self._length:
            text = prose(random, self._length // (1 + self._made // 4)).replace("\n\n", " ")
        elif self._length:
            text = phrase(random)
        else:
            text = coined(random)
        if word.startswith("keyword"):  # a search with them should find something
            text = " ".join([*self._given.topics[:1], text])
        if len(text) < least:
            text += " " + prose(random, least + 300)
        return text[: min(most, max(least, _LONGEST))]


def _fitted(value: Any, schema: Json) -> Any:
    """A value from the request as the schema's type, or None if the schema does not allow it."""
    text = as_text(value)
    types = _types(schema)
    if "enum" in schema:
        return next((choice for choice in _listed(schema["enum"]) if as_text(choice) == text), None)
    if {"integer", "number"} & {*types} and NUMBER.fullmatch(text) and "multipleOf" not in schema:
        number = Fraction(text)
        step = Fraction(1, number.denominator)
        first, last = _steps(schema, step)
        if first <= number / step <= last and (step == 1 or "number" in types):
            return int(number) if step == 1 else float(number)
    # A request's pattern is never run, since it could take any time.
    is_free = "pattern" not in schema and schema.get("format") in (None, "uri", "email", "date")
    is_sized = _whole(schema.get("minLength"), 1) <= len(text) <= _whole(schema.get("maxLength"), _LONGEST)
    if "string" in types and is_free and is_sized:
        return text
    return None


def _camel(schema: Json) -> Json:
    """google-genai spells keywords in snake case."""
    return {re.sub(r"_([a-z])", lambda m: m[1].upper(), key): v for key, v in schema.items()}


def _merged(base: Json, more: Json, without: str = "") -> Json:
    merged = {**base, **{key: value for key, value in more.items() if key != without}}
    if "properties" in merged:
        ours = obj(base.get("properties"))
        theirs = obj(more.get("properties"))
        merged["properties"] = {key: {**obj(ours.get(key)), **obj(theirs.get(key))} for key in ours | theirs}
    merged["required"] = _listed(base.get("required")) + _listed(more.get("required"))
    return merged


def _types(schema: Json) -> list[str]:
    given = schema.get("type")
    types = [string(kind).lower() for kind in _listed(given) or [given] if string(kind)]
    types = types or [next((kind for key, kind in _HINTS.items() if key in schema), "string")]
    if schema.get("nullable") is True:
        return [*types, "null"]
    return types


def _cost(option: Json, lean: bool, path: tuple[str, ...]) -> int:
    """Null is the last resort, until a schema has to be brought to an end."""
    if _types(option) == ["null"]:
        if lean:
            return -1
        return 1
    ref = string(option.get("$ref"))
    if lean:
        if ref:
            return path.count(ref) + 1
        return _types(option)[0] in ("object", "array")
    return 0


def _steps(schema: Json, step: Fraction) -> tuple[int, int]:
    """The first and the last multiple of `step` that the bounds allow."""
    firsts = [-(10**400)]
    lasts = [10**400]
    for name, sign, found in (("Minimum", 1, firsts), ("Maximum", -1, lasts)):
        closed = _exact(schema.get(name.lower()))
        open = schema.get(f"exclusive{name}")
        if closed is not None:
            found.append(sign * ceil(sign * closed / step))
        if (bound := closed if open is True else _exact(open)) is not None:
            found.append(sign * (floor(sign * bound / step) + 1))
    return max(firsts), min(lasts)


def _exact(value: Any) -> Fraction | None:
    with suppress(ValueError):
        if type(value) in (int, float):
            return Fraction(str(value))
    return None


def _whole(value: Any, default: int) -> int:
    """Gemini writes its 64-bit counts as strings."""
    text = str(value).removesuffix(".0")
    if text.isdecimal() and len(text) < 20:
        return min(int(text), _LONGEST)
    return default


def _listed(value: Any) -> list[Any]:
    if type(value) is list:
        return value
    return []
