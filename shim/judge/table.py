"""Every signal that one request and its reply can give.

To add one, write a function in the file of signals/ for what it looks at, and give it a row here.
The first line of its docstring is its meaning in docs/reference/signals.md.
"""

from collections.abc import Callable
from functools import cache

from shim.judge.finding import Finding
from shim.judge.signals import calls, endings, envelope, leaks, midway, residue, rows, runaway, schemas, text
from shim.judge.signals.reading import Reading
from shim.judge.verdict import Kind, Level
from shim.wire.traffic import CHAT, EMBEDDINGS, LOOKUP, Traffic

Check = Callable[[Reading], Finding | None]
DecisiveRow = tuple[Kind, str, str, Check]
HintRow = tuple[Level, str, str, Check]

# A row's third column says which replies it is about. Its function is given no others.
ANY = "any reply"
NO_ENDING = "one with no finish reason"
CALLS = "one with tool calls"
NO_CALLS = "one without"
TEXT = "one with text"
ONLY_TEXT = "one with text, and no calls"
NOTHING = "one with neither"
OWES_JSON = "one whose text was demanded as JSON"

# The verdict order: the first row that fires gives the kind, and only rows of that kind are tried after it.
DECISIVE: list[DecisiveRow] = [
    ("error", "provider-error", ANY, endings.provider_error),
    ("refused", "refusal", ANY, endings.refusal),
    ("stalled", "stall", NO_ENDING, endings.stall),
    ("stalled", "first-token", NO_ENDING, endings.first_token),
    ("stalled", "deadline", NO_ENDING, endings.deadline),
    ("stalled", "late-start", NO_ENDING, endings.late_start),
    ("degenerate", "repetition", ANY, runaway.repetition),
    ("interrupted", "no-ending", NO_ENDING, endings.no_ending),
    ("truncated", "cut-arguments", CALLS, calls.cut_arguments),
    ("truncated", "cut-json", OWES_JSON, text.cut_json),
    ("truncated", "at-limit", ANY, endings.at_limit),
    ("truncated", "said-truncated", ANY, endings.said_truncated),
    ("malformed", "unreadable", ANY, envelope.unreadable),
    ("malformed", "broken-arguments", CALLS, calls.broken_arguments),
    ("malformed", "leaked-call", NO_CALLS, leaks.leaked_call),
    ("malformed", "missing-call", NO_CALLS, calls.missing_call),
    ("malformed", "broken-json", OWES_JSON, text.broken_json),
    ("empty", "no-output", NOTHING, text.no_output),
    ("tiny", "under-floor", ONLY_TEXT, text.under_floor),
]

# These decide nothing, unless the user enforces one: warnings are suspicious, notes are harmless quirks.
HINTS: list[HintRow] = [
    ("warning", "usage-missing", ANY, envelope.usage_missing),
    ("warning", "deliberate-silence", NOTHING, text.deliberate_silence),
    ("warning", "unread-content", ANY, envelope.unread_content),
    ("warning", "unknown-tool", CALLS, calls.unknown_tool),
    ("warning", "forced-call-ignored", ONLY_TEXT, calls.forced_call_ignored),
    ("warning", "schema-violation", ANY, schemas.schema_violation),
    ("warning", "repeated-call", CALLS, calls.repeated_call),
    ("warning", "unfinished-json", TEXT, text.unfinished_json),
    ("warning", "ends-midway", ONLY_TEXT, midway.ends_midway),
    ("warning", "unknown-finish-reason", ANY, endings.unknown_finish_reason),
    ("warning", "output-missing", ANY, envelope.output_missing),
    ("warning", "model-changed", ANY, envelope.model_changed),
    ("warning", "error-as-text", ONLY_TEXT, text.error_as_text),
    ("warning", "replacement-characters", ANY, residue.replacement_characters),
    ("warning", "control-characters", ANY, residue.control_characters),
    ("warning", "undecoded-tokens", ANY, residue.undecoded_tokens),
    ("warning", "leaked-reasoning", TEXT, residue.leaked_reasoning),
    ("warning", "unclosed-reasoning", ONLY_TEXT, residue.unclosed_reasoning),
    ("warning", "truncation-marker", ANY, residue.truncation_marker),
    ("warning", "markup-in-arguments", CALLS, residue.markup_in_arguments),
    ("note", "no-finish-reason", NO_ENDING, endings.no_finish_reason),
    ("note", "call-labelled-stop", CALLS, endings.call_labelled_stop),
    ("note", "double-encoded-arguments", CALLS, calls.double_encoded_arguments),
    ("note", "fenced-json", OWES_JSON, text.fenced_json),
]

