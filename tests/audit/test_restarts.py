"""A compaction that keeps nothing, and the second run that it resembles."""

import pytest

from tests.audit.sessions import ERROR, TASK, Session, audited, finished, lost, planted
from tests.builders import FORMATS

GATES = ("--min-retention", "80%", "--must-survive", "BILL-2291")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("added", [[], [("user", "Carry on.")], [("user", "<summary></summary>")]])
def test_an_agent_that_forgets_all_in_the_middle_of_its_work(format, added):
    session = planted(format)
    session.work("", "run_tests", {"again": True}, "They pass.")
    session.history = [("user", TASK), *added]
    [compaction] = audited(finished(session).lines).compactions
    assert {ERROR, "BILL-2291"} <= lost(compaction.fates)
    assert compaction.fates.retention == 0


@pytest.mark.parametrize(
    ("name", "status", "says"), [("job", 1, "retention fell to 0%"), ("", 2, "c3, which")]
)
async def test_a_chat_that_starts_over_passes_no_gate(cli, tmp_path, name, status, says):
    session = Session(tools=False)
    for part in range(3):
        session.chat(f"Part {part} of ticket BILL-2291 is done.", "Go on.")
    session.send("I will look around.", history=[("user", TASK)])
    session.lines = [line | {"conversation": name} for line in session.lines]
    found, _, errors = await cli("audit", session.write(tmp_path / "calls.jsonl"), *GATES)
    assert found == status
    assert says in errors


async def test_a_second_run_of_an_agent_passes(cli, tmp_path):
    session = finished(planted())
    session.lines += finished(planted()).lines
    status, _, errors = await cli("audit", session.write(tmp_path / "calls.jsonl"), *GATES)
    assert (status, errors) == (0, "")
