"""The material of a request: the text that it wants work done on, as opposed to its orders."""

import re

from shim.offline.contracts.prompt import PromptText

_NOUN = (
    r"(?:texts?|input|documents?|passage|content|article|query|question|messages?|source|transcript"
    r"|conversation|review|sentence|paragraph|phrase|string|diff|email|ticket|chunk|q)"
)
_LABEL = re.compile(
    rf"(?im)^(?:[#=*-]+ ?(?:\w+ ){{0,2}}{_NOUN}[ #=*:-]*$"
    rf"|\W{{0,4}}(?:\w+ ){{0,4}}{_NOUN}(?: to(?: be)? \w+)?\**:\**(?=\s))"
)
_HEADING = re.compile(r"(?m)^(?:#+ \w.*|[=-]{2,} ?\w[\w ]*[=-]{2,})$")
_CUE = re.compile(r"\n[^\w\n]*(?:\w+ ){0,2}\w+(?::|[=-]{2,})[^\w\n]*\Z")  # such as a last line "Answer:"
_OPENING = re.compile(r'```\w*\n?|"""|(?<!\w )<([\w-]+)>')  # a tag within a sentence is markup
_QUOTED = re.compile(r"""(?<!\w)["'`“]([^"'`“”\n]+)["'`”](?!\w)""")
_REFERS_BACK = re.compile(r"(?i)\b(?:last|previous|above|missed|continue|again)\b")
_COMPLAINT = re.compile(
    r"(?i)\b(?:problems? with|try again|your (?:last |previous )?(?:reply|response|answer))"
)
_POINTS_AHEAD = re.compile(r"(?i)\b(?:following|below|this|these|translate|rewrite|extract)\b")
_END_OF_ORDER = re.compile(r"(?<!format)(?<!like)(?<! of)(?<!example)(?<!keys)(?<!rules):\s|\n[ \t]*\n")
_REWORDS = (
    r"\b(?:translate|proofread|paraphrase|rephrase|rewrite|(?:fix|correct) (?:\w+ )?(?:grammar|spelling))\b"
)
_TRANSLATOR = re.compile(r"(?i)\b(?:you are|act as) an? (?:[\w-]+,? ){0,4}translat")
_MOST_BLOCKS = 50


def rewords(prompt: PromptText) -> bool:
    """Whether the answer is the material again, in other words."""
    return _orders_rewording(instructions(prompt.task))


def _orders_rewording(prompt: PromptText) -> bool:
    return bool(prompt.order(_REWORDS, directly=True) or _TRANSLATOR.search(prompt.text))


def material(prompt: PromptText) -> str:
    messages = prompt.said("user") or prompt.said("system")
    if not messages:
        return ""
    while len(messages) > 1 and _is_a_complaint(messages[-1], messages[0], prompt):
        messages.pop()
    last = messages[-1]
    if not _REFERS_BACK.search(last):
        messages = [last]
    has_instructions = bool(prompt.said("system"))
    opening = PromptText(prompt.ask, prompt.task.text.removesuffix(last))
    is_all_material = has_instructions and _orders_rewording(opening) and not re.search("(?i)translat", last)
    if is_all_material and not _LABEL.match(last) and not _OPENING.match(last):
        return last
    for message in reversed(messages):
        if marked := _marked(message):
            return marked
    return _after_the_order(last, has_instructions)


def _is_a_complaint(message: str, first: str, prompt: PromptText) -> bool:
    """About the last reply, so that the work is still what was sent before. More work begins as that did."""
    is_more_work = message[:12] == first[:12]
    return not is_more_work and len(prompt.turn) > 1 and bool(_COMPLAINT.search(message, 0, 120))


def instructions(prompt: PromptText) -> PromptText:
    """The prompt without its material, in which an order is only something that was said."""
    text = material(prompt)
    before, _, after = prompt.text.rpartition(text or "\0")
    if not before.strip():
        return prompt
    if not after.strip():  # nothing shows where the material ends, and orders often follow it
        after = "".join(text.split("\n\n")[1:][-1:])
    return PromptText(prompt.ask, before + after)


def _marked(message: str) -> str:
    """What stands under the last label such as "Text:", or else in the last fence or element."""
    message = _without_cue(message)
    for label in reversed([*_LABEL.finditer(message)][-_MOST_BLOCKS:]):
        text = message[label.end() :].strip()
        if _OPENING.match(text) and (blocks := _blocks(text)):
            return blocks[0]
        if _HEADING.match(label[0]):
            text = _HEADING.split(text, maxsplit=1)[0].strip()
        if text and "example" not in label[0].lower():
            return text
    order, _, rest = message.partition("\n")
    if order.endswith(":") and _POINTS_AHEAD.search(order) and not _OPENING.match(rest.strip()):
        return ""  # a fence further on is a part of the material
    return "".join(_blocks(message)[-1:])


def _blocks(text: str) -> list[str]:
    blocks = []
    at = 0
    for _ in range(_MOST_BLOCKS):
        if not (opening := _OPENING.search(text, at)):
            break
        closing = f"</{opening[1]}>" if opening[1] else opening[0][:3]
        at = opening.end()
        if (end := text.find(closing, at)) >= 0:
            blocks.append(text[at:end].strip())
            at = end + len(closing)
    return [block for block in blocks if block]


def _after_the_order(message: str, has_instructions: bool) -> str:
    message = _without_cue(message)
    order, *rest = _END_OF_ORDER.split(message, maxsplit=1)
    if has_instructions and not _POINTS_AHEAD.search(order):
        return message
    if rest:
        return rest[0].strip()
    if quoted := _QUOTED.search(message):
        return quoted[1]
    return message.partition("\n")[2] or message


def _without_cue(message: str) -> str:
    message = message.strip()
    for _ in range(2):  # a heading and a label
        if cue := _CUE.search(message, max(0, len(message) - 60)):
            message = message[: cue.start()].strip()
    return message
