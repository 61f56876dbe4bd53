import random
import re
import time

import pytest

from shim.errors import UsageError
from shim.stats.changes import Proportion, chance_of, changes
from shim.stats.traffic import TrafficCounts
from tests.journals import DAY, EMPTY, MARCH, SOUND, attempt, call, figures, stats, write


def week(seed, empty=0.02, slowness=1, time=MARCH, calls=400):
    draw = random.Random(seed)
    made = []
    for _ in range(calls):
        verdict = EMPTY if draw.random() < empty else SOUND
        made.append(call(attempt(verdict, duration=slowness * draw.lognormvariate(0, 0.5)), time=time))
    return made


def counted(calls):
    traffic = TrafficCounts()
    for each in calls:
        traffic.add(each)
    return traffic


def test_fishers_test_gives_the_textbooks_figures():
    assert chance_of(Proportion(3, 4), Proportion(1, 4)) == pytest.approx(34 / 70)  # the lady tasting tea
    assert chance_of(Proportion(0, 4), Proportion(4, 4)) == pytest.approx(2 / 70)
    assert chance_of(Proportion(5000, 10**6), Proportion(5000, 10**6)) == 1


def test_the_same_traffic_shows_no_change():
    weeks = [counted(week(seed, calls=200)) for seed in range(8)]
    assert [changes(weeks[0], other) for other in weeks] == [[]] * 8


def test_a_few_calls_prove_nothing():
    assert changes(counted([call()] * 3), counted([call(attempt(EMPTY, duration=9))] * 3)) == []


def test_only_what_changed_is_listed():
    found = changes(counted(week(1)), counted(week(2, empty=0.15)))
    assert [change.measure for change in found] == ["got through", "empty attempts"]

    found = changes(counted(week(1)), counted(week(2, slowness=2)))
    slower = ["first token p50", "first token p95", "duration p50", "duration p95"]
    assert [change.measure for change in found] == slower


@pytest.mark.parametrize(
    ("options", "calls", "earlier"),
    [
        ("--since 2026-03-02", 6, None),
        ("--until 2026-03-02", 1, None),
        ("--since 2026-03-02T01:00+01:00 --until 2026-03-03", 2, None),
        ("--since 2026-03-03 --until 2026-03-04 --against 2d", 4, 1),
        ("--since 2026-03-02 --against 1d", 6, 1),
        ("--against 2026-03-01..2026-03-03", 4, 3),
    ],
)
def test_periods(tmp_path, options, calls, earlier):
    days = [call(time=MARCH + day * DAY) for day in [0, 1, 1, 2, 2, 2, 2]]
    found = figures(write(tmp_path / "j", days), *options.split())

    assert found["total"]["calls"] == calls
    assert (found["against"] and found["against"]["total"]["calls"]) == earlier


def test_a_span_counts_back_from_now(tmp_path):
    journal = write(tmp_path / "j", [call(time=time.time() - days * DAY) for days in [1, 2, 8]])
    assert figures(journal, "--since", "1w")["total"]["calls"] == 2


def test_against_another_journal(tmp_path):
    old = write(tmp_path / "old", [call(), call(attempt(model="o1"))])
    screen = stats(write(tmp_path / "new", [call()]), "--against", old).stdout

    assert "Nothing changed by more than chance.\nOnly before, so not compared: openai o1\n" in screen


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--since monday", "--since monday: expected a time such as 2026-03-01"),
        ("--since 1d --until 2d", "--since 1d is not before --until 2d"),
        ("--since 2026-04-01", "no call began since 2026-04-01T00:00:00Z"),
        ("--until 999999w", "no call began before 1970"),
        ("--against 7d", "--against 7d needs --since"),
        ("--against ../old.jsonl", "there is no such file"),
        ("--against 2026-02-01..2026-02-02", "no call began since 2026-02-01T00:00:00Z and before"),
        ("--since 2026-03-01 --against 2026-02-01..2026-03-02", "must end before"),
        ("--enforce nonsense", "nonsense is not a warning"),
        ("--deadline soon", "--deadline soon: expected a duration"),
    ],
)
def test_options_that_make_no_sense(tmp_path, options, complaint):
    with pytest.raises(UsageError, match=re.escape(complaint)):
        stats(write(tmp_path / "j", [call()]), *options.split())
