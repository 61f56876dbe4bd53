"""Whether there is any text, and enough of it."""

from shim.judge.finding import Finding
from shim.judge.signals.explained import FEW_TOKENS, explains_silence
from shim.judge.signals.reading import Reading
from shim.wire import Ending


def no_output(reading: Reading) -> Finding | None:
    """There is at most whitespace or reasoning."""
    if reading.answer or reading.calls or not reading.final or reading.answers_otherwise:
        return None
    if chose_silence(reading) or explains_silence(reading.ask, reading.reply):
        return None
    if "hosted" in reading.kinds and "text" not in reading.kinds:
        return None  # a provider-run call is a call
    if thought := len(reading.reply.reasoning.strip() or reading.reply.text.strip()):
        return Finding(
            "no text and no call, only {size:characters} of reasoning", size=thought, only_reasoning=True
        )
    if reading.reply.text:
        return Finding("no text and no call, only whitespace", only_reasoning=False)
    return Finding("no text and no call", only_reasoning=False)


def deliberate_silence(reading: Reading) -> Finding | None:
    """The model chose to say nothing after a tool result."""
    if reading.answer or reading.calls or not chose_silence(reading) or reading.answers_otherwise:
        return None
    return Finding("the model ended its turn after a tool result without a word")


def chose_silence(reading: Reading) -> bool:
    """Whether an empty reply is a model's way of saying that the tool result needs no comment."""
    usage = reading.reply.usage
    if not usage or not usage.input or not 0 < (usage.output or 0) - usage.reasoning <= FEW_TOKENS:
        return False
    last = reading.ask.last
    return reading.reply.ending is Ending.STOP and last is not None and last.role == "tool"


def under_floor(reading: Reading) -> Finding | None:
    """Text with no tool call is under `--min-chars`."""
    floor = reading.contract.min_chars
    size = len(reading.answer)
    if not 0 < size < floor or reading.calls or not reading.final or reading.answers_otherwise:
        return None
    return Finding("the text has {size:characters}, under the floor of {floor:,}", size=size, floor=floor)
