"""Warnings about sizes: a reply against its call site's usual ones, and a prompt against its count."""

import re
from collections.abc import Sequence

from shim.conversation.identity import UNITS, site_of
from shim.judge.finding import Finding
from shim.wire import Ask, Ending, Reply
from shim.wire.details import cached_anyhow, lets_provider_drop_context

KEEP = 40  # samples per site
SITES = 5000
OFFLINE = "offline"  # the source of a simulated or replayed reply
ENOUGH = 8
_FAR = 3  # a reply this many times smaller than usual has shrunk, and sizes this far apart vary widely
# A site that usually says less has nothing to shrink. One without instructions gets all kinds of question.
_SMALL = 300
_SMALL_IF_VARIED = 1000
_SCALES = 64
_NO_SAMPLE = ("", 0)

_BREVITY = re.compile(
    r"\b(?:briefly|concisely|succinct|terse|tl;?dr|in (?:short|brief|a nutshell)|yes or no|yes/no|one-liner"
    r"|(?:be|keep \w+(?: \w+)?|make it|stay) (?:very |really )?(?:brief|short|concise)|shorte[nr]"
    r"|(?:brief|short|concise|quick) (?:answer|reply|response|summary|version|note|one|update|overview)"
    r"|(?:just|only) (?:give me |tell me )?the (?:answer|number|name|title|headline|total|result)"
    r"|(?:answer|reply|respond) (?:with )?(?:only|just|exactly)|no explanation)"
)
_NUMBERS = {"a": 1, "one": 1, "single": 1, "two": 2, "couple of": 2, "three": 3, "few": 3, "four": 4}
_NUMBERS |= {"five": 5, "ten": 10, "twenty": 20, "fifty": 50}
_LENGTH = re.compile(rf"(?<![\w,])(\d[\d,]{{0,8}}|{'|'.join(_NUMBERS)})[ -](?:short )?({UNITS})s?\b")
_CHARS = {"word": 6, "sentence": 130, "line": 80, "bullet": 100, "paragraph": 500, "token": 4}
_SMALLEST = 4000  # characters; below that, templates and rounding decide the count
_CHARS_PER_TOKEN = 7  # prose and code stay under this
_SAMPLES = 16
_SAMPLE = 256
# No tokenizer makes much less than one token of each of these, while rulers and padding are nearly free.
_PIECE = re.compile(r"[A-Za-z]{1,14}|\d{1,3}|[^\W\d_]{1,4}|[^\w\s]{2,}")


def sample_of(ask: Ask, reply: Reply, source: str = "") -> tuple[str, int]:
    """A finished reply's site and sample, which is its size with the scale of the question in its low bits.

    Text and the calls to each tool have baselines of their own. So has each `source` but a real provider.
    """
    if reply.ending is not Ending.STOP and reply.ending is not Ending.TOOL_CALLS:
        return _NO_SAMPLE
    if ask.remote_history and not ask.instructions:
        return _NO_SAMPLE  # what sets the site apart is at the provider
    size = 0
    shape = ""
    for part in reply.parts:
        if part.kind == "call":
            shape = part.name
        elif part.kind in ("opaque", "refusal"):
            return _NO_SAMPLE
        elif part.kind != "text":
            continue
        size += len(part.text)
    if not size:
        return _NO_SAMPLE
    last = ask.last
    scale = len(last.text).bit_length() if last else 0
    return site_of(ask, f"{source}/{shape}"), size * _SCALES + scale


def output_shrank(ask: Ask, reply: Reply, sample: int, recent: Sequence[int]) -> tuple[Finding | None, bool]:
    """A reply is under a third of its usual size.

    Gives the evidence, and whether to learn from the reply. A run of bad replies must not become usual.
    """
    if not recent or sample * _FAR > max(recent):
        return None, True
    size = sample // _SCALES
    sizes = sorted([value // _SCALES for value in recent])
    tenth = len(sizes) // 10
    low = sizes[tenth]
    usual = sizes[len(sizes) // 2]
    high = sizes[-1 - tenth]
    if size * _FAR > usual or usual < _least_usual(ask, reply):
        return None, True
    if sample % _SCALES + 2 <= min(value % _SCALES for value in recent) or _wants_less(ask, usual):
        return None, False
    # It must also lie further below the usual range than that range is wide.
    if len(sizes) < ENOUGH or high > low * _FAR or size * max(high, 2 * low) > low * low:
        return None, True
    shrank = Finding(
        "the reply has {size:,} characters, and this call site usually gives about {usual:,} "
        "(the median of its last {replies} replies)",
        size=size,
        usual=usual,
        replies=len(sizes),
    )
    return shrank, False


def _least_usual(ask: Ask, reply: Reply) -> int:
    # An agent's next call is as long as its step needs: `ls` follows a long edit.
    is_a_step = bool(reply.calls) and ask.last is not None and ask.last.role == "tool"
    if is_a_step or not ask.instructions:
        return _SMALL_IF_VARIED
    return _SMALL


def _wants_less(ask: Ask, usual: int) -> bool:
    if ask.limit and ask.limit * _CHARS["token"] < usual:
        return True
    text = next((message.text for message in reversed(ask.messages) if message.role == "user"), "")
    if len(text) >= 1200:
        text = f"{text[:600]}\n{text[-600:]}"
    text = text.lower()
    lengths = [
        (_NUMBERS.get(number) or int(number.replace(",", ""))) * _CHARS.get(unit, 1)
        for number, unit in _LENGTH.findall(text)
    ]
    return max(lengths, default=usual) * 2 < usual or bool(_BREVITY.search(text))


def prompt_truncated(ask: Ask, reply: Reply) -> Finding | None:
    """The server counted far fewer input tokens than were sent."""
    usage = reply.usage
    if ask.chars < _SMALLEST or not usage or not usage.input or ask.chars < usage.input * _CHARS_PER_TOKEN:
        return None
    if lets_provider_drop_context(ask):
        return None
    # Some gateways leave the cache out of the input count.
    cached = cached_anyhow(usage)
    counted = usage.input
    if cached > counted:
        counted += cached
    # Chat templates drop the reasoning of earlier turns.
    texts = [m.text.rpartition("</think>")[2] if m.role == "assistant" else m.text for m in ask.messages]
    text = "\n".join(texts + [call.arguments for message in ask.messages for call in message.calls])
    if len(text) < max(_SMALLEST, counted * _CHARS_PER_TOKEN):
        return None
    starts = range(0, len(text), len(text) // _SAMPLES)[:_SAMPLES]
    pieces = sum(len(_PIECE.findall(text, start, start + _SAMPLE)) for start in starts)
    estimate = pieces * len(text) // (_SAMPLES * _SAMPLE)
    if counted > estimate * 0.6:
        return None
    return Finding(
        "the server counted {counted:,} input tokens, cache included, for {size:,} characters, "
        "which are an estimated {estimate:,} tokens",
        counted=counted,
        size=len(text),
        estimate=round(estimate, -2),
    )
