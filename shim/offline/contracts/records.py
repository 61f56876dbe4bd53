"""A reply of records, one to a line, in a form that the request shows.

The form is shown by a template, such as `<name> | <price>`, by the names of its columns, or by examples.
Each becomes a `RowTemplate`: the text that stays, with a field between each two pieces of it.
"""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from shim.offline.contracts import items, scalar
from shim.offline.contracts.examples import shown_answers
from shim.offline.contracts.json_value import field
from shim.offline.contracts.prompt import PromptText, first_sentence
from shim.offline.contracts.writer import Answer, Writer
from shim.offline.lists import LONGEST_LINE
from shim.wire import Json

_MOST_ROWS = 6  # kinds of record in one form
_LONGEST_VALUE = 200  # characters
_SLOT = re.compile(r"<([A-Za-z\d][\w /|-]{0,60})>|\{([A-Za-z][\w ]{0,40})\}|\[([A-Za-z][\w /|-]{0,60})\]")
_DELIMITER = re.compile(r"<\|[^\w\s<>]{0,3}>|<[A-Z]{3}>|\|+|\t|;|::+|[-=]>|#{2,}|~+")
_BARE_FIELDS = re.compile(rf"\(?[\w ]{{1,30}}(?:(?:{_DELIMITER.pattern}|,)[\w ]{{1,30}})+\)?")
# A comma is a delimiter only in a tuple, or between labelled values.
_WITH_COMMAS = re.compile(r"\([^(),]+(?:,[^(),]+)+\)|\w+: [^,:]+(?:, \w+: [^,:]+)+")
_LABELLED = re.compile(r"^\s*\w+: ")
_FORM = r"\b(?:format(?:ted)?|form|template|pattern|structure|as follows|like this|per line)\b"
_INTRODUCES = re.compile(_FORM, re.IGNORECASE)
_INLINE = re.compile(rf"(?i){_FORM}[^:`\n]{{0,60}}?(?::| as| of|(?= [`\"'<(]))\s*(.+)")
_QUOTATION = re.compile(r"""[\w ]{1,20}:? (["'`])(?P<shown>[^"'`\n]{1,80})\1""")
_WRONG = re.compile(r"(?i)\b(?:wrong|incorrect|bad|never|not|input|usage|given|receive)\b")
_ANSWERS = r"\b(?:format(?:ted)?|form|template|pattern|structure|lines?|rows?|records?|as|like)\b"
_MANY = re.compile(r"(?i)\b(?:each|every|all|list|per line|lines|rows|records|up to)\b")
_MARKER = r"<\|?[A-Z_]{3,}\|?>|\[[A-Z_]{3,}\]|[#=*-]{2,} ?[A-Z_]{3,} ?[#=*-]*|\b(?:END|DONE|EOF)[A-Z_]*\b"
_ENDING = re.compile(
    r"(?i:\b(?:end|finish|finished|done|terminate|final line|last line|completion)\b)"
    rf"[^\n]{{0,80}}?({_MARKER})"
)
_BETWEEN = re.compile(r"(?i)\buse \**([^\w\s*]{2,5})\** (?:as the (?:list|record) \w+|between)")
_TABLE = r"\b(?:csv|tsv|table)\b"
_COLUMNS = re.compile(r"(?i)\b(?:columns|headers?(?: row)?|fields)\b(?: are)?:?\s*(.+)")


class RowTemplate(NamedTuple):
    texts: tuple[str, ...]  # one more than its fields
    fields: tuple[tuple[str, Json], ...]


class Form(NamedTuple):
    rows: list[RowTemplate]
    header: str = ""
    between: str = ""  # a line between records
    end: str = ""
    repeats: bool = True


def read(prompt: PromptText) -> Answer | None:
    form = (
        _from_templates(prompt) or _from_quotation(prompt) or _from_examples(prompt) or _from_columns(prompt)
    )
    if not form:
        return None
    earlier = "\n".join(prompt.said("assistant"))
    return lambda writer: _written(form, writer, earlier)


def _written(form: Form, writer: Writer, earlier: str) -> str:
    records = []
    for row in form.rows:
        count = writer.given.rows(name for name, _ in row.fields) if form.repeats else 1
        for one in writer.share(len(form.rows)).rows(count):
            values = [_value(one.share(len(row.fields)), name, schema) for name, schema in row.fields]
            if not (form.end and _was_given(row, values, writer, earlier)):
                records.append(_filled(row, _about_its_names(values, writer)))
    gap = f"\n{form.between}\n" if form.between else "\n"
    return "\n".join(filter(None, [form.header, gap.join(records), form.end]))


