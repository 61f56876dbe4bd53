"""The kinds of failure that the search draws from, plainest first."""

from typing import Any, NamedTuple


class Kind(NamedTuple):
    faults: list[dict[str, Any]]
    # The search tries low sums first: errors tend to open a path, and bad replies to slip through it.
    as_first: float
    as_second: float
    plainer: str = ""  # what shrinking tries in its place


KINDS = {
    "500": Kind([{"fault": "http_error", "status": 500}], 0, 1),
    "empty": Kind([{"fault": "empty"}], 1, 0),
    "truncated": Kind([{"fault": "truncate"}], 1, 0),
    "429": Kind([{"fault": "http_error", "status": 429}], 0.5, 2, "500"),
    "disconnect": Kind([{"fault": "disconnect"}], 1, 2, "500"),
    "cut": Kind([{"fault": "cut_stream"}], 2, 1.5, "500"),
    "400": Kind([{"fault": "http_error", "status": 400}], 2.5, 3, "500"),
    "error-in-200": Kind([{"fault": "error_in_200"}], 2.5, 1.5, "500"),
    "html": Kind([{"fault": "html_page"}], 2.5, 2, "500"),
    "error-event": Kind([{"fault": "error_event"}], 2.5, 2, "500"),
    "refusal": Kind([{"fault": "refusal"}], 2, 1, "empty"),
    "tiny": Kind([{"fault": "tiny"}], 3, 1.5, "empty"),
    "masked": Kind([{"fault": "truncate"}, {"fault": "finish_reason", "to": "stop"}], 3, 1.5, "truncated"),
    "lost-call": Kind([{"fault": "lost_call"}], 2.5, 1.5, "empty"),
    "broken-arguments": Kind([{"fault": "broken_arguments"}], 1.5, 1),
    "invalid-arguments": Kind([{"fault": "invalid_arguments"}], 2.5, 1.5, "broken-arguments"),
    "unknown-tool": Kind([{"fault": "unknown_tool"}], 2.5, 2, "broken-arguments"),
    "missing-row": Kind([{"fault": "missing_row"}], 2, 0),
    "zero-vector": Kind([{"fault": "zero_vector"}], 2, 1, "missing-row"),
    "stall": Kind([{"fault": "stall"}], 2.5, 5, "500"),
}
SPARED = ""  # in place of a kind, for a call that is left healthy
LASTING = ("500", "empty", "429", "truncated")  # also tried on every retry, to reach the last resort


def plainest(kind: str) -> str:
    if not kind:
        return kind
    return KINDS[kind].plainer or kind
