"""Free text, of the size that the task states or implies."""

import re
from itertools import islice

from shim.offline.contracts.examples import shown_answers
from shim.offline.contracts.material import instructions
from shim.offline.contracts.prompt import COUNT, PromptText, value_of_count
from shim.offline.contracts.writer import Writer
from shim.offline.prose import phrase, reworded, sentences, words

_USUAL = 1400  # characters
_USUAL_SIZES = {"word": 220, "sentence": 11, "line": 11, "paragraph": 4, "char": _USUAL}
_MOST = 25  # times the usual size
_SENTENCE = 160  # characters in the longest
_STATED = re.compile(
    r"\b(?:(?P<most>at most|up to|under|within|max(?:imum)?(?: of)?|(?:more|longer|less|fewer) than|exceed)"
    r"|in|of|to|exactly|about|around|least|only|just|write|give|provide|with|an?|using|be):? "
    rf"(?:(?:{COUNT})(?:-| to | or ))?"
    rf"(?P<count>{COUNT}|(?:an? )?single|an?(?= (?:\w+ )?(?:sentence|paragraph)))"
    r"[ -](?:(?:short|brief|concise|single|full) )?(?P<unit>word|sentence|line|paragraph|char)(?:acter)?s?\b"
    r"(?P<less> (?:or (?:less|fewer)|at most|max))?",
    re.IGNORECASE,
)
_SHORT_EXAMPLE = 400  # characters
_TAG = re.compile(r"^(?:\w+(?:\([^()]*\))?:|\[\w+\]) ")
_CITES = re.compile(r"(?i)\b(?:cite|citations)\b")
_SOURCE = re.compile(r"(?m)^(?:(?P<bracketed>\[\d+\])|(?P<key>(?P<kind>[A-Za-z]+[-_])(?=[a-f]*\d)\w+):)")
_OF_A_PART = re.compile(r"(?i)\b(?:each|every|per|lines|first|start|begin|end)\b")
_SHORT = (
    r"\b(?:title|headline|subject line|(?:file)?name|slug|slogan|tagline|caption|alt text|search query"
    r"|commit message|standalone question|citation)\b"
)


def free_text(prompt: PromptText, writer: Writer) -> str:
    text = _of_its_size(prompt, writer)
    if text.endswith(".") and (citation := _citation(prompt)):
        return f"{text[:-1]} {citation}."
    return text


def _citation(prompt: PromptText) -> str:
    """The key of the first source, where the answer must cite. A program lists only the sources cited."""
    if not _CITES.search(prompt.text) or not (source := _SOURCE.search(prompt.text)):
        return ""
    if source["bracketed"]:
        return source["bracketed"]
    if f"({source['kind']}" in prompt.text:
        return f"({source['key']})"
    return f"[{source['key']}]"


def _like(examples: list[str], writer: Writer) -> str:
    """As long as short examples are, and with the tag that begins their lines, such as "fix: "."""
    if not examples or max(map(len, examples)) > _SHORT_EXAMPLE:
        return ""
    line = examples[-1].partition("\n")[0]
    tag = "".join(_TAG.findall(line))
    if not tag and len(examples) < 2:
        return ""
    return tag + reworded(writer.random, line.removeprefix(tag))


def _of_its_size(prompt: PromptText, writer: Writer) -> str:
    orders = instructions(prompt.task)
    if stated := _stated(orders.text):
        return _sized(stated, writer)
    if original := writer.given.original():
        return reworded(writer.random, original)
    if not orders.composes and (text := _like(shown_answers(prompt), writer)):
        return text
    is_short = orders.order(_SHORT, directly=True) and not orders.composes
    if is_short and not re.search(r"(?i)\b(?:detailed|long)\b", orders.text):
        return phrase(writer.random)
    return writer.prose(_USUAL)


def _stated(text: str) -> re.Match[str] | None:
    """The last size that is of the whole answer."""
    for found in reversed([*_STATED.finditer(text)]):
        around = re.split(r"[.\n]", text[max(0, found.start() - 40) : found.start()])[-1]
        if not _OF_A_PART.search(around + text[found.end() : found.end() + 5]):
            return found
    return None


def _sized(stated: re.Match[str], writer: Writer) -> str:
    unit = stated["unit"].lower()
    count = max(1, value_of_count(stated["count"]))
    usual = _USUAL_SIZES[unit]
    if stated["most"] or stated["less"]:
        if count > usual:
            return writer.prose(_USUAL)
        count -= count > 3  # "under 10" allows 9
    count = min(count, usual * _MOST)
    if unit == "word":
        return words(writer.random, min(count, max(1, writer.room // 7)))
    if unit == "char":
        return writer.prose(count) if count >= _SENTENCE else phrase(writer.random)[:count].strip()
    if unit == "paragraph":
        return "\n\n".join(one.prose(3 * _SENTENCE).partition("\n")[0] for one in writer.rows(count))
    count = min(count, writer.room // _SENTENCE)
    gap = "\n" if unit == "line" else " "
    return gap.join(islice(sentences(writer.random), count)) or phrase(writer.random)