def _value(writer: Writer, name: str, schema: Json) -> str:
    if schema.get("type") in ("array", "object"):
        schema = {"type": "string"}
    # Its commas and line breaks could be taken for delimiters.
    text = replace(writer, room=min(writer.room, _LONGEST_VALUE)).plain(schema, name=name)
    return text.replace(",", "").replace("\n", " ")


def _filled(row: RowTemplate, values: list[str]) -> str:
    return "".join(text + value for text, value in zip(row.texts, [*values, ""], strict=False))


def _about_its_names(values: list[str], writer: Writer) -> list[str]:
    """A description speaks of what it describes, so that a search for the name finds it."""
    names = [value for value in values if value in writer.given.names]
    if not names:
        return values
    subject = " and ".join(names)
    return [f"About {subject}. {value}" if value.endswith(".") else value for value in values]


def _was_given(row: RowTemplate, values: list[str], writer: Writer, earlier: str) -> bool:
    """A program that asks for what was missed does not want the same names again."""
    named = 0
    while named < len(values) - 1 and values[named] in writer.given.names:
        named += 1
    return bool(named) and _filled(row, values[:named]) in earlier


def _from_templates(prompt: PromptText) -> Form | None:
    if not prompt.order(_ANSWERS):
        return None
    alone: dict[tuple[str, ...], RowTemplate] = {}
    inline: dict[tuple[str, ...], RowTemplate] = {}
    lines = [line.strip() for line in prompt.text.splitlines() if line.strip(" \t`")]
    lead = ""
    for line in lines:
        if len(line) > 2 * LONGEST_LINE:
            line = line[-2 * LONGEST_LINE :]
        is_introduced = _INTRODUCES.search(lead) and not _WRONG.search(first_sentence(lead))
        if is_introduced and (row := _template(line, prompt, bare=lead.endswith(":"))):
            alone.setdefault(row.texts, row)
        elif (found := _INLINE.search(line)) and (row := _template(_cut_out(found[1]), prompt, bare=True)):
            if not _WRONG.search(re.split(r"[.!?] ", line[: found.start(1)])[-1]):
                inline.setdefault(row.texts, row)
        else:
            lead = line
        if len(alone) + len(inline) >= _MOST_ROWS:
            break
    if not (rows := [*(alone or inline).values()]):
        return None
    ending = _ENDING.search(prompt.text)
    between = _BETWEEN.search(prompt.text)
    repeats = bool(ending or _MANY.search(prompt.text) or items.ordered_count(prompt))
    return Form(rows, "", between[1] if between else "", ending[1] if ending else "", repeats)


def _from_quotation(prompt: PromptText) -> Form | None:
    """The whole reply in quotes, with one field or none, as in: in the format "Score: <n>"."""
    for order in prompt.orders(_FORM):
        if not (quoted := _QUOTATION.match(order)):
            continue
        shown = quoted["shown"]
        slot = _SLOT.search(shown)
        if slot and len(slot[0]) > len("[A]"):
            texts = (shown[: slot.start()], shown[slot.end() :])
            if shown.startswith("[["):  # both pairs of brackets are what a program looks for
                texts = ("[[", "]]")
            name, schema = _field(slot[0][1:-1], prompt)
            return Form([RowTemplate(texts, ((name, scalar.demanded(prompt) or schema),))], repeats=False)
        if shown.startswith("[["):
            return Form([RowTemplate((shown,), ())], repeats=False)
    return None


def _cut_out(text: str) -> str:
    """A template from the rest of its sentence."""
    if text[0] in "`\"'":
        return text[1:].partition(text[0])[0]
    if text[0] == "(" and ")" in text:
        return text[: text.index(")") + 1]
    return re.split(r"\.(?: |$)|,? (?:where|with|and|one|for|from) ", text)[0]


