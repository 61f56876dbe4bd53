"""Every signal that one request and its reply can give.

To add one, write a function in the file of signals/ for what it looks at, and give it a row here.
The first line of its docstring is its meaning in docs/reference/signals.md.
"""

from collections.abc import Callable

from shim.judge.finding import Finding
from shim.judge.signals import calls, endings, envelope, leaks, midway, residue, rows, runaway, schemas, text
from shim.judge.signals.reading import Reading
from shim.judge.verdict import Kind, Level
from shim.wire.traffic import CHAT, EMBEDDINGS, LOOKUP

Check = Callable[[Reading], Finding | None]

# The verdict order: the first row that fires gives the kind, and only rows of that kind are tried after it.
DECISIVE: list[tuple[Kind, str, Check]] = [
    ("error", "provider-error", endings.provider_error),
    ("refused", "refusal", endings.refusal),
    ("stalled", "stall", endings.stall),
    ("stalled", "first-token", endings.first_token),
    ("stalled", "deadline", endings.deadline),
    ("stalled", "late-start", endings.late_start),
    ("degenerate", "repetition", runaway.repetition),
    ("interrupted", "no-ending", endings.no_ending),
    ("truncated", "cut-arguments", calls.cut_arguments),
    ("truncated", "cut-json", text.cut_json),
    ("truncated", "at-limit", endings.at_limit),
    ("truncated", "said-truncated", endings.said_truncated),
    ("malformed", "unreadable", envelope.unreadable),
    ("malformed", "broken-arguments", calls.broken_arguments),
    ("malformed", "leaked-call", leaks.leaked_call),
    ("malformed", "missing-call", calls.missing_call),
    ("malformed", "broken-json", text.broken_json),
    ("empty", "no-output", text.no_output),
    ("tiny", "under-floor", text.under_floor),
]

# These decide nothing, unless the user enforces one: warnings are suspicious, notes are harmless quirks.
HINTS: list[tuple[Level, str, Check]] = [
    ("warning", "usage-missing", envelope.usage_missing),
    ("warning", "deliberate-silence", text.deliberate_silence),
    ("warning", "unread-content", envelope.unread_content),
    ("warning", "unknown-tool", calls.unknown_tool),
    ("warning", "forced-call-ignored", calls.forced_call_ignored),
    ("warning", "schema-violation", schemas.schema_violation),
    ("warning", "repeated-call", calls.repeated_call),
    ("warning", "unfinished-json", text.unfinished_json),
    ("warning", "ends-midway", midway.ends_midway),
    ("warning", "unknown-finish-reason", endings.unknown_finish_reason),
    ("warning", "output-missing", envelope.output_missing),
    ("warning", "model-changed", envelope.model_changed),
    ("warning", "error-as-text", text.error_as_text),
    ("warning", "replacement-characters", residue.replacement_characters),
    ("warning", "control-characters", residue.control_characters),
    ("warning", "undecoded-tokens", residue.undecoded_tokens),
    ("warning", "leaked-reasoning", residue.leaked_reasoning),
    ("warning", "unclosed-reasoning", residue.unclosed_reasoning),
    ("warning", "truncation-marker", residue.truncation_marker),
    ("warning", "markup-in-arguments", residue.markup_in_arguments),
    ("note", "no-finish-reason", endings.no_finish_reason),
    ("note", "call-labelled-stop", endings.call_labelled_stop),
    ("note", "double-encoded-arguments", calls.double_encoded_arguments),
    ("note", "fenced-json", text.fenced_json),
]

# The same two tables for the endpoints beside chat, which have no text and no calls.
SIDE_DECISIVE: list[tuple[Kind, str, Check]] = [
    ("error", "provider-error", endings.provider_error),
    ("stalled", "stall", endings.stall),
    ("stalled", "first-token", endings.first_token),
    ("stalled", "deadline", endings.deadline),
    ("stalled", "late-start", endings.late_start),
    ("interrupted", "no-ending", endings.no_ending),
    ("malformed", "unreadable", envelope.unreadable),
    ("malformed", "missing-row", rows.missing_row),
    ("malformed", "zero-vector", rows.zero_vector),
    ("malformed", "broken-vector", rows.broken_vector),
]
VECTOR_HINTS: list[tuple[Level, str, Check]] = [
    ("warning", "same-vector", rows.same_vector),
    ("warning", "wrong-dimensions", rows.wrong_dimensions),
    ("warning", "repeated-index", rows.repeated_index),
]
SIDE_HINTS: list[tuple[Level, str, Check]] = [("warning", "unread-content", rows.unread_rows), *VECTOR_HINTS]

TABLES = {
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
VECTOR_WARNINGS = [name for _, name, _ in VECTOR_HINTS]
WARNINGS = [name for level, name, _ in HINTS if level == "warning"] + [
    *VECTOR_WARNINGS,
    *CONVERSATION_WARNINGS,
]
