from shim.config.flags import load_settings
from shim.judge import Verdict
from tests.builders import PROSE
from tests.fake import HEALTHY, says
from tests.journals import EMPTY, attempt, call, figures, stats, write


def test_the_fitted_lines_are_a_config_for_that_model_alone(tmp_path):
    model = 'big[1m] "x"'
    calls = [call(attempt(model=model, chars=100 + number, duration=20)) for number in range(100)]
    calls += [call(attempt(EMPTY, model=model, duration=900)), call(attempt(model="rare"))]
    screen = stats(write(tmp_path / "j", calls)).stdout
    config = tmp_path / "shim.yaml"
    config.write_text(screen[screen.index("# Thresholds") :])
    settings = load_settings({"config": str(config)})

    policy = settings.policy_for(model, "")
    assert (policy.min_chars, policy.first_token, policy.deadline) == (50, 10, 50)
    assert len(settings.rules) == 1


def test_a_model_that_gives_short_answers_gets_no_floor(tmp_path):
    calls = [call()] * 100 + [call(attempt(chars=len("Paris.")))]
    assert "min_chars" not in figures(write(tmp_path / "j", calls))["yaml"]


def test_a_rare_outlier_sets_no_threshold_and_is_counted(tmp_path):
    calls = [call()] * 1100 + [call(attempt(duration=600))]
    lines = figures(write(tmp_path / "j", calls))["yaml"].splitlines()
    assert "    deadline: 10s  # would have failed about 1" in lines


def test_what_given_times_would_have_failed(tmp_path):
    calls = [
        call(attempt(duration=4)),
        call(attempt(duration=3, first_token=None)),
        call(attempt(EMPTY, duration=5), attempt(duration=1)),
        call(attempt(EMPTY, duration=60)),
    ]
    found = figures(write(tmp_path / "j", calls), "--first-token", "1s", "--deadline", "4")["would_fail"]

    assert found["each"] == {"--first-token 1s": 1, "--deadline 4s": 1}
    assert (found["sound_calls"], found["any"]) == (3, 2)


async def test_it_counts_the_calls_that_a_guard_then_fails(fake, proxy, post, tmp_path):
    answers = [
        HEALTHY,
        says(text="Paris."),
        says(text=f"<think>{PROSE}</think>Paris."),
        says(text="On it.", call='{"path": "a"}'),
        says(text=PROSE, tokens=None),
    ]
    lenient = await proxy(await fake(*answers), journal=tmp_path / "j")
    strict = await proxy(await fake(*answers), attempts=1, min_chars=50, enforce=["usage-missing"])
    for _ in answers:
        await post(lenient, "gemini")
        await post(strict, "gemini")
    found = figures(tmp_path / "j", "--min-chars", 50, "--enforce", "usage-missing")["would_fail"]

    assert [record.kind for record in strict.records] == ["ok", "tiny", "tiny", "ok", "malformed"]
    assert found["each"] == {"--min-chars 50": 2, "--enforce usage-missing": 1}


def test_an_older_journal_tells_a_tool_call_by_its_ending(tmp_path):
    verdicts = [Verdict("ok", claimed) for claimed in ["stop", "tool_calls", "tool_use"]]
    calls = [call(attempt(verdict, chars=9, answer_chars=None)) for verdict in verdicts]
    assert figures(write(tmp_path / "j", calls), "--min-chars", 50)["would_fail"]["any"] == 1
