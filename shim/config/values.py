"""Field types for files that people type by hand: durations, shares and names."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
)
from pydantic_core import InitErrorDetails

_Text = TypeVar("_Text", bound=str)

_UNITS = {"ms": 0.001, "s": 1.0, "sec": 1.0, "second": 1.0, "m": 60.0, "min": 60.0, "minute": 60.0}
_UNITS |= {"h": 3600.0, "hour": 3600.0, "d": 86400.0, "day": 86400.0, "w": 604800.0, "week": 604800.0}
_CURLY_QUOTED = re.compile("[“”„‘’]([^“”„]+)[“”‘’]")
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*([a-z]+)")


class Model(BaseModel):
    """Frozen, and strict about unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, use_attribute_docstrings=True, allow_inf_nan=False
    )


def seconds(value: Any) -> float:
    """Read `500ms`, `1.5 s` or `2m`. A bare number is seconds."""
    text = str(value).strip().lower()
    if found := _DURATION.fullmatch(text):
        unit = _UNITS.get(found[2]) or _UNITS.get(found[2].removesuffix("s"))
        if unit:
            return float(found[1]) * unit
    if type(value) in (int, float) or re.fullmatch(r"\d+\.?\d*", text):
        return float(value)
    raise ValueError("expected a duration, such as 500ms, 2s or 1.5m")


def spell_duration(value: float) -> str:
    if 0 < value < 1:
        return f"{value * 1000:g}ms"
    return f"{value:g}s"


def _share(value: Any) -> Any:
    if isinstance(value, str) and (found := re.fullmatch(r"\s*(\d+\.?\d*)\s*%\s*", value)):
        return float(found[1]) / 100
    return value


def _unquoted(text: str) -> str:
    found = _CURLY_QUOTED.fullmatch(text)
    return found[1] if found else text


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Duration = Annotated[
    float,
    Field(ge=0),
    BeforeValidator(seconds),
    PlainSerializer(spell_duration, when_used="json"),
    WithJsonSchema({"type": ["string", "number"], "examples": ["500ms", "2s"]}),
]
Share = Annotated[
    float,
    Field(ge=0, le=1),
    BeforeValidator(_share),
    WithJsonSchema(
        {"anyOf": [{"type": "number", "minimum": 0, "maximum": 1}, {"type": "string", "pattern": "%$"}]}
    ),
]
Listed = Annotated[
    tuple[_Text, ...],
    BeforeValidator(_listed),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}}),
]
Names = Listed[str]
# A name, pattern or phrase that something is matched against. Chat apps and word processors curl the quotes
# around it, which YAML then keeps as part of the text, so that it would never match and nothing would say so.
Sought = Annotated[str, AfterValidator(_unquoted)]


def invalid(problems: list[tuple[tuple[str | int, ...], Any]], message: str) -> ValidationError:
    """An error for a model validator to raise, so that each offending value keeps its place."""
    details = [
        InitErrorDetails(type="value_error", loc=place, input=value, ctx={"error": ValueError(message)})
        for place, value in problems
    ]
    return ValidationError.from_exception_data("invalid", details)
