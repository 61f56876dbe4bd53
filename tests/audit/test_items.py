"""What counts as worth remembering, and what counts as remembered."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shim.audit.items import items_of, remembered
from shim.audit.steps import HistoryTurn
from shim.audit.survival import Context
from tests.audit.sessions import ERROR, LOG, ROWS, SOURCE
from tests.builders import PROSE


def found(*turns, kind=None):
    return [item.text for item, _ in remembered(list(turns)) if kind in (None, item.kind)]


def call(name, **arguments):
    return HistoryTurn("call", json.dumps(arguments), name)


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ("It failed with `KeyError: 'plan'` again.", ["KeyError: 'plan'"]),
        ("The gateway gave 502 Bad Gateway.", ["502 Bad Gateway", "502"]),
        ("See PR #4412, commit 9f3c2ab and req_8Hq2.", ["#4412", "9f3c2ab", "req_8Hq2"]),
        ("It costs $1,200.50, takes 30s and fails 4% of the time.", ["$1,200.50", "30s", "4%"]),
        ("Set retries = 3 on 10.0.0.12 before 2026-04-01.", ["3", "10.0.0.12", "2026-04-01"]),
        ("Docs are at https://docs.example/v2/limits.", ["https://docs.example/v2/limits"]),
        ("1. In step 12, try 2 ways at 10:15:00.", []),
        ("Like this:\n```python\nlimit = 4096\n```", []),
        ("The key is sk-proj-4f9a8b7c6d5e4f3a2b1c.", []),
        (PROSE, []),
    ],
)
def test_facts(text, facts):
    assert found(HistoryTurn("assistant", text), kind="facts") == facts


@pytest.mark.parametrize(
    ("result", "facts"),
    [
        (LOG, [ERROR]),
        (json.dumps({"stdout": LOG, "exit_code": 0}), [ERROR]),
        (LOG.replace("nightly run", "run r-20931").replace("INFO wrote", "ERROR lost"), ["r-20931", ERROR]),
        (json.dumps([{"level": "info", "job": f"job-{n}"} for n in range(9)]), ["job-0", "job-8"]),
        (ROWS, []),
        ("\n".join(f"cus_{n}x91k | {n}50" for n in range(9)), []),
        ("\n".join(f"cus_{n}x91k,{n}50,open" for n in range(9)), []),
        (SOURCE + PROSE, []),
        ('{"order": {"id": "ord_77120", "total": 129.99, "paid": true}}', ["ord_77120", "129.99"]),
        (
            f"{PROSE * 2}\nfatal: refusing to merge histories\n{PROSE * 2}",
            ["fatal: refusing to merge histories"],
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_logs_and_query_results_may_shrink(result, facts):
    source = call("read_file", path="a.py") if "def " in result else call("run")
    assert found(HistoryTurn("tool", result, call=source)) == facts


@pytest.mark.parametrize(
    ("turn", "files"),
    [
        (call("Read", file_path="/repo/a.py"), {"/repo/a.py": "read"}),
        (call("writeFile", filePath=".\\src\\a.ts"), {"src/a.ts": "changed"}),
        (call("str_replace_editor", command="create", path="Makefile"), {"Makefile": "made"}),
        (call("read_file", path="my notes/plan.md"), {"my notes/plan.md": "read"}),
        (
            call("bash", command="cat a.py | wc > n.txt; rm b.md"),
            {"a.py": "read", "n.txt": "changed", "b.md": "deleted"},
        ),
        (call("shell", command=["sed", "-i", "s/x/y/", "c.go"]), {"c.go": "changed"}),
        (HistoryTurn("call", "*** Begin Patch\n*** Add File: x/y.rs\n+z", "apply_patch"), {"x/y.rs": "made"}),
        (
            HistoryTurn("assistant", "I updated a.py and b.py, then read c.md."),
            {"a.py": "changed", "b.py": "changed", "c.md": "read"},
        ),
        (call("list_files", path="src"), {}),
        (call("http_get", path="/v1/orders"), {}),
        (HistoryTurn("assistant", "You could use Node.js for that."), {}),
    ],
)
def test_artifacts(turn, files):
    assert {item.text: item.sort for item in items_of(turn) if item.kind == "artifacts"} == files


@pytest.mark.parametrize(
    ("role", "text", "kind"),
    [
        ("assistant", "**Decision:** keep the old schema.", "decisions"),
        ("assistant", "I chose SQLite over Postgres for the cache.", "decisions"),
        ("user", "Let's go with signed cookies.", "decisions"),
        ("user", "Never touch the production database.", "decisions"),
        ("assistant", "Next step: rotate the keys.", "next_steps"),
        ("assistant", "Next, I'll rotate the keys.", "next_steps"),
        ("user", "Don't forget to rotate the keys.", "next_steps"),
        ("assistant", "Have we decided on the new schema?", None),
        ("assistant", "We haven't decided on the new schema.", None),
        ("assistant", "Always look both ways. Remember to follow local laws.", None),
        ("tool", "TODO: remove this old hack", None),
    ],
)
def test_decisions_and_next_steps(role, text, kind):
    expected = [(kind, text)] if kind else []
    assert [(item.kind, item.text) for item, _ in remembered([HistoryTurn(role, text)])] == expected


def test_lists_under_a_heading():
    turn = HistoryTurn(
        "assistant", "## Next steps\n1. Rotate keys\n2. Tell support\n\n## Notes\n- Sunny weather"
    )
    assert found(turn) == ["Rotate keys", "Tell support"]


def test_a_step_that_was_taken_need_not_be_remembered():
    def todos(first):
        listed = [
            {"content": "Rotate keys", "status": first},
            {"content": "Tell support", "status": "pending"},
        ]
        return call("TodoWrite", todos=listed)

    assert set(found(todos("pending"), todos("completed"))) == {"Tell support"}
    assert found(HistoryTurn("assistant", "Next, I'll run the tests."), call("run_tests")) == []
    plan = HistoryTurn("user", "TODO: rotate the keys.")
    assert found(plan, HistoryTurn("assistant", "I rotated the keys.")) == []
    assert found(plan, HistoryTurn("assistant", "I have not rotated the keys.")) == [plan.text]


@pytest.mark.parametrize(
    ("said", "summary", "state"),
    [
        ("It took 1,200ms.", "took: 1200 ms", "kept"),
        ("The pool has 37 slots.", "pool_size = 37", "kept"),
        ("The pool has 37 slots.", "The pool has 370 slots.", "lost"),
        ("The pool has 37 slots.", "We saw 37 birds.", "lost"),
        ("Use req_8Hq2.", "Use req_8Hq27.", "lost"),
        ("TypeError: cannot read the plan of a user", "A TypeError (cannot read a user's plan)", "kept"),
        ("KeyError: 'plan'", "KeyError: 'user'", "lost"),
        ("We decided to keep the old schema.", "- **Keep** the old\n  schema", "kept"),
        ("We decided to keep the old schema.", "The schema stays the old one.", "reworded"),
        ("We decided not to keep the old schema.", "We decided to keep the old schema.", "reversed"),
        ("We decided to keep the old schema.", "Storage was discussed.", "lost"),
        ("TODO: add tests for retries.", "Pending: adding a retries test", "kept"),
        ("I edited src/api/config.py.", "Changed `config.py`.", "kept"),
        ("I edited src/api/config.py.", "Changed src/web/config.py.", "lost"),
        ("I edited src/api/config.py.", "Changed test_config.py.", "lost"),
    ],
)
def test_survival(said, summary, state):
    [(item, _)] = remembered([HistoryTurn("assistant", said)])
    assert Context([HistoryTurn("user", summary)]).state(item) == state


def test_one_name_cannot_stand_for_two_files():
    items = items_of(call("read_files", paths=["a/config.py", "b/config.py"]))
    context = Context([HistoryTurn("user", "Read config.py and b/config.py")], [item.key for item in items])
    assert [context.state(item) for item in items] == ["lost", "kept"]


PIECES = "Decision: TODO: ERROR KeyError: keep old 37 1,200 4.5ms #12 ab-123 read a/b.py"
PIECES += ' é 字 \ud800 . - [x] ` " { \n'


@given(
    st.sampled_from(["user", "assistant", "tool"]),
    st.lists(st.tuples(st.sampled_from(PIECES.split(" ")), st.sampled_from(["", " ", " "])), max_size=25),
)
def test_a_verbatim_copy_loses_nothing(role, pieces):
    text = "".join(map("".join, pieces))
    copy = Context([HistoryTurn("user", text)])
    assert {copy.state(item) for item, _ in remembered([HistoryTurn(role, text)])} <= {"kept"}
