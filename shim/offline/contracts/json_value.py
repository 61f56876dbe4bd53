"""A reply that is JSON, whether its shape is given by a schema, by an example or by the names of its keys."""

import json
import re
from collections import deque
from collections.abc import Iterator

from shim.offline.contracts import items, scalar
from shim.offline.contracts.examples import shown_answers
from shim.offline.contracts.material import rewords
from shim.offline.contracts.prompt import PromptText, first_sentence
from shim.offline.contracts.writer import Answer, Writer
from shim.offline.lists import DEEPEST, values_in
from shim.offline.prose import reworded_data
from shim.wire import Json
from shim.wire.jsonish import obj

_TYPES = {
    "array": r"list|array|\w+\[\]",
    "boolean": r"bool|boolean|true|false",
    "integer": r"int|integer|-?\d+(?!\.\d)",
    "number": r"float|number|decimal|double|-?\d+\.\d+",
    "object": r"dict|object|mapping",
    "string": r"str|string|text",
}
_NAMES = {
    "boolean": r"^(is|has|should|can|needs)_|^(ok|valid|passed|safe|approved|relevant|correct|urgent)$",
    "integer": r"(^|_)(age|count|year|quantity|rating|rank|index|number)$",
    "number": r"(^|_)(score|confidence|probability|price|amount|total)$",
    "array": r"(^|_)(tags|keywords|items|steps|topics|points|entities|questions|queries|names|facts"
    r"|authors)$",
}
_MANY = re.compile(r"(?i)\s*(?:an? )?(?:list|array)\b(?: of |\[)?")
_START = re.compile(r"""(?:\[\s*)?\{\s*(?:"[^"\n]+"|'[^'\n]+'|\w+)\??\s*:|\[\s*"[^"\n]*"\s*[,\]]""")
_TOKEN = re.compile(
    r"""(?://|\#)[^\n]*|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|<[^>\n]*>|[{}\[\]:,]|[^\s{}\[\]:,"'][^\n{}\[\]:,"'/]*"""
)
_MOST_TEMPLATES = 200
_LONGEST_TEMPLATE = 4_000  # characters
_ANSWER_FORM = re.compile(
    r"(?i)\b(?:output|response|answer|reply|return)\b.*\b(?:format|template|structure)\b"
)
_ANY_KEY = re.compile(r"<.*>|\d+|(?:id|key)_?[\dN]")  # in an example, it stands for each item's own
_BY_KEY = re.compile(
    r"(?i)\b(?:same keys|keyed by|(?:maps?|mapping)(?: from)? (?:each|every|the)|keys are the)\b"
)
_KEYS = re.compile(
    r"(?i)\b(?:keys?|fields?|properties|attributes)\b(?! (?:can|is|must|should)\b)"
    r"(?: named| called| are)?\s*:?"
)
_LIST_OF_OBJECTS = re.compile(r"""(?i)\b(?:key|field) ["'`]?(\w+)\W+(?:\w+ ){0,3}(?:list|array) of objects""")
_KEYS_FIRST = re.compile(
    r"(?i)\b(?:use|extract|return|give) (?:the )?([^.\n]{1,200}?) (?:as|in) (?:the |a )?(?:keys|json)\b"
)
_BULLET = re.compile(r"""\s*(?:[-*•]|\d+[.)])\s*["'`*]*(\w[\w-]*)["'`*]*\s*[:(-]?(.*)""")
_QUOTED = re.compile(r"""["'`](\w[\w -]*)["'`]""")
_NAMED = re.compile(r"""\s*(?:an? |the )?(?:["'`](\w[\w -]*)["'`]|(\w[\w-]*))(.*)""", re.DOTALL)
_ITEM = re.compile(r"(?:\([^)]*\)|\[[^\]]*\]|[^,;])+")
_FILLER = {
    "no",
    "nothing",
    "where",
    "which",
    "each",
    "with",
    "without",
    "or",
    "do",
    "in",
    "for",
    "from",
    "only",
    "this",
}
_NEAR = 200  # characters from the word JSON to the word keys
ANY_JSON = {"properties": {"title": {}, "summary": {}, "tags": {"type": "array"}}}
# "This JSON" is the material, unless it is called a format.
_JSON = (
    r"(?<!this )(?<!the )(?<!following )(?<!given )(?<!\.)\bjson"
    r"|\bjson(?= (?:format|schema|structure|shape|template|object|array|response|output|only))"
)
_SHAPE = (
    r"\b(?:format|schema|structure|shape|like this|exactly|with|only|return)\b(?=\W{0,12}(?:\{\s*[\"']|\[\"))"
)
_EXAMPLE = re.compile(r"(?i)\b(?:example|e\.g\.|format|like|shape|structure|form|schema|template|output)\b")
_LIST = re.compile(r"(?i)json (?:array|list)(?: of (\w+))?")
_FENCED = r"```json|\bcode ?(?:block|snippet|fence)"