def _template(line: str, prompt: PromptText, bare: bool) -> RowTemplate | None:
    """`bare`: plain words between delimiters are taken for the names of fields."""
    line = line.strip("`")
    slots = [*_SLOT.finditer(line)]
    if not slots and bare and _BARE_FIELDS.fullmatch(line):
        slots = [*re.finditer(r"(\w+(?: \w+)*)", line)]
        if any(slot[0].count(" ") > 2 or slot[0].isdecimal() for slot in slots):
            return None
    edges = [0, *(edge for slot in slots for edge in slot.span()), len(line)]
    texts = tuple(line[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    fixed = "".join(texts)
    is_other_form = "</" in fixed or '":' in fixed or not fixed.strip()
    if len(slots) < 2 or is_other_form or len(re.findall(r"[A-Za-z]+", fixed)) > len(slots):
        return None
    names = [next(filter(None, slot.groups())) for slot in slots]
    return RowTemplate(texts, tuple(_field(name, prompt) for name in names))


def _field(hint: str, prompt: PromptText) -> tuple[str, Json]:
    name = hint.strip().lower().replace(" ", "_")
    schema = field(name, hint, prompt.text)
    if schema == {"type": "string"} and re.search("label|category|class|sentiment|verdict", name):
        schema = scalar.demanded(prompt) or schema
    return name, schema


def _from_columns(prompt: PromptText) -> Form | None:
    for order in prompt.orders(_TABLE):
        if not (listed := _COLUMNS.search(first_sentence(order))):
            continue
        names = [name.strip(" .\"'`") for name in re.split(r",? and |[,|]", listed[1])]
        if len(names) < 2 or not all(0 < len(name.split()) <= 3 for name in names):
            continue
        delimiter = {"csv": ",", "tsv": "\t"}.get(order[:3].lower())
        if delimiter:
            texts = ("", *[delimiter] * (len(names) - 1), "")
        else:
            texts = ("| ", *[" | "] * (len(names) - 1), " |")
        row = RowTemplate(texts, tuple(_field(name, prompt) for name in names))
        header = _filled(row, names)
        if not delimiter:
            header += "\n" + _filled(row, ["---"] * len(names))
        if re.search(r"(?i)\b(?:no|without(?: an?| the)?) header", prompt.text):
            header = ""
        return Form([row], header)
    return None


def _from_examples(prompt: PromptText) -> Form | None:
    answers = [answer.strip("`\n") for answer in shown_answers(prompt)]
    lines = [line.strip() for answer in answers for line in answer.splitlines() if line.strip()]
    delimiters = Counter(found for line in lines for found in set(_DELIMITER.findall(line)) if found != line)
    if lines and not delimiters and all(map(_WITH_COMMAS.fullmatch, lines)):
        delimiters[","] = 1
    if not delimiters or any(answer.startswith(("{", "[", "json")) for answer in answers):
        return None
    delimiter = max(sorted(delimiters), key=delimiters.__getitem__)
    records = [line for line in lines if delimiter in line]
    others = [line for line in lines if delimiter not in line]
    is_prose = any(len(line.split()) > 1 for line in others) or (
        delimiter == ";" and records[0].endswith(".")
    )
    if is_prose:
        return None
    kinds: dict[int, list[list[str]]] = {}
    for record in records:
        cells = record.split(delimiter)
        kinds.setdefault(len(cells), []).append(cells)
    rows = [_generalised(table, delimiter, len(kinds) > 1) for table in [*kinds.values()][:_MOST_ROWS]]
    end = lines[-1] if lines[-1] in others else ""
    between = next((line for line in others if line != end and not re.search(r"\w", line)), "")
    repeats = len(records) > len(answers) or bool(_MANY.search(prompt.text))
    return Form(rows, "", between, end, repeats)


def _generalised(table: list[list[str]], delimiter: str, has_kinds: bool) -> RowTemplate:
    """What all the examples of one kind of record share stays, and the rest are fields."""
    texts = [""]
    fields: list[tuple[str, Json]] = []
    names = iter(["source", "target"])
    for place, column in enumerate(zip(*table, strict=True)):
        if place:
            texts[-1] += delimiter
        values = [_LABELLED.sub("", cell).strip(" \"'()") for cell in column]
        is_kind = not place and len(set(values)) == 1 and (has_kinds or len(values) > 1)
        if is_kind or not values[0]:
            texts[-1] += column[0]
            continue
        before, _, after = column[0].rpartition(values[0])
        texts[-1] += before
        texts.append(after)
        if all(re.fullmatch(r"-?\d+(\.\d+)?", value) for value in values):
            fields.append(("" if fields else "id", field("", values[0])))
        elif all(value.istitle() and len(value.split()) <= 4 for value in values):
            fields.append((next(names, ""), {"type": "string"}))
        elif len(set(values)) < len(values) or all(value.isalpha() for value in values):
            fields.append(("", {"enum": sorted(set(values))}))
        else:
            fields.append(("" if fields else "id", {"type": "string"}))
    return RowTemplate(tuple(texts), tuple(fields))
