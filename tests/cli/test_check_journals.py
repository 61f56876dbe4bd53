"""`shim check` and `shim report` count a journal alike, and apply or refuse their options."""

import pytest

from shim.faults.scenario import Scenario


@pytest.fixture
def written(proxy, post, tmp_path):
    """One call, whose first attempt has the fault."""

    async def write(setting, fault):
        path = tmp_path / "calls.jsonl"
        shim = await proxy("simulator", **{setting: path})
        shim.play(Scenario(phases=[{"calls": 1, "faults": [{"fault": fault}]}]))
        await post(shim)
        return path

    return write


@pytest.mark.parametrize(
    ("setting", "fault", "options", "status", "found"),
    [
        ("journal", "empty", [], 1, "1 silent failure"),
        ("record", "empty", [], 1, "1 silent failure"),
        ("journal", "drop_usage", [], 0, "0 silent failures"),
        ("journal", "drop_usage", ["--enforce", "usage-missing"], 1, "1 silent failure"),
        ("record", "drop_usage", ["--min-chars", "90000"], 1, "1 silent failure"),
    ],
)
async def test_they_agree(written, cli, tmp_path, setting, fault, options, status, found):
    path = await written(setting, fault)
    checked, out, _ = await cli("check", path, *options)
    _, _, said = await cli("report", path, "-o", tmp_path / "page.html", *options)
    assert checked == status
    assert found in out
    assert found in said


@pytest.mark.parametrize("name", ["check", "report"])
@pytest.mark.parametrize("option", [["--min-chars", "200"], ["--expect-json"], ["--must-survive", "x"]])
async def test_an_option_that_needs_bodies_is_refused(written, cli, name, option):
    status, _, errors = await cli(name, await written("journal", "drop_usage"), *option)
    assert status == 2
    assert errors.startswith(f"shim: {option[0]} cannot be applied to a journal that keeps no bodies")


async def test_a_recording_is_judged_again_but_the_proxy_s_failures_stand(proxy, post, cli, tmp_path):
    path = tmp_path / "calls.jsonl"
    await post(await proxy("simulator", record=path, min_chars=90_000, observe=True))
    assert "1 tiny" in (await cli("check", path))[1]
    assert "1 ok" in (await cli("check", path, "--min-chars", "1"))[1]
    assert "1 tiny" in (await cli("check", path, "--enforce", "usage-missing"))[1]