# The same two tables for the endpoints beside chat, which have no text and no calls.
SIDE_DECISIVE: list[DecisiveRow] = [
    ("error", "provider-error", ANY, endings.provider_error),
    ("stalled", "stall", NO_ENDING, endings.stall),
    ("stalled", "first-token", NO_ENDING, endings.first_token),
    ("stalled", "deadline", NO_ENDING, endings.deadline),
    ("stalled", "late-start", NO_ENDING, endings.late_start),
    ("interrupted", "no-ending", NO_ENDING, endings.no_ending),
    ("malformed", "unreadable", ANY, envelope.unreadable),
    ("malformed", "missing-row", ANY, rows.missing_row),
    ("malformed", "zero-vector", ANY, rows.zero_vector),
    ("malformed", "broken-vector", ANY, rows.broken_vector),
]
VECTOR_HINTS: list[HintRow] = [
    ("warning", "same-vector", ANY, rows.same_vector),
    ("warning", "wrong-dimensions", ANY, rows.wrong_dimensions),
    ("warning", "repeated-index", ANY, rows.repeated_index),
]
SIDE_HINTS: list[HintRow] = [("warning", "unread-content", ANY, rows.unread_rows), *VECTOR_HINTS]

_TABLES = {
    CHAT: (DECISIVE, HINTS),
    EMBEDDINGS: (SIDE_DECISIVE, SIDE_HINTS),
    LOOKUP: (SIDE_DECISIVE, SIDE_HINTS),
}

# These come from shim.conversation. They are about what was sent, so to send it again cannot help.
ABOUT_THE_REQUEST = (
    "retrieval-recompressed",
    "tool-loop",
    "orphaned-tool-result",
    "cut-json-in-prompt",
    "must-survive",
    "empty-summary",
    "compaction-not-shrinking",
    "prompt-truncated",
)
CONVERSATION_WARNINGS = (*ABOUT_THE_REQUEST, "output-shrank")
VECTOR_WARNINGS = [name for _, name, _, _ in VECTOR_HINTS]
WARNINGS = [name for level, name, _, _ in HINTS if level == "warning"] + [
    *VECTOR_WARNINGS,
    *CONVERSATION_WARNINGS,
]


def rows_for(reading: Reading) -> tuple[list[DecisiveRow], list[HintRow]]:
    """The rows of both tables that are about this reply."""
    has_ending = bool(reading.reply.ending)
    has_calls = bool(reading.calls)
    has_text = bool(reading.answer)
    return _rows(reading.ask.traffic, has_ending, has_calls, has_text, reading.owes_json)


@cache
def _rows(
    traffic: Traffic, has_ending: bool, has_calls: bool, has_text: bool, owes_json: bool
) -> tuple[list[DecisiveRow], list[HintRow]]:
    fits = {
        ANY: True,
        NO_ENDING: not has_ending,
        CALLS: has_calls,
        NO_CALLS: not has_calls,
        TEXT: has_text,
        ONLY_TEXT: has_text and not has_calls,
        NOTHING: not has_text and not has_calls,
        OWES_JSON: owes_json,
    }
    decisive, hints = _TABLES[traffic]
    return [row for row in decisive if fits[row[2]]], [row for row in hints if fits[row[2]]]
