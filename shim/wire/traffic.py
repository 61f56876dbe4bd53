"""The kinds of traffic. Each format is of one kind, which says what shim does with its calls.

A new kind gets a row here, and its signals in `judge/table.py`.
"""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Traffic:
    name: str
    is_guarded: bool = False  # it is judged and meets faults; otherwise it is only answered and recorded
    is_in_words: bool = False  # it has a history to follow, and an answer that the user's contract covers
    is_budgeted: bool = False
    takes_upstream_model: bool = False  # an upstream's `model` replaces the client's


CHAT = Traffic("chat", is_guarded=True, is_in_words=True, is_budgeted=True, takes_upstream_model=True)
# Budgets are sized for answers, and to build one index would spend them.
EMBEDDINGS = Traffic("embeddings", is_guarded=True)
LOOKUP = Traffic("lookup")  # model lists, token counts and moderations

GUARDED = (CHAT, EMBEDDINGS)
