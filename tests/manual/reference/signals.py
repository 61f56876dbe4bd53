from shim.conversation import cut_json, rewrites, sizes, survival, tool_turns
from shim.judge.table import DECISIVE, HINTS, SIDE_DECISIVE, VECTOR_HINTS
from shim.judge.verdict import MEANINGS
from tests.manual.reference import table

# The guard makes these with no reply to judge, so the judge's table lacks them.
WITHOUT_A_REPLY = {
    "unreachable": "No connection was made.",
    "disconnected": "The connection broke before the response's headers came.",
    "budget": "A budget is spent.",
    "paused": "The conversation is paused.",
    "shutdown": "The proxy is stopping.",
    "overloaded": "The proxy's machine has run out of file descriptors, ports or memory.",
}
OF_CONVERSATIONS = {
    "retrieval-recompressed": tool_turns.retrieval_recompressed,
    "tool-loop": tool_turns.tool_loop,
    "orphaned-tool-result": tool_turns.orphaned_tool_result,
    "cut-json-in-prompt": cut_json.CutFinder.find,
    "must-survive": survival.Survivors.missing,
    "empty-summary": rewrites.empty_summary,
    "compaction-not-shrinking": rewrites.not_shrinking,
    "prompt-truncated": sizes.prompt_truncated,
    "output-shrank": sizes.output_shrank,
}


def verdicts():
    rows = []
    for kind, meaning in MEANINGS.items():
        signals = {name: _meaning(check) for of, name, _, check in DECISIVE + SIDE_DECISIVE if of == kind}
        if kind == "error":
            signals |= WITHOUT_A_REPLY
        rows.append([f"**`{kind}`**", f"**{meaning}**"])
        rows += [[f"`{name}`", text] for name, text in signals.items()]
    return table(["Verdict, and its signals", "Meaning"], rows)


def warnings():
    return _table(
        "Warning", {name: check for level, name, _, check in HINTS + VECTOR_HINTS if level == "warning"}
    )


def conversations():
    return _table("Warning", OF_CONVERSATIONS)


def notes():
    return _table("Note", {name: check for level, name, _, check in HINTS if level == "note"})


def _table(heading, checks):
    return table([heading, "Meaning"], [[f"`{name}`", _meaning(check)] for name, check in checks.items()])


def _meaning(check):
    return check.__doc__.splitlines()[0]