def pasted_schema(text: str) -> Json | None:
    """The last one, since frameworks put the real schema after any example."""
    schemas = [value for value in objects(text) if _is_schema(value)]
    if schemas:
        return schemas[-1]
    return None


def objects(text: str) -> Iterator[Json]:
    return (value for _, value in values_in(text) if type(value) is dict)


def _is_schema(value: Json) -> bool:
    is_list = value.get("type") == "array" and "items" in value
    return is_list or bool(obj(value.get("properties"))) or "$ref" in value


def field(name: str, hint: str, text: str = "") -> Json:
    """`hint` stands where the value will. `text` is the prompt, which may describe the field elsewhere."""
    hints = [hint.strip(" \n<>{}()"), *_descriptions(name, text)]
    for described in (
        pasted_schema,
        _hinted_array,
        _typed,
        scalar.described_number,
        scalar.described_yes_or_no,
    ):
        for words in hints:
            if schema := described(words):
                return schema
    for words in hints:
        if schema := scalar.described_choice(words):
            return schema
    for kind, pattern in _NAMES.items():
        if re.search(pattern, name.lower()):
            return {"type": kind}
    return {"type": "string"}


def _descriptions(name: str, text: str) -> list[str]:
    """As in `name` (int), "- name: one of a, b", "name must be ..." and "{name}  # note"."""
    if not name:
        return []
    after = r"""(?:[`"'*]* ?\(|\}[ \t]+#|[`"'*]* (?:must be|should be|is) |[`*]*: )"""
    found = re.findall(rf"(?<!\w){re.escape(name)}{after}([^\n]*)", text)
    return [words if '{"' in words else re.split(r"\)[,:.]|\)$|\) and |\. ", words)[0] for words in found[:8]]


def _hinted_array(hint: str) -> Json | None:
    if found := _MANY.match(hint):
        return {"type": "array", "items": field("", re.sub(r"^(\w+)s\b", r"\1", hint[found.end() :][:200]))}
    return None


def _typed(hint: str) -> Json | None:
    for kind, pattern in _TYPES.items():
        if re.match(rf"(?i)(?:an? |Optional\[)?(?:{pattern})\s*(?:$|[,;:|(\]]|or\b|between|from|\d)", hint):
            if kind == "integer":
                return scalar.described_number(f"int {hint}") or {"type": kind}
            if kind == "number":
                return scalar.described_number(f"float {hint}") or {"type": kind}
            if kind == "string" and "one of" in hint:
                return None
            return {"type": kind}
    return None


def _from_example(text: str, prompt: str) -> Json | None:
    """The shape of the first example in `text`. `prompt` may say more about its fields."""
    if not (start := _START.search(text)):
        return None
    tokens = [token.strip() for token in _TOKEN.findall(text, start.start())]
    return _value(deque(token for token in tokens if not token.startswith(("//", "#"))), "", prompt, 0)


def _value(tokens: deque[str], name: str, prompt: str, depth: int) -> Json:
    if tokens and tokens[0] in ("{", "[") and depth < DEEPEST:
        if tokens.popleft() == "{":
            return _object(tokens, prompt, depth + 1)
        return _example_array(tokens, prompt, depth + 1)
    words = _until(tokens, ",", "}", "]")
    if words[-1:] == ["["] and tokens:  # as in string[]
        tokens.popleft()
        return {"type": "array", "items": field("", words[0])}
    hint = " ".join(words)
    if len(words) == 1 and hint[0] in "\"'":
        return _quoted(name, hint[1:-1], prompt)
    return field(name, hint, prompt)


