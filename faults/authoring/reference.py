"""The JSON Schema, the listing and the docs page, all read from the fault classes."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from shim.config.values import spell_duration
from shim.faults.base import Fault
from shim.faults.registry import groups
from shim.faults.scenario import Scenario
from shim.wire import Json

SCHEMA_FILE = "scenario.schema.json"

_DURATION = r"^\s*(\d+\.?\d*|\.\d+)\s*(ms|s|m|h|(sec|second|min|minute|hour)s?)?\s*$"
_TYPES = {"integer": "whole number", "boolean": "true or false", "string": "text", "array": "list"}
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "over", "maximum": "to", "exclusiveMaximum": "to under"}
_PAGE = """\
# Faults

<!-- Generated: shim scenario faults --markdown > docs/reference/faults.md -->

These are the faults that a [scenario](../guides/scenarios.md) can inject. Each works in every API format,
streamed or not, unless its entry says otherwise. A fault that cannot apply to a call leaves the response
alone, and does not count as fired.

After each name, in brackets, is the [verdict](signals.md#verdicts) that the guard gives that fault alone.
† marks a fault that damages the reply, so that a program must recover from it or fail. After each field is
its default, and then any other choices. `shim scenario faults NAME` also gives each field's range.
"""


class Option(NamedTuple):
    name: str
    values: str
    default: str
    about: str


class FieldEntry(NamedTuple):
    name: str
    paragraphs: list[str]
    verdict: str
    damages: bool
    options: list[Option]

    @property
    def effect(self) -> str:
        if self.damages:
            return f"Verdict: `{self.verdict}`. Does damage."
        return f"Verdict: `{self.verdict}`."


def schema() -> Json:
    """For editors. It wants the plain spelling of names, where the loader also takes other letter cases."""
    found = Scenario.model_json_schema()
    for model in [found, *found["$defs"].values()]:
        properties = model.get("properties", {})
        for field in properties.values():
            _tidy(field)
        if "fault" in properties:
            # An editor shows this while it completes the name.
            properties["fault"]["description"] = model.get("description", "")
            model["required"] = ["fault", *model.get("required", [])]
    needs = [{"required": [key]} for key in ("phases", "faults", "replies")]
    return {"$schema": "http://json-schema.org/draft-07/schema#", **found, "anyOf": needs}


def schema_text() -> str:
    return json.dumps(schema(), indent=1) + "\n"


def _tidy(field: Json) -> None:
    field.pop("title", None)
    field.get("items", {}).pop("discriminator", None)  # OpenAPI's word, which strict validators refuse
    if not isinstance(field.get("default"), str | int | float):
        field.pop("default", None)  # an editor would paste it in
    for shape in _shapes(field):
        if _is_duration(shape):
            shape |= {"pattern": _DURATION, "minimum": 0}


def _shapes(field: Json) -> list[Json]:
    return [shape for shape in field.get("anyOf", [field]) if shape.get("type") != "null"]


def _is_duration(shape: Json) -> bool:
    return shape.get("type") == ["string", "number"]


def entries() -> dict[str, list[FieldEntry]]:
    """Every fault, under its group's title."""
    return {title: [_entry(*pair) for pair in group.items()] for title, group in groups().items()}


def _entry(name: str, fault: type[Fault]) -> FieldEntry:
    found = fault.model_json_schema()
    paragraphs = [" ".join(text.split()) for text in found.get("description", "").split("\n\n")]
    options = [
        Option(key, _values(field), _default(field, key in found.get("required", ())), _about(field))
        for key, field in found["properties"].items()
        if key not in Fault.model_fields
    ]
    return FieldEntry(name, paragraphs, fault.kind, fault.damages, options)


def _about(field: Json) -> str:
    return " ".join(field.get("description", "").split())


def _values(field: Json) -> str:
    shape, *others = _shapes(field)
    if _is_duration(shape):
        return "duration"
    if any(other.get("pattern") == "%$" for other in others):
        return "share"
    if "enum" in shape:
        return ", ".join(f"`{choice}`" for choice in shape["enum"])
    kinds: Any = shape.get("type", "mapping")
    kind = " or ".join(_TYPES.get(kind, kind) for kind in ([kinds] if type(kinds) is str else kinds))
    return " ".join([kind, *(f"{word} {shape[key]:,}" for key, word in _BOUNDS.items() if key in shape)])


def _default(field: Json, required: bool) -> str:
    value = field.get("default")
    if value is None or value == []:
        if required:
            return "required"
        return ""
    if _is_duration(_shapes(field)[0]) and not isinstance(value, str):
        return f"`{spell_duration(value)}`"
    return f"`{value if isinstance(value, str) and value.isidentifier() else json.dumps(value)}`"


def markdown() -> str:
    lines = [_PAGE]
    for title, group in entries().items():
        lines += [f"## {title}", ""]
        for entry in group:
            lines += _list_item(entry)
        lines.append("")
    return "\n".join(lines)


def _list_item(entry: FieldEntry) -> Iterator[str]:
    mark = "†" if entry.damages else ""
    yield f"- **`{entry.name}`**{mark} (`{entry.verdict}`) {' '.join(entry.paragraphs)}"
    for option in entry.options:
        yield f"  - `{option.name}`{_choices(option)}: {option.about}"


def _choices(option: Option) -> str:
    """The default, and then the other values if they are a list of words."""
    others = [word for word in option.values.split(", ") if word.startswith("`") and word != option.default]
    if not option.default:
        return ""
    return f" ({' or '.join([option.default, *others])})"