def _quoted(name: str, hint: str, prompt: str) -> Json:
    """A sample such as "2031-03-04" or "90210" stays a string; a description may name another type."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d|YYYY-MM-DD", hint):
        return {"type": "string", "format": "date"}
    if hint.isdecimal():
        return {"type": "string", "pattern": rf"^\d{{{len(hint)}}}$"}
    return field(name, hint, prompt)


def _object(tokens: deque[str], prompt: str, depth: int) -> Json:
    properties = {}
    while tokens:
        name = "".join(_until(tokens, ":", ",", "}")[-1:]).strip("\"'?")
        if tokens and tokens[0] == ":":
            tokens.popleft()
            properties[name] = _value(tokens, name, prompt, depth)
        if tokens and tokens.popleft() == "}":
            break
    if properties and all(map(_ANY_KEY.fullmatch, properties)):
        return {"type": "object", "additionalProperties": next(iter(properties.values()))}
    return {"type": "object", "properties": properties, "required": [*properties]}


def _example_array(tokens: deque[str], prompt: str, depth: int) -> Json:
    shown = []
    while tokens:
        shown.append(_value(tokens, "", prompt, depth))
        if tokens and tokens.popleft() == "]":
            break
    return {"type": "array", "items": next(iter(shown), {})}


def _until(tokens: deque[str], *ends: str) -> list[str]:
    taken = []
    while tokens and tokens[0] not in ends:
        taken.append(tokens.popleft())
    return taken


def _from_keys(order: str, prompt: str) -> Json | None:
    nested = _LIST_OF_OBJECTS.search(order, 0, _NEAR)
    if nested and (row := _from_keys(order[nested.end() :], prompt)):
        properties = {nested[1]: {"type": "array", "items": row}}
        return {"type": "object", "properties": properties, "required": [*properties]}
    if keys := _KEYS.search(order, 0, _NEAR):
        before = dict.fromkeys(_QUOTED.findall(order[: keys.start()]), "")  # a "name" key and an "age" key
        after = order[keys.end() :]
        if before:
            hints = before | dict.fromkeys(re.findall(_QUOTED.pattern + " (?:key|field)", after[:_NEAR]), "")
        else:
            hints = _bullets(after) or _listed(after)
    elif keys := re.match(r"(?i)json(?: object)? (?:with|containing):?", order):
        hints = _bullets(order[keys.end() :]) or _listed(order[keys.end() :])
    else:
        return None
    if not hints:
        return None
    properties = {name: field(name, hint, prompt) for name, hint in hints.items()}
    return {"type": "object", "properties": properties, "required": [*properties]}


def _from_listed_keys(prompt: PromptText) -> Json | None:
    """As in "extract the name and the age as JSON", where the keys come before the word."""
    for found in reversed(_KEYS_FIRST.findall(prompt.text)):
        names = [name.strip("\"'`") for name in re.split(r",? and (?:the )?|, (?:the )?", found)]
        if len(names) > 1 and all(name.isidentifier() for name in names):
            properties = {name: field(name, "", prompt.text) for name in names}
            return {"type": "object", "properties": properties, "required": names}
    return None


def _bullets(text: str) -> dict[str, str]:
    hints = {}
    for line in text.strip().splitlines():
        if not (bullet := _BULLET.match(line)):
            break
        hints[bullet[1]] = bullet[2].replace("):", ",")
    return hints


def _listed(text: str) -> dict[str, str]:
    hints = {}
    listed = re.sub(r"\b(?:and|then)\b(?![^(]*\))", ",", first_sentence(text.lstrip(" \n[{(")).split("\n")[0])
    for item in _ITEM.findall(listed):
        if not (named := _NAMED.match(item)):
            continue
        if named[2] in _FILLER:
            break
        hints[named[1] or named[2]] = named[3].strip(" .:")
        if named[3].startswith((" for ", " from this", " from the")):  # the material follows
            break
    return hints


def native(schema: Json, is_json: bool) -> Answer:
    """Gemini can demand one of an enum's values as plain text."""
    if is_json:
        return lambda writer: writer.json(schema)
    return lambda writer: writer.plain(schema)


def read(prompt: PromptText) -> Answer | None:
    if not (schema := demanded(prompt)):
        return None
    sent = items.sent_list(prompt)
    keeps_its_shape = schema is ANY_JSON or "additionalProperties" in schema
    shows_a_fence = any(answer.startswith("```") for answer in shown_answers(prompt))
    is_fenced = not prompt.ask.wants_json and (shows_a_fence or prompt.order(_FENCED))

    def answer(writer: Writer) -> str:
        if keeps_its_shape and sent and sent.data is not None and writer.given.rewords:
            text = json.dumps(reworded_data(writer.random, sent.data), ensure_ascii=False)
        else:
            text = writer.json(schema)
        return f"```json\n{text}\n```" if is_fenced else text

    return answer


def demanded(prompt: PromptText) -> Json | None:
    orders = [*prompt.orders(_JSON), *prompt.orders(_SHAPE)]
    if prompt.ask.wants_json:
        orders += [prompt.text[found.start() :] for found in re.finditer("(?i)json", prompt.text)][:8]
    if not orders and not prompt.order(r"\bschema\b"):
        return _shown(prompt)
    if schema := pasted_schema(prompt.text):
        return schema
    if _BY_KEY.search(prompt.text) and items.sent_list(prompt):
        return {"type": "object", "additionalProperties": scalar.demanded(prompt) or {"type": "string"}}
    shown = _shown(prompt) or _template(prompt)
    for order in orders:
        # Words near "JSON" are easily taken for keys, so an example that has none of them wins.
        if (schema := _shape(order, prompt)) and not _contradicts(shown, schema):
            return schema
    if schema := shown or _from_listed_keys(prompt):
        return schema
    if orders and (not prompt.ask.wants_json or rewords(prompt)):
        return ANY_JSON
    return None


def _contradicts(shown: Json | None, schema: Json) -> bool:
    ours = obj(obj(shown).get("properties"))
    theirs = obj(schema.get("properties"))
    return bool(ours and theirs) and ours.keys().isdisjoint(theirs)


def _template(prompt: PromptText) -> Json | None:
    """A value on lines of its own, below words that call it the form of the answer."""
    for start in reversed([*re.finditer(r"(?m)^[ \t]*[{\[]", prompt.text)][:_MOST_TEMPLATES]):
        lead = prompt.text[max(0, start.start() - _NEAR) : start.start()].removesuffix("```json\n")
        at = start.end() - 1
        if _ANSWER_FORM.search(lead.rstrip().rpartition("\n")[2]) and _START.match(prompt.text, at):
            return _from_example(prompt.text[at : at + _LONGEST_TEMPLATE], prompt.text)
    return None


def _shown(prompt: PromptText) -> Json | None:
    """The shape of the fullest answer that is shown, since another may have only empty lists."""
    answers = [answer.removeprefix("```json").strip("`\n") for answer in shown_answers(prompt)]
    in_json = [answer for answer in answers if _START.match(answer)]
    return _from_example(max(in_json, key=len, default=""), prompt.text)


def _shape(order: str, prompt: PromptText) -> Json | None:
    lead = re.split(r"[{\[]", order, maxsplit=1)[0]
    introduces_example = lead.strip() == first_sentence(lead).strip() or _EXAMPLE.search(lead[-80:])
    schema = None
    if introduces_example and not _from_keys(lead, ""):
        schema = _from_example(order, prompt.text)
    schema = schema or _from_keys(order, prompt.text)
    listed = _LIST.match(order)
    if not listed or prompt.ask.wants_json or (schema and schema["type"] == "array"):
        return schema
    return {
        "type": "array",
        "items": schema or scalar.demanded(prompt) or field("", (listed[1] or "").removesuffix("s")),
    }
